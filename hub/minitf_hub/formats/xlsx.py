"""Excel's workbooks."""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from minitf_hub.console import say
from minitf_hub.errors import UserError, first_line
from minitf_hub.formats.document import Document, note_on
from minitf_hub.formats.grid import Grid, Layout, cell, find_layout
from minitf_hub.formats.output import as_text
from minitf_hub.formats.table import MACHINE_NOTE, MAX_COLUMNS, Row, Table, as_cell, from_grid, is_header
from minitf_hub.formats.text_files import check_size

MAX_SHEET_ROWS = 2**20


def read_xlsx(path: Path, columns: Sequence[str], encoding: str | None) -> list[Table]:
    """Every visible sheet with two columns or more."""
    import openpyxl
    from openpyxl.utils.escape import unescape

    def grid(sheet: Any, archive: zipfile.ZipFile) -> Iterator[Row]:
        machine_rows = rows_with_our_note(sheet, archive)
        sheet.reset_dimensions()  # some programs record a wrong size, which would cut the sheet short
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            if number > MAX_SHEET_ROWS:
                raise UserError(f"{path} has more than {MAX_SHEET_ROWS:,} rows in a sheet, which is Excel's limit.")
            cells = [unescape(as_cell(value)) for value in values]  # Excel writes a carriage return as _x000D_
            yield number, [*cells, MACHINE_NOTE] if number in machine_rows else cells

    with xlsx_errors(path), zipfile.ZipFile(path) as archive, path.open("rb") as stream:
        check_size(path, sum(member.file_size for member in archive.infolist()), path.stat().st_size)
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        tables = [
            from_grid(f"{path} [{sheet.title}]", grid(sheet, archive), columns, "row", fix=None)
            for sheet in book.worksheets
            if sheet.sheet_state == "visible"
        ]
    return [table for table in tables if table.width > 1] or tables


def rows_with_our_note(sheet: Any, archive: zipfile.ZipFile) -> set[int]:
    """Machine output is marked by a comment on its cell, and a sheet that is read row by row has no comments."""
    from openpyxl.comments.comment_sheet import CommentSheet
    from openpyxl.packaging.relationship import get_dependents, get_rels_path
    from openpyxl.utils.cell import coordinate_to_tuple
    from openpyxl.xml.constants import COMMENTS_NS
    from openpyxl.xml.functions import fromstring

    relations = get_rels_path(sheet._worksheet_path)
    if relations not in archive.namelist():
        return set()
    rows = set()
    for relation in get_dependents(archive, relations).find(COMMENTS_NS):
        for place, comment in CommentSheet.from_tree(fromstring(archive.read(relation.target))).comments:
            if MACHINE_NOTE in comment.text:
                rows.add(coordinate_to_tuple(place)[0])
    return rows


@contextmanager
def xlsx_errors(name: object) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise UserError(f"{name} isn't a readable .xlsx workbook: {first_line(error)}. Save it again.") from None


UNKEPT = ("charts", "slicers", "threadedComments", "ctrlProps", "embeddings")  # what openpyxl would drop
SPANNED_CELLS = re.compile(rb'<(?:\w+:)?(?:mergeCell|hyperlink)\b[^<>]*?\bref="([A-Z]+\d+:[A-Z]+\d+)"')
MAX_SPANNED_CELLS = 200_000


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
    result = io.BytesIO()
    book.save(result)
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
        if translation.untouched:
            continue
        target.value = translation.text
        target.data_type = "s"
        target.quotePrefix = as_text(translation.text) != translation.text
        comment = target.comment or Comment("", "MiniTF")
        theirs = [line for line in comment.text.splitlines() if MACHINE_NOTE not in line]
        target.comment = Comment("\n".join([*theirs, note_on(translation)]), comment.author)
    if translations and layout.header is not None and not cell(grid[layout.header], layout.target):
        sheet.cell(layout.header + 1, layout.target + 1, document.languages[1])
    return len(translations)
