"""Records with named fields, from any format that has them. Texts and instructions are both read through here."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from minitf_hub.errors import UserError
from minitf_hub.files.delimited import read_titled
from minitf_hub.files.drops import Drops
from minitf_hub.files.formats import JSON, json_records, parquet_records, read_file, unpacked_name
from minitf_hub.files.sources import HubSplit, Source
from minitf_hub.files.spool import Spool
from minitf_hub.files.table import Table
from minitf_hub.files.text import Decoder, lines_of, read_blocks

RECORD_SUFFIXES = (*JSON, ".parquet", ".csv", ".tsv", ".xlsx")


class Record(NamedTuple):
    fields: dict[str, Any]  # by title in lower case
    file: str  # with the word for what `line` counts, as in "data.jsonl, line"
    line: int

    def get(self, column: str) -> Any:
        """By title, or by number from 1."""
        if self.has(column) and column.casefold() not in self.fields:
            return list(self.fields.values())[int(column) - 1]
        return self.fields.get(column.casefold())

    def first(self, columns: Sequence[str]) -> Any:
        return next((value for column in columns if (value := self.get(column)) is not None), None)

    def has(self, column: str) -> bool:
        return column.casefold() in self.fields or (column.isdigit() and 0 < int(column) <= len(self.fields))

    def refusal(self, reason: str) -> UserError:
        return UserError(f"{self.file} {self.line}: {reason}")

    def titles(self) -> str:
        return ", ".join(repr(title[:40]) for title in list(self.fields)[:12])


def plain(text: str) -> str:
    """A field's text without Windows line ends, or the half characters that JSON can spell."""
    return text.replace("\r\n", "\n").encode(errors="ignore").decode()


def read_records(source: Source, titles: Sequence[str], encoding: str | None) -> Iterator[Record]:
    """`titles` are those that mark a row of a sheet as its header."""
    for file, numbered in groups(source, titles, encoding):
        for line, record in numbered:
            if isinstance(record, str):
                record = {"text": record}
            if not isinstance(record, Mapping):
                raise UserError(f'{file} {line}: expected a record such as {{"{titles[0]}": "..."}}.')
            yield Record({str(title).strip().casefold(): value for title, value in record.items()}, file, line)


def groups(source: Source, titles: Sequence[str], encoding: str | None) -> list[tuple[str, Iterator[tuple[int, Any]]]]:
    if isinstance(source, HubSplit):
        return [(f"{source.name}, row", enumerate(source.records(), 1))]
    if isinstance(source, Table):
        return [(source.place, table_records(source))]
    suffix = unpacked_name(source).suffix.lower()
    if suffix == ".parquet":
        return [(f"{source}, row", enumerate(parquet_records(source), 1))]
    lines = lines_of(Decoder(source, encoding)(read_blocks(source)), source)  # nothing is read until they are used
    if suffix in JSON:
        records, unit = json_records(str(source), lines, Drops())
        return [(f"{source}, {unit}", records)]
    if suffix in (".csv", ".tsv"):
        table = read_titled(str(source), Spool(lines), suffix, titles)
        return groups(table, titles, encoding)
    return [group for table in read_file(source, titles, encoding) for group in groups(table, titles, encoding)]


def table_records(table: Table) -> Iterator[tuple[int, dict[str, str]]]:
    named = [*table.header, *[""] * table.width][: table.width]
    header = [title or f"column {number}" for number, title in enumerate(named, 1)]
    for line, cells in table.rows:
        yield line, dict(zip(header, [*cells, *[""] * table.width], strict=False))
