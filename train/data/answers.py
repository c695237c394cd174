"""Tokenized conversations, in which only the answers count towards the loss."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from minitf_hub.prompts import Message, encode_chat, missing_characters
from minitf_train.data.batches import batches_by_length
from minitf_train.data.instructions import Conversation
from minitf_train.data.pairs import Drops
from minitf_train.recipe import Batch
from modeling_minitf.modeling_minitf import IGNORE


def label(messages: Sequence[Message], tokenizer: Any) -> np.ndarray:
    """[2, time]: the conversation's tokens, and the same with IGNORE for all but each answer and the token after it."""
    ids, special = encode_chat(tokenizer, messages), set(tokenizer.added_tokens_decoder)
    labels = [IGNORE] * len(ids)
    for index in (index for index, message in enumerate(messages) if index and message["role"] == "assistant"):
        asked, answered = encode_chat(tokenizer, messages[:index], True), encode_chat(tokenizer, messages[: index + 1])
        start, end = shared_start(asked, ids), shared_start(answered, ids)
        # A template may put a line break after the token that ends the turn, and the model never writes that.
        end = next((place + 1 for place in reversed(range(start, end)) if ids[place] in special), end)
        labels[start:end] = ids[start:end]
    last = max((place for place, token in enumerate(labels) if token != IGNORE), default=0)
    return np.array([ids, labels], dtype=np.int32)[:, : last + 1]


def shared_start(part: list[int], whole: list[int]) -> int:
    return next((place for place, (a, b) in enumerate(zip(part, whole, strict=False)) if a != b), len(part))


class Answers:
    def __init__(self, conversations: Sequence[Conversation], tokenizer: Any, context: int, drops: Drops) -> None:
        """What doesn't fit is dropped and counted: an answer cut short would teach the model not to finish."""
        self.conversations, self.rows = list[Conversation](), list[np.ndarray]()
        for each in conversations:
            if missing_characters(tokenizer, "".join(message["content"] for message in each.messages)):
                drops.add("has a character that the model's vocabulary lacks", each.file, each.line)
            elif (row := label(each.messages, tokenizer)).shape[1] > context:
                drops.add(f"the answer doesn't fit in {context} tokens", each.file, each.line)
            else:
                self.conversations.append(each)
                self.rows.append(row)
        self.lengths = np.array([(0, row.shape[1] - 1) for row in self.rows])

    def __len__(self) -> int:
        return len(self.rows)

    def mean_length(self) -> float:
        return float(self.lengths[:, 1].mean())

    def batches(self, batch: Batch, rng: np.random.Generator) -> list[np.ndarray]:
        return batches_by_length(self.lengths, rng.permutation(len(self)), batch.size(), rng)

    def tokens(self, rows: np.ndarray) -> int:
        return len(rows) * int(self.lengths[rows].max())

    def labels(self, rows: np.ndarray) -> int:
        return sum(int((self.rows[row][1, 1:] != IGNORE).sum()) for row in rows)

    def collate(self, rows: np.ndarray) -> tuple[dict[str, Tensor], Tensor]:
        """The padding comes last, where a causal model can't see it, so it needs no mask."""
        chosen = [torch.from_numpy(self.rows[row]).long() for row in rows]
        shown = pad_sequence([ids[:-1] for ids, _ in chosen], batch_first=True)
        labels = pad_sequence([labels[1:] for _, labels in chosen], batch_first=True, padding_value=IGNORE)
        return {"input_ids": shown}, labels
