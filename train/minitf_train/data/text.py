"""Running text for a language model: a stream of documents, and then one row of tokens on disk, read in windows.

It never has to fit in memory.
"""

import hashlib
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedTokenizerFast

from minitf_hub.errors import UserError
from minitf_hub.files.formats import OTHER_FORMATS, TEXT_SUFFIXES, unpacked_name
from minitf_hub.files.records import RECORD_SUFFIXES, plain, read_records
from minitf_hub.files.sources import Source, datasets_of, open_sources
from minitf_hub.files.spool import Spool, chunks
from minitf_hub.files.table import Table
from minitf_hub.files.text import stream_lines
from minitf_hub.generating.prompts import encode_texts
from minitf_train.data.batches import TOKEN
from minitf_train.data.overlap import Overlap
from minitf_train.data.scripts import converter_to
from minitf_train.recipes.schema import ResolvedBatch
from modeling_minitf.loss import IGNORE

TEXT_TITLES = ("text", "content")

# A long text is cut into documents, so that even a corpus of one file teaches the token that ends them.
DOCUMENT = 4000  # characters, after which the next paragraph begins a new one
CHUNK = 256  # documents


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

        hasher, self.starts, self.bytes = hashlib.sha256(), array("q", [0]), 0

        def measure(document: str) -> str:
            hasher.update(encoded := document.encode() + b"\0")
            self.starts.append(self.starts[-1] + len(document))
            self.bytes += len(encoded) - 1
            return document

        found = filter(str.strip, chain.from_iterable(map(self.read, self.sources)))
        self.spool = Spool(map(measure, chain.from_iterable(map(self.overlap.remove, found))))
        self.digest, self.characters = hasher.hexdigest(), self.starts[-1]
        if not self.characters:
            raise UserError(f"{', '.join(names)}: no text in it{' but what is held out' * bool(held_out)}.")

    def documents(self, start: int = 0, stop: int | None = None) -> Iterator[str]:
        """The text from one character to another, counted over all the sources."""
        first, stop = bisect_right(self.starts, start) - 1, self.characters if stop is None else stop
        for number, document in zip(
            range(first, bisect_left(self.starts, stop)), self.spool.iterate_from(first), strict=False
        ):
            yield document[max(0, start - self.starts[number]) : stop - self.starts[number]]

    def read(self, source: Source) -> Iterator[str]:
        if isinstance(source, Path) and unpacked_name(source).suffix.lower() not in RECORD_SUFFIXES + OTHER_FORMATS:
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


def write_tokens(documents: Iterable[str], tokenizer: PreTrainedTokenizerFast, path: Path) -> int:
    """<eos> stands around each document, so that every token has one to be predicted from. Returns the text's bytes."""
    partial, eos, size = path.with_suffix(".partial"), tokenizer.eos_token_id, 0
    with partial.open("wb") as file:
        file.write(np.array([eos], TOKEN).tobytes())
        for chunk in chunks(documents, CHUNK):
            ids = chain.from_iterable([*document, eos] for document in encode_texts(tokenizer, chunk))
            file.write(np.fromiter(ids, TOKEN).tobytes())
            size += sum(len(document.encode()) for document in chunk)
    partial.replace(path)
    return size


@dataclass(frozen=True)
class PackedDataset:
    """A row is the place where a window starts. Only the windows of one batch are ever in memory."""

    path: Path
    context: int
    shifting: bool = False  # in training, each epoch cuts the windows at other places

    def size(self) -> int:
        """How many tokens there are to predict."""
        return self.path.stat().st_size // TOKEN.itemsize - 1

    def __len__(self) -> int:
        return -(-self.size() // self.context)

    def mean_length(self) -> float:
        return min(self.context, self.size())

    def sample(self, count: int) -> "PackedDataset":
        return self

    def batches(self, batch: ResolvedBatch, rng: np.random.Generator) -> list[np.ndarray]:
        starts = np.arange(len(self)) * self.context
        if self.shifting:
            starts = (starts - rng.integers(self.context)).clip(0, max(0, self.size() - self.context))
        rows = max(1, batch.tokens // self.context)
        return np.split(rng.permutation(starts), range(rows, len(starts), rows))

    def tokens(self, rows: np.ndarray) -> int:
        return len(rows) * self.context

    def labels(self, rows: np.ndarray) -> int:
        return int(np.minimum(self.context, self.size() - rows).sum())

    def collate(self, rows: np.ndarray) -> dict[str, Tensor]:
        mapped = np.memmap(self.path, TOKEN, mode="r")
        places = rows[:, None] + np.arange(int(self.mean_length()) + 1)  # [batch, time + 1]
        windows = torch.from_numpy(mapped.take(places, mode="clip").astype(np.int64))
        beyond = torch.from_numpy(places[:, 1:] >= len(mapped))  # only the last window of held-out text is short
        return {"input_ids": windows[:, :-1], "shift_labels": windows[:, 1:].masked_fill(beyond, IGNORE)}
