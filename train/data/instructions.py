"""Conversations to learn from: Alpaca records, `messages`, and prompt-completion pairs."""

import hashlib
import json
import zlib
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from minitf_hub.errors import UserError
from minitf_hub.prompts import Message
from minitf_train.data.formats import unpacked_name
from minitf_train.data.pairs import HELD_OUT, Drops
from minitf_train.data.records import RECORD_SUFFIXES, Record, datasets_of, open_sources, plain, read_records
from minitf_train.data.split import HELD_OUT_SHARE, MIN_PAIRS, PUNCTUATION
from minitf_train.data.text import TEXT_SUFFIXES

PROMPTS, ANSWERS = ("instruction", "prompt", "question"), ("output", "completion", "response", "answer")
INPUTS = ("input", "context")
ROLES = ("system", "user", "assistant")
LAYOUTS = "A record has `messages`, or `instruction` and `output`, or `prompt` and `completion`."


class Conversation(NamedTuple):
    messages: list[Message]  # ending with an answer
    file: str
    line: int

    def key(self) -> str:
        """Two conversations count as one if their first questions differ only in letter case or punctuation."""
        question = next(message["content"] for message in self.messages if message["role"] == "user")
        return PUNCTUATION.sub("", question.casefold()) or question


class Instructions(NamedTuple):
    conversations: list[Conversation]
    drops: Drops
    datasets: list[str | None]

    def digest(self) -> str:
        return hashlib.sha256(json.dumps([each.messages for each in self.conversations]).encode()).hexdigest()


def read_instructions(names: Sequence[str], columns: Sequence[str], encoding: str | None, purpose: str) -> Instructions:
    if columns and len(columns) != 2:
        raise UserError("--columns takes two for instructions: the prompt and the answer.")
    sources, drops, kept = open_sources(names, RECORD_SUFFIXES, purpose), Drops(), dict[str, Conversation]()
    for source in sources:
        for record in read_records(source, columns or (*PROMPTS, *ANSWERS), encoding):
            messages = messages_of(record, columns)
            while messages and messages[-1]["role"] != "assistant":
                messages.pop()
            if not all(message["content"] for message in messages) or "user" not in [m["role"] for m in messages]:
                drops.add("a question or an answer is missing", record.file, record.line)
            elif (key := json.dumps(messages)) in kept:
                drops.add("duplicate", record.file, record.line)
            else:
                kept[key] = Conversation(messages, record.file, record.line)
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
    return "messages" in titles or bool(titles & PROMPTS)


def messages_of(record: Record, columns: Sequence[str]) -> list[Message]:
    if not columns and record.first(["messages"]) is not None:
        return turns(record, record.first(["messages"]), "messages")
    if not (all(map(record.has, columns)) if columns else is_instruction(record)):
        raise record.refusal(f"it has {record.titles()}. {LAYOUTS} Or name the prompt and the answer with --columns.")
    prompt, answer = record.first(columns[:1] or PROMPTS), record.first(columns[1:] or ANSWERS)
    if not columns and not isinstance(prompt, list):
        prompt = "\n\n".join(filter(None, (text_of(record, prompt), text_of(record, record.first(INPUTS)))))
    system = text_of(record, record.first(["system"]))
    opening: list[Message] = [{"role": "system", "content": system}] if system else []
    return opening + turns(record, prompt, "user") + turns(record, answer, "assistant")


def turns(record: Record, value: Any, role: str) -> list[Message]:
    """A field holds either one turn's text, or a list of turns."""
    if not isinstance(value, list):
        if role not in ROLES:
            raise record.refusal("`messages` should be a list of turns, each with a `role` and a `content`.")
        return [{"role": role, "content": text_of(record, value)}]
    if not all(isinstance(turn, dict) and turn.get("role") in ROLES for turn in value):
        raise record.refusal(f"each turn needs a `content`, and a `role` that is one of {', '.join(ROLES)}.")
    messages = [{"role": turn["role"], "content": text_of(record, turn.get("content"))} for turn in value]
    return [message for message in messages if message["content"] or message["role"] != "system"]


def text_of(record: Record, value: Any) -> str:
    if isinstance(value, list | dict):
        raise record.refusal("a list or an object stands where text should be.")
    return "" if value is None else plain(str(value)).strip()


def hold_out(
    data: Instructions, valid: Instructions | None, test: Instructions | None, sizes: tuple[int, int]
) -> dict[str, list[Conversation]]:
    """The `train`, `valid` and `test` conversations. No question is in two of them, whatever the seed."""
    groups: dict[str, list[Conversation]] = {}
    given = {each.key() for part in (valid, test) if part for each in part.conversations}
    for each in data.conversations:
        if each.key() in given:
            data.drops.add(HELD_OUT, each.file, each.line)
        else:
            groups.setdefault(each.key(), []).append(each)
    if len(groups) < MIN_PAIRS:
        raise UserError(
            f"The data has {len(groups)} different questions. At least {MIN_PAIRS} are needed, and a useful model "
            f"takes hundreds.{data.drops}"
        )
    keys, splits = sorted(groups, key=lambda key: zlib.crc32(key.encode())), {}
    for name, part, size in (("test", test, sizes[1]), ("valid", valid, sizes[0])):
        count = 0 if part else min(size, round(HELD_OUT_SHARE * len(groups)))
        splits[name] = part.conversations if part else [each for key in keys[:count] for each in groups[key]]
        keys = keys[count:]
    return splits | {"train": [each for key in keys for each in groups[key]]}
