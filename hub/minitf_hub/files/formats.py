"""A reader for each file format. Each gives tables, and leaves the choice of columns to columns.py."""

import io
import json
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

from minitf_hub.errors import UserError, first_line
from minitf_hub.files.delimited import read_delimited
from minitf_hub.files.drops import BLANK, Drops
from minitf_hub.files.localization import read_po, read_tbx, read_xliff
from minitf_hub.files.spool import Spool
from minitf_hub.files.table import MACHINE_NOTE, Row, Table, as_cell, from_grid, from_records
from minitf_hub.files.text import (
    MAX_BYTES,
    Decoder,
    check_expansion,
    check_size,
    lines_of,
    read_blocks,
    read_bytes,
)
from minitf_hub.files.tmx import read_tmx

# These declare their own encoding.
LOCALIZATION = {".tbx": read_tbx, ".po": read_po}
LOCALIZATION |= dict.fromkeys((".xlf", ".xliff", ".sdlxliff", ".mqxliff"), read_xliff)
MAX_SHEET_ROWS = 2**20
JSON = (".json", ".jsonl", ".ndjson")
TEXT_SUFFIXES = (".txt", ".md", ".markdown", ".rst")
SUFFIXES = (".tsv", ".csv", ".txt", ".xlsx", ".parquet", *JSON, ".tmx", *LOCALIZATION)
OTHER_FORMATS = (".xls", ".ods", ".doc", ".docx", ".pdf", ".zip", ".tar", ".tgz", ".bz2", ".xz", ".7z", ".rar", ".mo")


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


def unpacked_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def read_file(path: Path, columns: Sequence[str], encoding: str | None) -> list[Table]:
    suffix = unpacked_name(path).suffix.lower()
    if suffix in OTHER_FORMATS:
        raise UserError(f"{path}: {suffix} files can't be read. Unpack it, or save it as one of {' '.join(SUFFIXES)}.")
    if suffix == ".xlsx":
        return read_xlsx(path, columns)
    if suffix == ".parquet":
        return [from_records(str(path), enumerate(parquet_records(path), 1), "row")]
    if suffix == ".tmx":
        return [read_tmx(str(path), read_blocks(path))]
    if suffix in LOCALIZATION:
        return [LOCALIZATION[suffix](str(path), read_bytes(path))]
    name, decoder = str(path), Decoder(path, encoding)
    lines = lines_of(decoder(read_blocks(path)), name)
    table = json_table(name, lines, columns) if suffix in JSON else read_delimited(name, Spool(lines), suffix, columns)
    table.encoding = decoder.encoding
    return [table]


def json_table(name: str, lines: Iterable[str], columns: Sequence[str]) -> Table:
    blank = Drops()
    records, unit = json_records(name, lines, blank)
    head = list(islice(records, 1))
    records = chain(head, records)
    if head and isinstance(head[0][1], list):
        grid = (
            (number, list(map(as_cell, as_cells(row if isinstance(row, list) else [row])))) for number, row in records
        )
        table = from_grid(name, grid, columns, unit, fix=None)
    else:
        table = from_records(name, records, unit)
    table.skipped.include(blank)
    return table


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

    head = list(islice(rest := filled(), 2))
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


def as_cells(values: Sequence[Any]) -> list[str]:
    return ["" if value is None else str(value) for value in values]


def read_xlsx(path: Path, columns: Sequence[str]) -> list[Table]:
    """Every visible sheet with two columns or more."""
    import openpyxl
    from openpyxl.utils.escape import unescape

    def grid(sheet: Any, archive: zipfile.ZipFile) -> Iterator[Row]:
        machine_rows = rows_with_our_note(sheet, archive)
        sheet.reset_dimensions()  # some programs record a wrong size, which would cut the sheet short
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            if number > MAX_SHEET_ROWS:
                raise UserError(f"{path} has more than {MAX_SHEET_ROWS:,} rows in a sheet, which is Excel's limit.")
            cells = list(map(unescape, as_cells(values)))  # Excel writes a carriage return as _x000D_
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
        for cell, comment in CommentSheet.from_tree(fromstring(archive.read(relation.target))).comments:
            if MACHINE_NOTE in comment.text:
                rows.add(coordinate_to_tuple(cell)[0])
    return rows


@contextmanager
def xlsx_errors(name: object) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise UserError(f"{name} isn't a readable .xlsx workbook: {first_line(error)}. Save it again.") from None


def parquet_records(path: Path) -> Iterator[dict[str, Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            sizes = [file.metadata.row_group(index).total_byte_size for index in range(file.num_row_groups)]
            packed, size = path.stat().st_size, 0
            check_expansion(path, max(sum(sizes), file.metadata.num_rows), packed)
            # Parquet stores a repeated value once, so each row of a batch could be as large as its whole group.
            for batch in file.iter_batches(batch_size=max(1, min(4096, MAX_BYTES // max([1, *sizes])))):
                check_expansion(path, size := size + batch.nbytes, packed)
                yield from batch.to_pylist()
    except pyarrow.ArrowException as error:
        raise UserError(f"{path} isn't a readable Parquet file: {first_line(error)}.") from None
