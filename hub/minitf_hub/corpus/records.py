"""Records with named fields, from any format that has them. Texts and instructions are both read through here."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from minitf_hub.corpus.sources import HubSplit, Source
from minitf_hub.errors import UserError
from minitf_hub.formats.registry import records_in
from minitf_hub.formats.table import Records, Table, as_cell, table_records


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
    return as_cell(text).replace("\r\n", "\n")


def read_records(source: Source, titles: Sequence[str], encoding: str | None) -> Iterator[Record]:
    """`titles` are those that mark a row of a sheet as its header."""
    for file, numbered in groups(source, titles, encoding):
        for line, record in numbered:
            if isinstance(record, str):
                record = {"text": record}
            if not isinstance(record, Mapping):
                raise UserError(f'{file} {line}: expected a record such as {{"{titles[0]}": "..."}}.')
            yield Record({str(title).strip().casefold(): value for title, value in record.items()}, file, line)


def groups(source: Source, titles: Sequence[str], encoding: str | None) -> list[Records]:
    if isinstance(source, HubSplit):
        return [(f"{source.name}, row", enumerate(source.records(), 1))]
    if isinstance(source, Table):
        return [table_records(source)]
    return records_in(source, titles, encoding)
