"""Tokenized conversations, of which only the answers count towards the loss."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedTokenizerFast

from minitf_hub.formats.drops import UNKNOWN_CHARACTER, Drops, Reason
from minitf_hub.inference.prompts import REASONING, Message, encode_chat, missing_characters
from minitf_train.data.packing import EMPTY, Packing
from minitf_train.recipes.schema import ResolvedBatch
from minitf_train.tasks.instruction.dialogues import Dialogue
from modeling_minitf.loss import IGNORE


def label(messages: Sequence[Message], tokenizer: PreTrainedTokenizerFast) -> list[np.ndarray]:
    """Rows of [2, time]: tokens, and the same with IGNORE for all but each answer and the token that ends it.

    An answer is learned as the model will write it: as the conversation's last turn. Most templates write a turn the
    same way once others follow it, and then one row serves all the answers. Qwen3's doesn't, and needs a row for each.
    """
    special = {token for token, added in tokenizer.added_tokens_decoder.items() if added.special}
    rows: list[np.ndarray] = []
    for index, message in enumerate(messages):
        if not index or message["role"] != "assistant" or "weight" in message:
            continue
        thinks = REASONING in message or "</think>" in message["content"]
        asked = encode_chat(tokenizer, messages[:index], to_answer=True, think=thinks)
        ids = encode_chat(tokenizer, messages[: index + 1], think=thinks)
        start = shared_start(asked, ids)
        # A template may put a line break after the token that ends the turn, and the model never writes that.
        end = next((place + 1 for place in reversed(range(start, len(ids))) if ids[place] in special), len(ids))
        row = np.array([ids[:end], [IGNORE] * start + ids[start:end]], dtype=np.int32)
        if rows and rows[-1][0].tolist() == ids[: rows[-1].shape[1]]:
            earlier = rows.pop()
            row[:, : earlier.shape[1]] = earlier
        rows.append(row)
    return rows


def shared_start(part: list[int], whole: list[int]) -> int:
    return next((place for place, (a, b) in enumerate(zip(part, whole, strict=False)) if a != b), len(part))


class InstructionDataset:
    def __init__(
        self, conversations: Sequence[Dialogue], tokenizer: PreTrainedTokenizerFast, context: int, drops: Drops
    ) -> None:
        """What doesn't fit is dropped and counted: an answer cut short would teach the model not to finish."""
        self.context = context
        self.conversations: list[Dialogue] = []
        self.examples: list[np.ndarray] = []
        too_long = Reason(f"the answer doesn't fit in {context} tokens", too_long=True)
        for each in conversations:
            if missing_characters(tokenizer, "".join(message["content"] for message in each.messages)):
                drops.add(UNKNOWN_CHARACTER, each.file, each.line)
                continue
            rows = label(each.messages, tokenizer)
            if any(row.shape[1] > context for row in rows):
                drops.add(too_long, each.file, each.line)
            else:
                self.conversations.append(each)
                self.examples += rows
        self.lengths = np.array([(0, row.shape[1] - 1) for row in self.examples])

    def __len__(self) -> int:
        return len(self.examples)

    def size(self) -> int:
        return int(self.lengths.sum())

    def mean_length(self) -> float:
        return float(self.lengths[:, 1].mean())

    def sample(self, count: int) -> "InstructionDataset":
        return self

    def batches(self, batch: ResolvedBatch, rng: np.random.Generator) -> list[np.ndarray]:
        return self.packing.batches(rng.permutation(len(self)), batch.tokens, rng)

    @cached_property
    def packing(self) -> Packing:
        return Packing(self.lengths)

    def tokens(self, rows: np.ndarray) -> int:
        return self.packing.tokens(rows)

    def labels(self, rows: np.ndarray) -> int:
        return sum(int((self.examples[number][1, 1:] != IGNORE).sum()) for number in rows[rows != EMPTY])

    def collate(self, rows: np.ndarray) -> dict[str, Tensor]:
        numbers, positions = self.packing.places(rows, side=1)
        chosen = [self.examples[number] for number in rows[rows != EMPTY]]
        input_ids = np.zeros_like(positions)
        input_ids[numbers != EMPTY] = np.concatenate([ids[:-1] for ids, _ in chosen])
        labels = np.full_like(positions, IGNORE)
        labels[numbers != EMPTY] = np.concatenate([next_ids[1:] for _, next_ids in chosen])
        arrays = {"input_ids": input_ids, "position_ids": positions, "shift_labels": labels}
        return {name: torch.from_numpy(array) for name, array in arrays.items()}
