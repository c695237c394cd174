"""JSON and JSON Lines."""

import io
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from minitf_hub.errors import UserError
from minitf_hub.formats.drops import BLANK, Drops
from minitf_hub.formats.table import Records, Table, as_cell, from_grid, from_records
from minitf_hub.formats.text_files import TextFile, check_size

JSON = (".json", ".jsonl", ".ndjson")


class Number(str):
    """A number as a JSON file spells it, so that 1.50 stays 1.50."""


JSON_DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, strict=False)


def json_text(value: Any) -> str:
    """The JSON of a value that has been read, with its numbers as they were spelled."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json_text(str(key))}: {json_text(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(json_text, value)) + "]"
    return str(value) if isinstance(value, Number) else json.dumps(value, ensure_ascii=False, default=str)


def read_json_table(path: Path, columns: Sequence[str], encoding: str | None) -> list[Table]:
    file = TextFile(path, encoding)
    blank = Drops()
    records, unit = json_records(str(path), file.lines(), blank)
    head = list(islice(records, 1))
    records = chain(head, records)
    if head and isinstance(head[0][1], list):
        grid = ((number, list(map(as_cell, row if isinstance(row, list) else [row]))) for number, row in records)
        table = from_grid(str(path), grid, columns, unit, fix=None)
    else:
        table = from_records(str(path), records, unit)
    table.skipped.include(blank)
    table.encoding = file.encoding
    return [table]


def read_json_records(path: Path, titles: Sequence[str], encoding: str | None) -> list[Records]:
    records, unit = json_records(str(path), TextFile(path, encoding).lines(), Drops())
    return [(f"{path}, {unit}", records)]


def json_records(name: str, lines: Iterable[str], blank: Drops) -> tuple[Iterator[tuple[int, Any]], str]:
    """The numbered records, and what those numbers count.

    One record a line, or one document: a list of records, an object around such a list, or an object of columns.
    """

    def parse(document: str, first_line: int) -> Any:
        try:
            return JSON_DECODER.decode(document)
        except json.JSONDecodeError as error:
            raise UserError(f"{name}, line {first_line + error.lineno - 1}: not valid JSON ({error.msg}).") from None
        except RecursionError:
            raise UserError(f"{name}, line {first_line}: the JSON is nested too deeply to be sentences.") from None

    def filled() -> Iterator[tuple[int, str]]:
        for number, line in enumerate(lines, 1):
            if line.strip():
                yield number, line
            else:
                blank.add(BLANK, f"{name}, line", number)

    rest = filled()
    head = list(islice(rest, 2))
    if len(head) != 1 and all(line.strip()[0] + line.strip()[-1] in ("{}", "[]") for _, line in head[:1]):
        return ((number, parse(line.strip(), number)) for number, line in chain(head, rest)), "line"
    document, last = io.StringIO(), 1
    for number, line in chain(head, rest):
        document.write("\n" * (number - last) + line)
        check_size(name, document.tell())
        last = number
    blank.counts.clear()
    return enumerate(list_records(parse(document.getvalue(), 1)), 1), "record"


def list_records(document: Any) -> list[Any]:
    if isinstance(document, list):
        return document if any(isinstance(item, list | dict) for item in document[:1]) else [document]
    if isinstance(document, dict) and not is_one_record(document):
        lists = {key: value for key, value in document.items() if isinstance(value, list)}
        if len(lists) == 1:
            return next(iter(lists.values()))
        if len({len(value) for value in lists.values()}) == 1:
            return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    return [document]


def is_one_record(document: dict[str, Any]) -> bool:
    """A text or a conversation, whose lists are its own fields and not further records."""
    firsts = [value[0] for value in document.values() if isinstance(value, list) and value]
    has_text = any(isinstance(document.get(key), str) for key in ("text", "instruction", "prompt", "question"))
    return has_text or any(is_turn(first) for first in firsts) or "history" in document


def is_turn(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or value.keys() >= {"from", "value"})
