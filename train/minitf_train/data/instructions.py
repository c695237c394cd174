"""Conversations to learn from, and their tokens, of which only the answers count towards the loss."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedTokenizerFast

from minitf_hub.errors import UserError
from minitf_hub.files.drops import DUPLICATE, Drops, Reason
from minitf_hub.files.formats import TEXT_SUFFIXES, unpacked_name
from minitf_hub.files.records import RECORD_SUFFIXES, Record, plain, read_records
from minitf_hub.files.sources import datasets_of, open_sources
from minitf_hub.generating.prompts import Message, encode_chat, missing_characters
from minitf_train.data.batches import batches_by_length
from minitf_train.data.split import text_key
from minitf_train.recipes.schema import ResolvedBatch
from modeling_minitf.loss import IGNORE

PROMPTS, ANSWERS = ("instruction", "prompt", "question"), ("output", "completion", "response", "answer")
INPUTS = ("input", "context")
ROLES = {"system": "system", "developer": "system", "user": "user", "human": "user"}
ROLES |= dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model"), "assistant")
TOOL_ROLES = ("tool", "function", "function_call", "observation", "ipython")
TURNS = ("messages", "conversations", "conversation")
LAYOUTS = "A record has `messages`, or `instruction` and `output`, or `prompt` and `completion`."


class Dialogue(NamedTuple):
    messages: list[Message]  # ending with an answer; one that isn't to be learned has the key `weight`
    file: str
    line: int

    def keys(self) -> list[str]:
        """Two conversations count as one if all their questions do."""
        return [text_key(" ".join(message["content"] for message in self.messages if message["role"] == "user"))]


class Instructions(NamedTuple):
    conversations: list[Dialogue]
    drops: Drops
    datasets: list[str | None]

    def digest(self) -> str:
        return hashlib.sha256(json.dumps([each.messages for each in self.conversations]).encode()).hexdigest()


def read_instructions(names: Sequence[str], columns: Sequence[str], encoding: str | None, purpose: str) -> Instructions:
    if columns and len(columns) != 2:
        raise UserError("--columns takes two for instructions: the prompt and the answer.")
    sources, drops, kept = open_sources(names, RECORD_SUFFIXES, purpose), Drops(), dict[str, Dialogue]()
    for source in sources:
        for record in read_records(source, columns or (*PROMPTS, *ANSWERS), encoding):
            messages = messages_of(record, columns)
            unusable = any(message["role"] not in ROLES for message in messages)
            while messages and (messages[-1]["role"] != "assistant" or "weight" in messages[-1]):
                messages.pop()
            if str(record.first(["label", "kto_tag"])).lower() == "false":
                drops.add(Reason("the answer is labelled false", harmless=True), record.file, record.line)
            elif unusable:
                drops.add(Reason("has a tool call, or a part that isn't text"), record.file, record.line)
            elif not all(message["content"] for message in messages) or "user" not in [m["role"] for m in messages]:
                drops.add(Reason("a question or an answer is missing"), record.file, record.line)
            elif (key := json.dumps(messages)) in kept:
                drops.add(DUPLICATE, record.file, record.line)
            else:
                kept[key] = Dialogue(messages, record.file, record.line)
    if not kept:
        raise UserError(f"{', '.join(names)}: no instructions in it. {LAYOUTS}{drops}")
    return Instructions(list(kept.values()), drops, datasets_of(sources))


def holds_instructions(name: str, encoding: str | None) -> bool:
    """Judged by the source's first record."""
    for source in open_sources([name], (*RECORD_SUFFIXES, *TEXT_SUFFIXES), "test")[:1]:
        if not isinstance(source, Path) or unpacked_name(source).suffix.lower() in RECORD_SUFFIXES:
            return any(map(is_instruction, islice(read_records(source, (*PROMPTS, *ANSWERS), encoding), 1)))
    return False


def is_instruction(record: Record) -> bool:
    titles = record.fields.keys()
    return bool(titles & {*TURNS, *PROMPTS})


def messages_of(record: Record, columns: Sequence[str]) -> list[Message]:
    system = text_of(record, record.first(["system"]))
    opening: list[Message] = [{"role": "system", "content": system}] if system else []
    if not columns and record.first(TURNS) is not None:
        messages = turns(record, record.first(TURNS), "messages")
        return messages if messages[:1] and messages[0]["role"] == "system" else opening + messages
    if not (all(map(record.has, columns)) if columns else is_instruction(record)):
        raise record.refusal(f"it has {record.titles()}. {LAYOUTS} Or name the prompt and the answer with --columns.")
    prompt, answer = record.first(columns[:1] or PROMPTS), record.first(columns[1:] or ANSWERS)
    if not columns and not isinstance(prompt, list):
        prompt = "\n\n".join(filter(None, (text_of(record, prompt), text_of(record, record.first(INPUTS)))))
    return opening + history_of(record) + turns(record, prompt, "user") + turns(record, answer, "assistant")


def history_of(record: Record) -> list[Message]:
    """Alpaca's earlier exchanges: a list of questions with their answers, which a sheet holds as JSON."""
    history = record.first(["history"]) or []
    with suppress(ValueError):
        history = json.loads(history) if isinstance(history, str) else history
    if isinstance(history, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in history):
        return [
            turn for pair in history for turn in turns(record, pair[0], "user") + turns(record, pair[1], "assistant")
        ]
    return turns(record, history, "history")


def turns(record: Record, value: Any, role: str) -> list[Message]:
    """A field holds either one turn's text, or a list of turns."""
    if not isinstance(value, list):
        if role not in ROLES:
            raise record.refusal(f"`{role}` should be a list of turns, each with a `role` and a `content`.")
        return [{"role": role, "content": text_of(record, value)}]
    messages = [message_of(record, turn) for turn in value]
    return [message for message in messages if message["content"] or message["role"] != "system"]


def message_of(record: Record, turn: Any) -> Message:
    """In OpenAI's layout or ShareGPT's. What a small text model can't learn gets the role `tool`."""
    role = str(turn.get("role") or turn.get("from")).lower() if isinstance(turn, dict) else ""
    if role not in (*ROLES, *TOOL_ROLES):
        raise record.refusal("each turn needs a `content`, and a `role` that is one of system, user, assistant.")
    content = turn.get("value") if turn.get("content") is None else turn["content"]
    parts = content if isinstance(content, list) else [{"text": content or ""}]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    if role in TOOL_ROLES or turn.get("tool_calls") or turn.get("function_call") or None in texts:
        return {"role": "tool", "content": ""}
    message = {"role": ROLES[role], "content": "\n".join(text_of(record, text) for text in texts)}
    return message | ({"weight": "0"} if str(turn.get("weight")) in ("0", "0.0") else {})


def text_of(record: Record, value: Any) -> str:
    if isinstance(value, list | dict):
        raise record.refusal("a list or an object stands where text should be.")
    return "" if value is None else plain(str(value)).strip()


def label(messages: Sequence[Message], tokenizer: PreTrainedTokenizerFast) -> np.ndarray:
    """[2, time]: the conversation's tokens, and the same with IGNORE for all but each answer and the token after it."""
    ids, special = encode_chat(tokenizer, messages), set(tokenizer.added_tokens_decoder)
    labels = [IGNORE] * len(ids)
    for index in (
        index
        for index, message in enumerate(messages)
        if index and message["role"] == "assistant" and "weight" not in message
    ):
        asked, answered = encode_chat(tokenizer, messages[:index], True), encode_chat(tokenizer, messages[: index + 1])
        start, end = shared_start(asked, ids), shared_start(answered, ids)
        # A template may put a line break after the token that ends the turn, and the model never writes that.
        end = next((place + 1 for place in reversed(range(start, end)) if ids[place] in special), end)
        labels[start:end] = ids[start:end]
    last = max((place for place, token in enumerate(labels) if token != IGNORE), default=0)
    return np.array([ids, labels], dtype=np.int32)[:, : last + 1]


def shared_start(part: list[int], whole: list[int]) -> int:
    return next((place for place, (a, b) in enumerate(zip(part, whole, strict=False)) if a != b), len(part))


class InstructionDataset:
    def __init__(
        self, conversations: Sequence[Dialogue], tokenizer: PreTrainedTokenizerFast, context: int, drops: Drops
    ) -> None:
        """What doesn't fit is dropped and counted: an answer cut short would teach the model not to finish."""
        self.context = context
        self.conversations, self.rows = list[Dialogue](), list[np.ndarray]()
        for each in conversations:
            if missing_characters(tokenizer, "".join(message["content"] for message in each.messages)):
                drops.add(Reason("has a character that the model's vocabulary lacks"), each.file, each.line)
            elif (row := label(each.messages, tokenizer)).shape[1] > context:
                drops.add(Reason(f"the answer doesn't fit in {context} tokens", too_long=True), each.file, each.line)
            else:
                self.conversations.append(each)
                self.rows.append(row)
        self.lengths = np.array([(0, row.shape[1] - 1) for row in self.rows])

    def __len__(self) -> int:
        return len(self.rows)

    def size(self) -> int:
        return int(self.lengths.sum())

    def mean_length(self) -> float:
        return float(self.lengths[:, 1].mean())

    def sample(self, count: int) -> "InstructionDataset":
        return self

    def batches(self, batch: ResolvedBatch, rng: np.random.Generator) -> list[np.ndarray]:
        return batches_by_length(self.lengths, rng.permutation(len(self)), batch.tokens, rng)

    def tokens(self, rows: np.ndarray) -> int:
        return len(rows) * int(self.lengths[rows].max())

    def labels(self, rows: np.ndarray) -> int:
        return sum(int((self.rows[row][1, 1:] != IGNORE).sum()) for row in rows)

    def collate(self, rows: np.ndarray) -> dict[str, Tensor]:
        """The padding comes last, where a causal model can't see it, so it needs no mask."""
        chosen = [torch.from_numpy(self.rows[row]).long() for row in rows]
        input_ids = pad_sequence([ids[:-1] for ids, _ in chosen], batch_first=True)
        labels = pad_sequence([labels[1:] for _, labels in chosen], batch_first=True, padding_value=IGNORE)
        return {"input_ids": input_ids, "shift_labels": labels}
