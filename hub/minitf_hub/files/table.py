"""Rows of text cells: the one shape that every file format is read into."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from minitf_hub.errors import UserError
from minitf_hub.files.drops import BLANK, Reason
from minitf_hub.files.languages import language_named, role_named
from minitf_hub.files.text import MAX_BYTES, MB, check_rows

Row = tuple[int, Sequence[str]]  # its line number, and its cells

MAX_CELL = 100_000  # characters
MAX_TITLE_ROWS = 10


@dataclass
class Table:
    name: str
    rows: list[Row]
    header: Sequence[str] = ()
    unit: str = "line"  # what a row's number counts
    encoding: str | None = None
    directed: bool = False  # whether the format itself says that the first column is the source
    skipped: list[tuple[int, Reason]] = field(default_factory=list)  # by line
    dataset: str | None = None
    is_plain_text: bool = False  # one column with every line in it, fit to be aligned with another file

    def __post_init__(self) -> None:
        self.width = max(len(self.header), max((len(cells) for _, cells in self.rows), default=0))
        for line, cells in self.rows:
            if any(len(cell) > MAX_CELL for cell in cells):
                raise UserError(
                    f"{self.name}, {self.unit} {line}: a text of more than {MAX_CELL:,} characters, which is the "
                    "limit. Each row should hold a sentence and its translation."
                )

    def label(self, column: int) -> str:
        named = column < len(self.header) and self.header[column]
        return f"column {self.header[column]!r}" if named else f"column {column + 1}"

    def preview(self) -> str:
        rows = ([self.header] if self.header else []) + [cells for _, cells in self.rows[:3]]
        return "".join("\n  " + " | ".join(repr(cell[:40]) for cell in cells[:8]) for cells in rows)


def from_grid(name: str, grid: Iterable[Row], columns: Sequence[str], unit: str, fix: str | None) -> Table:
    """Find the table in a sheet or a delimited file, under any title and header.

    With a `fix`, a row with too many cells is an error, since a separator inside a text has shifted them.
    """
    rows: list[Row] = []
    skipped = []
    for line, cells in grid:
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append((line, cells))
        else:
            skipped.append((line, BLANK))

    top = [index for index, (_, cells) in enumerate(rows[:MAX_TITLE_ROWS]) if is_header(cells, columns)]
    if len(top) > 1 and top[1] == top[0] + 1:
        top.pop(0)  # group names, such as "Source" and "Target", above the columns' own
    header: Sequence[str] = ()
    if top:
        header = rows[top[0]][1]
        skipped += [(line, Reason("above the header")) for line, _ in rows[: top[0]]]
        skipped += [(line, Reason("the header again")) for line, cells in rows[top[0] + 1 :] if cells == header]
        rows = [row for row in rows[top[0] + 1 :] if row[1] != header]

    machine = {line for line, cells in rows if cells[-1].startswith("MiniTF: machine translation")}
    skipped += [
        (line, Reason("our own machine translation, with its note still there", harmless=True))
        for line in sorted(machine)
    ]
    rows = [row for row in rows if row[0] not in machine]

    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    usual = max(len(header), widths.most_common(1)[0][0] if widths else 1)
    if widths and not header:
        titles = list(takewhile(lambda row: len(row[1]) == 1, rows[:MAX_TITLE_ROWS]))
        skipped += [(line, Reason("above the table")) for line, _ in titles]
        rows = rows[len(titles) :]
    for line, cells in rows:
        if fix and len(cells) > usual:
            raise UserError(f"{name}, {unit} {line}: {len(cells)} cells where the other rows have {usual}. {fix}")
    return Table(name, rows, header, unit, skipped=skipped)


def is_header(cells: Sequence[str], columns: Sequence[str]) -> bool:
    if {column.casefold() for column in columns if not column.isdigit()} & {cell.casefold() for cell in cells}:
        return True
    meanings = {language_named(cell) or role_named(cell) for cell in cells if len(cell) <= 40}
    return len(meanings - {None, "other"}) >= 2


def from_records(name: str, records: Iterable[tuple[int, Any]], unit: str) -> Table:
    """Records with named fields. A nested field, as in the Hub's `translation` column, becomes `translation.zh`."""
    header: dict[str, None] = {}
    rows: list[Row] = []
    size = 0
    for line, record in records:
        if not isinstance(record, Mapping):
            raise UserError(f'{name}, {unit} {line}: expected a record such as {{"zh": "你好", "en": "Hello"}}.')
        fields = {
            key: str(cell) if isinstance(cell, str | int | float) else "" for key, cell in flatten(record).items()
        }
        header.update(dict.fromkeys(fields))
        rows.append((line, [fields.get(key, "") for key in header]))
        size += sum(map(len, fields.values())) + len(header)
        check_rows(name, len(rows))
        if size > MAX_BYTES:
            raise UserError(f"{name} holds more than {MAX_BYTES // MB} MB of text, the limit for one source.")
    return Table(name, rows, list(header), unit)


def flatten(record: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested fields by their dotted names."""
    fields: dict[str, Any] = {}
    for key, value in record.items():
        fields |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}".strip(): value}
    return fields
