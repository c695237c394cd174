"""Which format a file has, and what can be done with it. A format that we can't write is never run through as lines."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from minitf_hub.errors import UserError
from minitf_hub.formats.delimited import read_delimited_records, read_delimited_table, translate_delimited
from minitf_hub.formats.document import Document
from minitf_hub.formats.html_page import translate_html
from minitf_hub.formats.json_lines import JSON, read_json_records, read_json_table
from minitf_hub.formats.markdown import translate_markdown
from minitf_hub.formats.parquet import read_parquet, read_parquet_records
from minitf_hub.formats.po import read_po, translate_po
from minitf_hub.formats.subtitles import translate_subtitles
from minitf_hub.formats.table import Records, Table, table_records
from minitf_hub.formats.tbx import read_tbx
from minitf_hub.formats.text_files import suffix_of
from minitf_hub.formats.tmx import read_tmx
from minitf_hub.formats.xliff import read_xliff, translate_xliff
from minitf_hub.formats.xlsx import read_xlsx, translate_xlsx

XLIFF = (".xlf", ".xliff", ".sdlxliff", ".mqxliff")
# The files of a folder that are read for pairs, and for records.
SUFFIXES = (".tsv", ".csv", ".txt", ".xlsx", ".parquet", *JSON, ".tmx", ".tbx", ".po", *XLIFF)
RECORD_SUFFIXES = (*JSON, ".parquet", ".csv", ".tsv", ".xlsx")
OTHER_FORMATS = (".xls", ".ods", ".doc", ".docx", ".pdf", ".zip", ".tar", ".tgz", ".bz2", ".xz", ".7z", ".rar", ".mo")


STRUCTURED = (
    *OTHER_FORMATS,
    *(".xhtml", ".xml", ".json", ".jsonl", ".ndjson", ".yaml", ".yml", ".toml", ".ini", ".parquet"),
    *(".tmx", ".tbx", ".ts", ".resx", ".properties", ".strings", ".arb", ".ass", ".ssa", ".ttml", ".tex", ".rst"),
    *(".rtf", ".odt", ".odp", ".ppt", ".pptx", ".xlsm", ".epub", ".ipynb"),
)
# How such formats begin, for a pipe or a file of another name.
SIGNATURE = re.compile(
    r"""\s*(?:<\?xml|<!doctype|<html|<xliff|<tmx|WEBVTT|\{\\rtf|\[?\s*\{\s*"[^"\n]*"\s*:"""
    r"""|\d+\s*\n[\d:,]+ --> |(?:\#.*\n\s*)*msgid ")""",
    re.IGNORECASE,
)
KNOWN = (
    "MiniTF translates plain text, and through --input also PO, XLIFF, SRT, WebVTT, Markdown, HTML, CSV, "
    "TSV and xlsx files."
)


def refuse_structure(text: str, name: object) -> None:
    if SIGNATURE.match(text[:4000]):
        raise UserError(f"{name} isn't plain text, and translating it line by line would break it. {KNOWN}")


ReadTables = Callable[[Path, Sequence[str], str | None], list[Table]]  # given the named columns, and the encoding
ReadRecords = Callable[[Path, Sequence[str], str | None], list[Records]]
Translate = Callable[[Document], bytes]


class Format(NamedTuple):
    suffixes: tuple[str, ...]
    read: ReadTables = read_delimited_table
    read_records: ReadRecords | None = None  # where a record is more than a row of a table
    translate: Translate | None = None


def self_describing(read: Callable[[Path], Table]) -> ReadTables:
    """For a format that declares its own columns and encoding."""
    return lambda path, columns, encoding: [read(path)]


PLAIN = Format((".txt",))
XLSX = Format((".xlsx",), read_xlsx, translate=translate_xlsx)
FORMATS = (
    PLAIN,
    XLSX,
    Format((".tsv",), read_delimited_table, read_delimited_records, translate_delimited),
    Format((".csv",), read_delimited_table, read_delimited_records, translate_delimited),
    Format(JSON, read_json_table, read_json_records),
    Format((".parquet",), self_describing(read_parquet), read_parquet_records),
    Format((".tmx",), self_describing(read_tmx)),
    Format((".tbx",), self_describing(read_tbx)),
    Format((".po", ".pot"), self_describing(read_po), translate=translate_po),
    Format(XLIFF, self_describing(read_xliff), translate=translate_xliff),
    Format((".srt",), translate=translate_subtitles),
    Format((".vtt",), translate=translate_subtitles),
    Format((".md", ".markdown"), translate=translate_markdown),
    Format((".html", ".htm"), translate=translate_html),
)


def format_of(path: Path | None) -> Format:
    suffix = suffix_of(path) if path else ""
    return next((each for each in FORMATS if suffix in each.suffixes), PLAIN)


def tables_in(path: Path, columns: Sequence[str], encoding: str | None) -> list[Table]:
    if (suffix := suffix_of(path)) in OTHER_FORMATS:
        raise UserError(f"{path}: {suffix} files can't be read. Unpack it, or save it as one of {' '.join(SUFFIXES)}.")
    return format_of(path).read(path, columns, encoding)


def records_in(path: Path, titles: Sequence[str], encoding: str | None) -> list[Records]:
    if read := format_of(path).read_records:
        return read(path, titles, encoding)
    return [table_records(table) for table in tables_in(path, titles, encoding)]


def translator_for(source: Path | None, output: Path | None) -> Translate | None:
    """None for plain lines. The output has the input's format, but lines may be written as JSON."""
    for path, allowed in ((source, ()), (output, JSON)):
        if path and suffix_of(path) in STRUCTURED and suffix_of(path) not in allowed:
            raise UserError(f"{path}: {suffix_of(path)} files can't be translated without breaking them. {KNOWN}")
    given = format_of(source)
    written = format_of(output) if format_of(output).translate else PLAIN
    if (output or given is XLSX) and written is not given:
        raise UserError(f"The output has the input's format. Give --output a name that ends in {given.suffixes[0]}.")
    return given.translate
