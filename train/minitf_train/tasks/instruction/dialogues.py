"""Reading conversations, in the layouts that instruction data comes in."""

import ast
import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from minitf_hub.console import say
from minitf_hub.corpus.records import Record, plain, read_records
from minitf_hub.corpus.sources import datasets_of, open_sources
from minitf_hub.errors import UserError
from minitf_hub.formats.drops import DUPLICATE, Drops, Reason
from minitf_hub.formats.json_lines import is_turn, json_text
from minitf_hub.formats.registry import RECORD_SUFFIXES
from minitf_hub.formats.text_files import TEXT_SUFFIXES, suffix_of
from minitf_hub.inference.prompts import REASONING, Message
from minitf_train.data.split import text_key

PROMPTS, ANSWERS = ("instruction", "prompt", "question"), ("output", "completion", "response", "answer")
CHOSEN = ("chosen", "response_chosen", "chosen_response")  # of a preference pair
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
        """Of the questions and the answers."""
        spoken = [
            [{key: text for key, text in message.items() if key != REASONING} for message in each.messages]
            for each in self.conversations
        ]
        return hashlib.sha256(json.dumps(spoken).encode()).hexdigest()

    def count_reasoning(self) -> int:
        return sum(REASONING in message for each in self.conversations for message in each.messages)


def read_instructions(names: Sequence[str], columns: Sequence[str], encoding: str | None, purpose: str) -> Instructions:
    if columns and len(columns) != 2:
        raise UserError("--columns takes two for instructions: the prompt and the answer.")
    sources, drops, kept = open_sources(names, RECORD_SUFFIXES, purpose), Drops(), dict[str, Dialogue]()
    preferences = 0
    for source in sources:
        for record in read_records(source, columns or (*PROMPTS, *ANSWERS, *TURNS), encoding):
            preferences += not columns and record.first(ANSWERS) is None and record.first(CHOSEN) is not None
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
    if preferences:
        say(
            f"{preferences:,} records are preference pairs. Their chosen answers are read, and the rejected ones are "
            "left out. To learn from both, use DPO, as docs/language-models.md shows."
        )
    return Instructions(list(kept.values()), drops, datasets_of(sources))


def holds_instructions(name: str, encoding: str | None) -> bool:
    """Judged by the source's first record."""
    for source in open_sources([name], (*RECORD_SUFFIXES, *TEXT_SUFFIXES), "test")[:1]:
        if not isinstance(source, Path) or suffix_of(source) in RECORD_SUFFIXES:
            return any(map(is_instruction, islice(read_records(source, (*PROMPTS, *ANSWERS, *TURNS), encoding), 1)))
    return False


def is_instruction(record: Record) -> bool:
    titles = record.fields.keys()
    return bool(titles & {*TURNS, *PROMPTS})


def messages_of(record: Record, columns: Sequence[str]) -> list[Message]:
    system = text_of(record, record.first(["system"]))
    opening: list[Message] = [{"role": "system", "content": system}] if system else []
    if not columns and record.first(TURNS) is not None:
        messages = turns(record, from_cell(record.first(TURNS)), "messages")
        if (chosen := record.first(CHOSEN)) is not None and messages and messages[-1]["role"] == "user":
            messages += answer_of(record, chosen)
        return messages if messages[:1] and messages[0]["role"] == "system" else opening + messages
    if not (all(map(record.has, columns)) if columns else is_instruction(record)):
        raise record.refusal(f"it has {record.titles()}. {LAYOUTS} Or name the prompt and the answer with --columns.")
    prompt, answer = record.first(columns[:1] or PROMPTS), record.first(columns[1:] or (*ANSWERS, *CHOSEN))
    if not columns and not isinstance(prompt, list):
        prompt = "\n\n".join(filter(None, (text_of(record, prompt), data_of(record, record.first(INPUTS)))))
    answered = answer_of(record, answer)
    if answered and answered[0]["role"] != "assistant":  # a chosen answer often comes with its whole conversation
        return answered if answered[0]["role"] == "system" else opening + answered
    return opening + history_of(record) + turns(record, prompt, "user") + answered


def answer_of(record: Record, value: Any) -> list[Message]:
    """An answer is text, or turns, or data that the model should learn to write as JSON."""
    if isinstance(value, list) and value and is_speech(value[0]):
        return turns(record, value, "assistant")
    if is_speech(value):
        return [message_of(record, value)]
    return [{"role": "assistant", "content": data_of(record, value)}]


def is_speech(value: Any) -> bool:
    return is_turn(value) and role_of(value) in (*ROLES, *TOOL_ROLES) and bool(value.keys() & {"content", "value"})


def role_of(turn: Any) -> str:
    return str(turn.get("role") or turn.get("from")).lower() if isinstance(turn, dict) else ""


def from_cell(value: Any) -> Any:
    """A sheet holds a list as text: as JSON or, if pandas wrote it, as a Python literal."""
    if isinstance(value, str):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(value)
    return value


def history_of(record: Record) -> list[Message]:
    """Alpaca's earlier exchanges: a list of questions with their answers."""
    history = from_cell(record.first(["history"])) or []
    if isinstance(history, list) and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in history):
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
    role = role_of(turn)
    if role not in (*ROLES, *TOOL_ROLES):
        raise record.refusal("each turn needs a `content`, and a `role` that is one of system, user, assistant.")
    content = turn.get("value") if turn.get("content") is None else turn["content"]
    if isinstance(content, dict) and ROLES.get(role) == "assistant":
        content = json_text(content)
    parts = content if isinstance(content, list) else [{"text": content or ""}]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    if role in TOOL_ROLES or turn.get("tool_calls") or turn.get("function_call") or None in texts:
        return {"role": "tool", "content": ""}
    message = {"role": ROLES[role], "content": "\n".join(text_of(record, text) for text in texts)}
    if reasoning := text_of(record, turn.get(REASONING) or turn.get("reasoning") or turn.get("thinking")):
        message[REASONING] = reasoning
    return message | ({"weight": "0"} if str(turn.get("weight")) in ("0", "0.0") else {})


def text_of(record: Record, value: Any) -> str:
    if isinstance(value, list | dict):
        raise record.refusal("a list or an object stands where text should be.")
    return "" if value is None else plain(str(value)).strip()


def data_of(record: Record, value: Any) -> str:
    return text_of(record, json_text(value) if isinstance(value, list | dict) else value)
