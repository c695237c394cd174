"""Filling in the empty cells of a table's target column: CSV, TSV and xlsx."""

import csv
import io
import re
import zipfile
from dataclasses import replace
from typing import Any, NamedTuple

from minitf_hub.console import say
from minitf_hub.errors import UserError
from minitf_hub.files.columns import Column, describe, find, locate
from minitf_hub.files.delimited import find_separator, has_quoting, quoted_rows
from minitf_hub.files.formats import xlsx_errors
from minitf_hub.files.languages import SIDES, language_named, primary, role_named
from minitf_hub.files.output import as_text
from minitf_hub.files.table import MACHINE_NOTE, MAX_COLUMNS, MAX_TITLE_ROWS, Row, Table, is_header
from minitf_hub.files.text import check_size, split_lines
from minitf_hub.translating.document import Document, note_on, suits

NOTES = "MiniTF note"  # the title of the column that a delimited file gets for them
UNKEPT = ("charts", "slicers", "threadedComments", "ctrlProps", "embeddings")  # what openpyxl would drop
SPANNED_CELLS = re.compile(rb'<(?:\w+:)?(?:mergeCell|hyperlink)\b[^<>]*?\bref="([A-Z]+\d+:[A-Z]+\d+)"')
MAX_SPANNED_CELLS = 200_000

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


def translate_delimited(document: Document) -> bytes:
    lines = split_lines(document.text)
    separator = find_separator(lines, document.suffix) or ("," if document.suffix == ".csv" else "\t")
    plain = separator == "\t" and not has_quoting(lines)
    grid = (
        [line.split("\t") for line in lines]
        if plain
        else [list(row) for _, row in quoted_rows(document.name, lines, separator, verbatim=True)]
    )
    layout = find_layout(document, grid)
    if not (rows := layout.open_rows(grid)):
        return document.data

    def put(row: list[str], column: int, text: str) -> None:
        row += [""] * (column + 1 - len(row))
        row[column] = " ".join(as_text(text).replace("\t", " ").split("\n")) if plain else as_text(text)

    titles = [] if layout.header is None else grid[layout.header]
    notes = titles.index(NOTES) if NOTES in titles else max(layout.target + 1, *map(len, grid))
    if titles:
        put(titles, layout.target, cell(titles, layout.target) or document.languages[1])
        put(titles, notes, NOTES)
    for at, translation in zip(rows, document.translate([grid[at][layout.source] for at in rows]), strict=False):
        put(grid[at], layout.target, translation.text)
        put(grid[at], notes, note_on(translation))
    if plain:
        return document.encode("".join("\t".join(row) + "\n" for row in grid))
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(grid)
    return document.encode(text.getvalue())


def translate_xlsx(document: Document) -> bytes:
    book = open_workbook(document)
    found, refusals = [], []
    for sheet in book.worksheets:
        if sheet.sheet_state == "visible" and (grid := grid_of(sheet, document.name)):
            try:
                found.append(
                    (sheet, grid, sheet_layout(replace(document, name=f"{document.name} [{sheet.title}]"), grid))
                )
            except UserError as error:
                refusals.append(error)
    if refusals and not found:
        raise refusals[0]
    for refusal in refusals:
        say(f"Left as it is: {refusal}")

    any_titled = any(layout.header is not None for _, _, layout in found)
    filled = 0
    for sheet, grid, layout in found:
        if any_titled and layout.header is None:
            say(f"Left as it is: {document.name} [{sheet.title}] has no column titles, and another sheet has.")
        else:
            filled += fill_sheet(document, sheet, grid, layout)
    if not filled:
        return document.data
    book.save(result := io.BytesIO())
    return result.getvalue()


def open_workbook(document: Document) -> Any:
    """Refuses one that openpyxl would damage, or for which it would make millions of empty cells."""
    import openpyxl

    with xlsx_errors(document.name), zipfile.ZipFile(io.BytesIO(document.data)) as archive:
        check_size(document.name, sum(member.file_size for member in archive.infolist()), len(document.data))
        for name in archive.namelist():
            if unkept := next((part for part in UNKEPT if name.startswith(f"xl/{part}/")), None):
                raise UserError(f"{document.name} has {unkept}, which would be lost. Copy the table to a new workbook.")
            if name.startswith("xl/worksheets/") and count_spanned_cells(archive.read(name)) > MAX_SPANNED_CELLS:
                raise UserError(
                    f"{document.name} has more than {MAX_SPANNED_CELLS:,} merged or linked cells in a sheet, which is "
                    "the limit. Unmerge its whole rows and columns."
                )
        return openpyxl.load_workbook(io.BytesIO(document.data), rich_text=True)


def count_spanned_cells(sheet_xml: bytes) -> int:
    from openpyxl.worksheet.cell_range import CellRange

    sizes = [CellRange(cells.decode()).size for cells in SPANNED_CELLS.findall(sheet_xml)]
    return sum(size["rows"] * size["columns"] for size in sizes)


def grid_of(sheet: Any, name: str) -> Grid:
    """Of the cells that have a value. `iter_rows` would make every cell up to the last that is merely formatted."""
    from openpyxl.utils.escape import unescape

    grid: Grid = []
    for (row, column), each in sorted(sheet._cells.items()):
        if each.value is None:
            continue
        if column > MAX_COLUMNS:
            raise UserError(f"{name} [{sheet.title}] has a value beyond column {MAX_COLUMNS:,}, which is the limit.")
        grid += ([] for _ in range(row - len(grid)))
        grid[-1] += [""] * (column - 1 - len(grid[-1]))
        grid[-1].append(unescape(str(each.value)))
    return grid


def sheet_layout(document: Document, grid: Grid) -> Layout:
    """A workbook may have sheets that are nothing to do with translating."""
    layout = find_layout(document, grid)
    if layout.header is not None and (document.columns or is_header(grid[layout.header], ())):
        return layout
    first_row = 0 if layout.header is None else layout.header + 1
    texts = [text for row in grid[first_row:] if (text := cell(row, layout.source).strip())]
    if 2 * sum(bool(document.letters.search(text)) for text in texts) < len(texts):
        raise UserError(f"{document.name} has no column of text in {document.languages[0]}.")
    return layout


def fill_sheet(document: Document, sheet: Any, grid: Grid, layout: Layout) -> int:
    """Returns how many cells it has filled."""
    from openpyxl.cell import MergedCell
    from openpyxl.comments import Comment

    sources, targets = [], []
    for at in layout.open_rows(grid):
        target = sheet.cell(at + 1, layout.target + 1)
        if sheet.cell(at + 1, layout.source + 1).data_type == "s" and not isinstance(target, MergedCell):
            sources.append(grid[at][layout.source])
            targets.append(target)

    translations = document.translate(sources)
    for target, translation in zip(targets, translations, strict=False):
        target.value = translation.text
        target.data_type = "s"
        target.quotePrefix = as_text(translation.text) != translation.text
        comment = target.comment or Comment("", "MiniTF")
        theirs = [line for line in comment.text.splitlines() if MACHINE_NOTE not in line]
        target.comment = Comment("\n".join([*theirs, note_on(translation)]), comment.author)
    if translations and layout.header is not None and not cell(grid[layout.header], layout.target):
        sheet.cell(layout.header + 1, layout.target + 1, document.languages[1])
    return len(translations)
