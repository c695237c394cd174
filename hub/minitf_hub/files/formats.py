"""A reader for each file format. Each gives tables, and leaves the choice of columns to columns.py."""

import json
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

from minitf_hub.errors import UserError, first_line
from minitf_hub.files.delimited import read_delimited
from minitf_hub.files.drops import BLANK
from minitf_hub.files.localization import read_po, read_tbx, read_tmx, read_xliff
from minitf_hub.files.table import Row, Table, from_grid, from_records
from minitf_hub.files.text import MAX_BYTES, check_rows, check_size, decode, read_bytes, split_lines

# These declare their own encoding.
LOCALIZATION = {".tmx": read_tmx, ".tbx": read_tbx, ".po": read_po}
LOCALIZATION |= dict.fromkeys((".xlf", ".xliff", ".sdlxliff", ".mqxliff"), read_xliff)
JSON = (".json", ".jsonl", ".ndjson")
TEXT_SUFFIXES = (".txt", ".md", ".markdown", ".rst")
SUFFIXES = (".tsv", ".csv", ".txt", ".xlsx", ".parquet", *JSON, *LOCALIZATION)
OTHER_FORMATS = (".xls", ".ods", ".doc", ".docx", ".pdf", ".zip", ".tar", ".tgz", ".bz2", ".xz", ".7z", ".rar", ".mo")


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
    if suffix in LOCALIZATION:
        return [LOCALIZATION[suffix](str(path), read_bytes(path))]
    text, encoding = decode(read_bytes(path), path, encoding)
    table = json_table(str(path), text, columns) if suffix in JSON else read_delimited(str(path), text, suffix, columns)
    table.encoding = encoding
    return [table]


def json_table(name: str, text: str, columns: Sequence[str]) -> Table:
    records, unit, blank = json_records(name, text)
    head = list(islice(records, 1))
    records = chain(head, records)
    if head and isinstance(head[0][1], list):
        grid = ((number, as_cells(row) if isinstance(row, list) else [str(row)]) for number, row in records)
        table = from_grid(name, grid, columns, unit, fix=None)
    else:
        table = from_records(name, records, unit)
    table.skipped += [(number, BLANK) for number in blank]
    return table


def json_records(name: str, text: str) -> tuple[Iterator[tuple[int, Any]], str, list[int]]:
    """The numbered records, what those numbers count, and the blank lines between records.

    One record a line, or one document: a list of records, an object around such a list, or an object of columns.
    """

    def parse(document: str, first_line: int) -> Any:
        try:
            return json.loads(document, parse_int=str, parse_float=str, strict=False)  # 1.50 stays 1.50
        except json.JSONDecodeError as error:
            raise UserError(f"{name}, line {first_line + error.lineno - 1}: not valid JSON ({error.msg}).") from None
        except RecursionError:
            raise UserError(f"{name}, line {first_line}: the JSON is nested too deeply to be sentences.") from None

    lines = split_lines(text)
    filled = [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]
    if len(filled) != 1 and all(line[0] + line[-1] in ("{}", "[]") for _, line in filled[:1]):
        blank = [number for number, line in enumerate(lines, 1) if not line.strip()]
        return ((number, parse(line, number)) for number, line in filled), "line", blank
    return enumerate(list_records(parse(text, 1)), 1), "record", []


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
    return isinstance(document.get("text"), str) or any(is_turn(first) for first in firsts) or "history" in document


def is_turn(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or value.keys() >= {"from", "value"})


def as_cells(values: Sequence[Any]) -> list[str]:
    return ["" if value is None else str(value) for value in values]


def read_xlsx(path: Path, columns: Sequence[str]) -> list[Table]:
    """Every visible sheet with two columns or more."""
    import openpyxl
    from openpyxl.utils.escape import unescape

    def grid(sheet: Any) -> Iterator[Row]:
        sheet.reset_dimensions()  # some programs record a wrong size, which would cut the sheet short
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            check_rows(path, number)
            yield number, list(map(unescape, as_cells(values)))  # Excel writes a carriage return as _x000D_

    with xlsx_errors(path):
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()), path.stat().st_size)
        with path.open("rb") as stream:
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            tables = [from_grid(f"{path} [{sheet.title}]", grid(sheet), columns, "row", fix=None) for sheet in sheets]
    return [table for table in tables if table.width > 1] or tables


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
            check_size(path, sum(sizes), path.stat().st_size)
            check_rows(path, file.metadata.num_rows)
            # Parquet stores a repeated value once, so each row of a batch could be as large as its whole group.
            for batch in file.iter_batches(batch_size=min(4096, MAX_BYTES // max([1, *sizes]))):
                yield from batch.to_pylist()
    except pyarrow.ArrowException as error:
        raise UserError(f"{path} isn't a readable Parquet file: {first_line(error)}.") from None
