"""Where a table's sources are, and which of its cells are still to be filled with translations."""

from typing import NamedTuple

from minitf_hub.errors import UserError
from minitf_hub.formats.columns import Column, describe, find, locate
from minitf_hub.formats.document import Document
from minitf_hub.formats.table import MAX_TITLE_ROWS, Row, Table, is_header
from minitf_hub.languages import SIDES, language_named, primary, role_named, suits

Grid = list[list[str]]


class Layout(NamedTuple):
    header: int | None  # its row, from 0
    source: int
    target: int

    def open_rows(self, grid: Grid) -> list[int]:
        rows = range(0 if self.header is None else self.header + 1, len(grid))
        return [at for at in rows if cell(grid[at], self.source).strip() and not cell(grid[at], self.target).strip()]


def cell(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def find_layout(document: Document, grid: Grid) -> Layout:
    """A target column that isn't there is added after the last."""

    def is_title(text: str) -> bool:
        return len(text) <= 40 and bool(
            language_named(text) or role_named(text) in SIDES or text.strip() in document.columns
        )

    titled = (
        at
        for at, row in enumerate(grid[:MAX_TITLE_ROWS])
        if is_header(row, document.columns) or (at == 0 and any(map(is_title, row)))
    )
    header = next(titled, None)
    rows: list[Row] = [(at + 1, row) for at, row in enumerate(grid) if row and (header is None or at > header)]
    table = Table(document.name, rows, () if header is None else [title.strip() for title in grid[header]])
    columns = [describe(table, number) for number in range(table.width)]
    if document.columns:
        source, target = (*(locate(table, name) for name in document.columns), None)[:2]
        return Layout(
            header,
            find(table, document.columns[0]) if source is None else source,
            table.width if target is None else target,
        )

    def side(at: int) -> list[Column]:
        named = [each for each in columns if each.declared and suits(each.declared, document.languages[at], at == 0)]
        return named or [each for each in columns if each.role == SIDES[at] and not each.declared]

    sources, targets = side(0), side(1)
    if others := [
        each.declared for each in columns if each.declared and not each.guessed and each not in sources + targets
    ]:
        document.check_languages(None if sources else others[0], None if targets else others[-1])
    texts = [each for each in columns if each.is_text and each.role != "other" and each not in targets]
    sources = sources or [each for each in texts if each.seen == primary(document.languages[0])] or texts or columns
    if len(sources) != 1:
        raise UserError(
            f"{document.name}: can't tell which column to translate. Name it, and the one to fill, as in "
            f"--columns 1 2. It begins:{table.preview()}"
        )
    if header is None and table.width == 2 and sources[0].number == 0:
        return Layout(header, 0, 1)
    return Layout(header, sources[0].number, targets[0].number if targets else table.width)
