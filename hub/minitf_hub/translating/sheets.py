"""Filling in the empty cells of a table's target column: CSV, TSV and xlsx."""

import csv
import io
import zipfile
from dataclasses import replace
from typing import NamedTuple

from minitf_hub.console import say
from minitf_hub.errors import UserError
from minitf_hub.files.columns import Column, describe, find, locate
from minitf_hub.files.delimited import find_separator, has_quoting, quoted_rows
from minitf_hub.files.formats import as_cells, xlsx_errors
from minitf_hub.files.languages import SIDES, language_named, primary, role_named
from minitf_hub.files.output import as_text
from minitf_hub.files.table import MAX_TITLE_ROWS, Row, Table, is_header
from minitf_hub.files.text import check_size, split_lines
from minitf_hub.translating.document import Document, note_on, suits

NOTES = "MiniTF note"  # the title of the column that a delimited file gets for them
UNKEPT = ("charts/", "slicers/", "threadedComments/", "ctrlProps/", "embeddings/")  # what openpyxl would drop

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
    rows: list[Row] = [(at + 1, row) for at, row in enumerate(grid) if header is None or at > header]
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
    for at, translation in zip(rows, document.translate([grid[at][layout.source] for at in rows]), strict=True):
        put(grid[at], layout.target, translation.text)
        put(grid[at], notes, note_on(translation))
    if plain:
        return document.encode("".join("\t".join(row) + "\n" for row in grid))
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(grid)
    return document.encode(text.getvalue())


def translate_xlsx(document: Document) -> bytes:
    import openpyxl
    from openpyxl.comments import Comment
    from openpyxl.utils.escape import unescape

    with xlsx_errors(document.name):
        with zipfile.ZipFile(io.BytesIO(document.data)) as archive:
            check_size(document.name, sum(member.file_size for member in archive.infolist()), len(document.data))
            unkept = [part for part in UNKEPT if any(name.startswith(f"xl/{part}") for name in archive.namelist())]
        book = openpyxl.load_workbook(io.BytesIO(document.data), rich_text=True)
    if unkept:
        raise UserError(f"{document.name} has {unkept[0][:-1]}, which would be lost. Copy the table to a new workbook.")
    filled, refusals = 0, []
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible" and any(map(any, sheet.values))]
    for sheet in sheets:
        cells = list(sheet.iter_rows(min_row=1, min_col=1))
        grid = [list(map(unescape, as_cells([each.value for each in row]))) for row in cells]
        try:
            layout = find_layout(replace(document, name=f"{document.name} [{sheet.title}]"), grid)
        except UserError as error:
            refusals.append(error)
            continue
        rows = [at for at in layout.open_rows(grid) if cells[at][layout.source].data_type == "s"]
        rows = [at for at in rows if type(sheet.cell(at + 1, layout.target + 1)).__name__ != "MergedCell"]
        for at, translation in zip(rows, document.translate([grid[at][layout.source] for at in rows]), strict=True):
            target = sheet.cell(at + 1, layout.target + 1, translation.text)
            target.data_type, target.quotePrefix = "s", as_text(translation.text) != translation.text
            earlier = [target.comment.text] if target.comment else []
            target.comment = Comment(
                "\n".join([*earlier, note_on(translation)]), target.comment.author if earlier else "MiniTF"
            )
        if rows and layout.header is not None and not cell(grid[layout.header], layout.target):
            sheet.cell(layout.header + 1, layout.target + 1, document.languages[1])
        filled += len(rows)
    if refusals and len(refusals) == len(sheets):
        raise refusals[0]
    for refusal in refusals:
        say(f"Left as it is: {refusal}")
    book.save(result := io.BytesIO())
    return result.getvalue() if filled else document.data
