"""What each column of a table holds, as far as its title and its texts show."""

import re
from typing import NamedTuple

from minitf_hub.errors import UserError
from minitf_hub.formats.table import Table
from minitf_hub.languages import SIDES, recognise, role_named

SAMPLE_ROWS = 500
IDENTIFIER = re.compile(r"(?=\S*[\d_/])[!-~]+")  # 1276, row_12, a date, a URL


class Column(NamedTuple):
    number: int  # from 0
    declared: str | None  # the language that the header or the file's name gives
    seen: str | None  # the language that the text shows
    role: str | None
    is_text: bool
    guessed: bool  # `declared` is from a title that may mean something else, or from the file's name

    @property
    def language(self) -> str | None:
        return self.declared or self.seen


def describe(table: Table, number: int) -> Column:
    rows = table.rows[:: max(1, len(table.rows) // SAMPLE_ROWS)]
    texts = [cells[number] for _, cells in rows if number < len(cells) and cells[number]]
    wordy = sum(any(map(str.isalpha, text)) and not IDENTIFIER.fullmatch(text) for text in texts)
    # Credits all begin alike, and categories repeat.
    boilerplate = len(texts) > 2 and (len({text[:12] for text in texts}) == 1 or 20 * len(set(texts)) <= len(texts))
    is_text = 2 * wordy > len(texts) and 2 * len(texts) >= len(rows) and not boilerplate

    title = table.header[number] if number < len(table.header) else ""
    role = role_named(title)
    # `id` and `no` are also Indonesian and Norwegian, when their cells are sentences in no language that we know.
    seen = recognise(texts)
    sentences = is_text and not seen and 2 * sum(" " in text for text in texts) > len(texts)
    if table.declares_languages and title not in (*SIDES, "source_en"):
        role = None
    declared = table.language_of(title) if role != "other" or sentences else None
    return Column(
        number, declared, seen, role, is_text, guessed=role is not None or not declared or title == "source_en"
    )


def locate(table: Table, name: str) -> int | None:
    titles = [title.casefold() for title in table.header]
    for candidates in (titles, [title.rpartition(".")[2] for title in titles]):
        if name.casefold() in candidates:
            return candidates.index(name.casefold())
    return int(name) - 1 if name.isdecimal() and 1 <= int(name) <= table.width else None


def find(table: Table, name: str) -> int:
    if (number := locate(table, name)) is not None:
        return number
    raise UserError(
        f"{table.name} has no column {name!r}. Give --columns two of its titles, or numbers from 1 to {table.width}. "
        f"It begins:{table.preview()}"
    )
