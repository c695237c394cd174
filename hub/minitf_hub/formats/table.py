"""Rows of text cells: the one shape that every file format is read into."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import InitVar, dataclass, field
from itertools import chain, islice, starmap, takewhile
from typing import Any

from minitf_hub.errors import UserError
from minitf_hub.formats.arrow_rows import ArrowRows
from minitf_hub.formats.drops import BLANK, Drops, Reason
from minitf_hub.languages import language_declared, language_named, role_named

Row = tuple[int, Sequence[str]]  # its line number, and its cells
Records = tuple[str, Iterator[tuple[int, Any]]]  # a place such as "data.jsonl, line", and its numbered records

MAX_CELL = 100_000  # characters
MAX_COLUMNS = 2000
MAX_TITLE_ROWS, HEAD_ROWS = 10, 1000
MACHINE_NOTE = "MiniTF: machine translation"
MACHINE = Reason("our own machine translation, with its note still there", harmless=True)


@dataclass
class Table:
    name: str
    grid: InitVar[Iterable[Row]]
    header: Sequence[str] = ()
    unit: str = "line"  # what a row's number counts
    encoding: str | None = None
    directed: bool = False  # whether the format itself says that the first column is the source
    skipped: Drops = field(default_factory=Drops)
    dataset: str | None = None
    source: int = 0  # which of the names that the user gave it came from
    is_plain_text: bool = False  # one column with every line in it, fit to be aligned with another file
    declares_languages: bool = False  # whether the header holds the format's language codes, and not someone's titles

    def __post_init__(self, grid: Iterable[Row]) -> None:
        self.widest = 0
        self.rows = ArrowRows(map(self.measure, grid))

    def measure(self, row: Row) -> Row:
        line, cells = row
        self.widest = max(self.widest, len(cells))
        if cells and max(map(len, cells)) > MAX_CELL:
            raise UserError(
                f"{self.place} {line}: a text of more than {MAX_CELL:,} characters, which is the limit. "
                "Each row should hold a sentence and its translation."
            )
        return row

    @property
    def width(self) -> int:
        return max(len(self.header), self.widest)

    @property
    def place(self) -> str:
        return f"{self.name}, {self.unit}"

    def language_of(self, title: str) -> str | None:
        """A title may be anything, so its language is a guess. The fields of the Hub's `translation` are codes."""
        if self.declares_languages or title.startswith("translation."):
            return language_declared(title.removeprefix("translation."))
        return language_named(title)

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
    skipped, place = Drops(), f"{name}, {unit}"
    widths, first_with = Counter[int](), dict[int, int]()

    def filled() -> Iterator[Row]:
        for line, cells in grid:
            cells = list(map(str.strip, cells))
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
            else:
                skipped.add(BLANK, place, line)

    rest = filled()
    head = list(islice(rest, HEAD_ROWS))
    header, above = find_header(head, columns)
    for line, _ in head[:above]:
        skipped.add(Reason(f"above the {'header' if header else 'table'}"), place, line)

    def body() -> Iterator[Row]:
        for line, cells in chain(head[above + bool(header) :], rest):
            if cells == header:
                skipped.add(Reason("the header again"), place, line)
            elif MACHINE_NOTE in "\t".join(cells):
                skipped.add(MACHINE, place, line)
            else:
                widths[len(cells)] += 1
                first_with.setdefault(len(cells), line)
                yield line, cells

    table = Table(name, body(), header, unit, skipped=skipped)
    usual = max(len(header), next((width for width, _ in widths.most_common() if width > 1), 1))
    for width, line in first_with.items():
        if fix and width > usual:
            raise UserError(f"{place} {line}: {width} cells where the other rows have {usual}. {fix}")
    return table


def find_header(head: list[Row], columns: Sequence[str]) -> tuple[Sequence[str], int]:
    """The header, if there is one, and how many rows stand above the table."""
    top = [index for index, (_, cells) in enumerate(head[:MAX_TITLE_ROWS]) if is_header(cells, columns)]
    if len(top) > 1 and top[1] == top[0] + 1:
        top.pop(0)  # group names, such as "Source" and "Target", above the columns' own
    if top:
        return head[top[0]][1], top[0]
    titles = list(takewhile(lambda row: len(row[1]) == 1, head[:MAX_TITLE_ROWS]))
    return (), len(titles) if any(len(cells) > 1 for _, cells in head) else 0


def is_header(cells: Sequence[str], columns: Sequence[str]) -> bool:
    if {column.casefold() for column in columns if not column.isdigit()} & {cell.casefold() for cell in cells}:
        return True
    meanings = {language_named(cell) or role_named(cell) for cell in cells if len(cell) <= 40}
    return len(meanings - {None, "other"}) >= 2


def from_records(name: str, records: Iterable[tuple[int, Any]], unit: str) -> Table:
    """Records with named fields. A nested field, as in the Hub's `translation` column, becomes `translation.zh`."""
    header: dict[str, str] = {}

    def as_row(line: int, record: Any) -> Row:
        if not isinstance(record, Mapping):
            raise UserError(f'{name}, {unit} {line}: expected a record such as {{"zh": "你好", "en": "Hello"}}.')
        fields = {key: as_cell(cell) for key, cell in flatten(record).items()}
        header.update(dict.fromkeys(fields, ""))
        if len(header) > MAX_COLUMNS:
            raise UserError(f"{name}, {unit} {line}: more than {MAX_COLUMNS:,} different fields, which is the limit.")
        return line, list((header | fields).values())

    table = Table(name, starmap(as_row, records), unit=unit)
    table.header = list(header)
    return table


def as_cell(value: Any) -> str:
    """Any single value as text, less the half characters that JSON can spell."""
    if value is None or isinstance(value, list | dict | bytes):
        return ""
    return str(value).encode(errors="ignore").decode()


def flatten(record: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested fields by their dotted names."""
    fields: dict[str, Any] = {}
    for key, value in record.items():
        fields |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}".strip(): value}
    return fields


def table_records(table: Table) -> Records:
    blanks = [""] * table.width
    named = [*table.header, *blanks][: table.width]
    header = [title or f"column {number}" for number, title in enumerate(named, 1)]
    return table.place, ((line, dict(zip(header, [*cells, *blanks], strict=False))) for line, cells in table.rows)
