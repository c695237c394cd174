"""Running text for a language model, as a stream of documents. It never has to fit in memory."""

import hashlib
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from minitf_hub.corpus.records import plain, read_records
from minitf_hub.corpus.sources import Source, datasets_of, open_sources
from minitf_hub.errors import UserError
from minitf_hub.formats.arrow_rows import ArrowRows
from minitf_hub.formats.registry import OTHER_FORMATS, RECORD_SUFFIXES
from minitf_hub.formats.table import Table
from minitf_hub.formats.text_files import TEXT_SUFFIXES, TextFile, suffix_of
from minitf_train.data.scripts import converter_to
from minitf_train.tasks.language_model.overlap import Overlap

TEXT_TITLES = ("text", "content")

# A long text is cut into documents, so that even a corpus of one file teaches the token that ends them.
DOCUMENT = 4000  # characters, after which the next paragraph begins a new one


class Text:
    """Reads the sources once, and keeps their documents on disk.

    Any passage that is also in one of the `held_out` texts is left out.
    """

    def __init__(
        self,
        names: Sequence[str],
        columns: Sequence[str],
        encoding: str | None,
        purpose: str,
        held_out: Sequence["Text"] = (),
        one_script: bool = True,  # whether tatoeba:zh, which mixes two, is converted to simplified characters
    ) -> None:
        if len(columns) > 1:
            raise UserError("--columns takes one for a language model: the column that holds the text.")
        self.columns, self.encoding = columns, encoding
        self.overlap = Overlap(document for text in held_out for document in text.documents())
        names = ["tatoeba:en" if name == "tatoeba" and not columns else name for name in names]
        self.sources = open_sources(names, (*TEXT_SUFFIXES, *RECORD_SUFFIXES), purpose)
        if one_script:
            self.sources = [simplified(each) if is_tatoeba_zh(each) else each for each in self.sources]
        self.datasets = datasets_of(self.sources)

        hasher = hashlib.sha256()
        self.starts = array("q", [0])  # of each document, in characters
        self.bytes = 0

        def measure(document: str) -> str:
            hasher.update(encoded := document.encode() + b"\0")
            self.starts.append(self.starts[-1] + len(document))
            self.bytes += len(encoded) - 1
            return document

        found = filter(str.strip, chain.from_iterable(map(self.read, self.sources)))
        self.stored = ArrowRows(map(measure, chain.from_iterable(map(self.overlap.remove, found))))
        self.digest, self.characters = hasher.hexdigest(), self.starts[-1]
        if not self.characters:
            exception = " but what is held out" if held_out else ""
            raise UserError(f"{', '.join(names)}: no text in it{exception}.")

    def documents(self, start: int = 0, stop: int | None = None) -> Iterator[str]:
        """The text from one character to another, counted over all the sources."""
        stop = self.characters if stop is None else stop
        numbers = range(bisect_right(self.starts, start) - 1, bisect_left(self.starts, stop))
        for number, document in zip(numbers, self.stored.iterate_from(numbers.start), strict=False):
            yield document[max(0, start - self.starts[number]) : stop - self.starts[number]]

    def read(self, source: Source) -> Iterator[str]:
        if isinstance(source, Path) and suffix_of(source) not in RECORD_SUFFIXES + OTHER_FORMATS:
            yield from cut(TextFile(source, self.encoding).running_text(DOCUMENT))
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


def is_tatoeba_zh(source: Source) -> bool:
    return isinstance(source, Table) and source.name == "tatoeba:zh"


def simplified(sentences: Any) -> Table:
    convert = converter_to("zh")
    different = dict.fromkeys(convert(cells[0]) for _, cells in sentences.rows)
    return replace(sentences, grid=enumerate(([sentence] for sentence in different), 1))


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
