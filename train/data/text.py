"""Running text for a language model, read as a stream of documents so that it never has to fit in memory."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from minitf_hub.errors import UserError
from minitf_train.data.files import stream_lines
from minitf_train.data.formats import OTHER_FORMATS, unpacked_name
from minitf_train.data.records import RECORD_SUFFIXES, Source, datasets_of, open_sources, plain, read_records
from minitf_train.data.table import Table

TEXT_SUFFIXES = (".txt", ".md", ".markdown", ".rst")
TEXT_TITLES = ("text", "content")

# A long text is cut into documents, so that even a corpus of one file teaches the token that ends them.
DOCUMENT = 4000  # characters, after which the next paragraph begins a new one


class Text:
    """Goes through the sources once to measure them, and again for each call of `documents`.

    A document that is also in one of the `held_out` texts is left out.
    """

    def __init__(
        self,
        names: Sequence[str],
        columns: Sequence[str],
        encoding: str | None,
        purpose: str,
        held_out: Sequence["Text"] = (),
    ) -> None:
        if len(columns) > 1:
            raise UserError("--columns takes one for a language model: the column that holds the text.")
        self.columns, self.encoding = columns, encoding
        self.excluded = {hash(document) for text in held_out for document in text.documents()}
        self.sources = open_sources(names, (*TEXT_SUFFIXES, *RECORD_SUFFIXES), purpose)
        self.datasets = datasets_of(self.sources)

        hasher, self.alphabet, self.characters, self.bytes = hashlib.sha256(), set[str](), 0, 0
        for document in self.documents():
            hasher.update(encoded := document.encode() + b"\0")
            self.alphabet.update(document)
            self.characters, self.bytes = self.characters + len(document), self.bytes + len(encoded) - 1
        self.digest = hasher.hexdigest()
        if not self.characters:
            raise UserError(f"{', '.join(names)}: no text in it{' but what is held out' * bool(held_out)}.")

    def documents(self, start: int = 0, stop: int | None = None) -> Iterator[str]:
        """The text from one character to another, counted over all the sources."""
        at = 0
        for source in self.sources:
            for document in filter(str.strip, self.read(source)):
                if stop is not None and at >= stop:
                    return
                if hash(document) in self.excluded:
                    continue
                if part := document[max(0, start - at) : None if stop is None else stop - at]:
                    yield part
                at += len(document)

    def read(self, source: Source) -> Iterator[str]:
        if isinstance(source, Table) and not self.columns:  # Tatoeba, where a sentence recurs with each translation
            yield from dict.fromkeys(english for _, (_, english) in source.rows)
        elif isinstance(source, Path) and unpacked_name(source).suffix.lower() not in RECORD_SUFFIXES + OTHER_FORMATS:
            yield from cut(stream_lines(source, self.encoding, DOCUMENT))
        else:
            yield from self.from_records(source)

    def from_records(self, source: Source) -> Iterator[str]:
        titles = self.columns or TEXT_TITLES
        for record in read_records(source, titles, self.encoding):
            text = record.first(titles)
            if text is None and any(map(record.has, titles)):
                continue  # an empty cell
            if not isinstance(text, str):
                raise record.refusal(
                    f"no text under {titles[0]!r}. It has {record.titles()}. Name the text's column with --columns."
                )
            lines = plain(text).splitlines(keepends=True)
            yield from cut(line[at : at + DOCUMENT] for line in lines for at in range(0, len(line), DOCUMENT))


def cut(lines: Iterable[str]) -> Iterator[str]:
    """Join lines into documents that end with a paragraph or, where there are none, with a line."""
    document = ""
    for line in lines:
        ended = len(document) >= DOCUMENT and document.endswith("\n\n") and line.strip()
        if ended or len(document) >= 2 * DOCUMENT:
            yield document
            document = ""
        document += line
    yield document
