"""Sentence pairs, and the account of the rows that didn't become one."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

BLANK = "blank row"
HELD_OUT = "shares a sentence with a held-out set"
UNPRINTABLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\ufeff\ud800-\udfff]")


class Pair(NamedTuple):
    source: str
    target: str
    file: str  # with the word for what `line` counts, as in "pairs.csv, line"
    line: int


def tidy(text: str) -> str:
    """One line, single spaces, composed accents, and no control characters or colour codes."""
    return " ".join(unicodedata.normalize("NFC", UNPRINTABLE.sub("", text)).split())


@dataclass
class Drops:
    """How many rows were dropped for each reason, and where the first one was."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)

    def add(self, reason: str, file: str, line: int) -> None:
        self.counts[reason] += 1
        if reason not in self.examples:
            self.examples[reason] = f"{file} {line}"

    def sift(self, pairs: Iterable[Pair], fault: Callable[[Pair], str | None]) -> list[Pair]:
        """Keep the pairs for which `fault` gives no reason."""
        kept = []
        for pair in pairs:
            if reason := fault(pair):
                self.add(reason, pair.file, pair.line)
            else:
                kept.append(pair)
        return kept

    def as_json(self) -> dict[str, dict[str, int | str]]:
        return {reason: {"count": count, "example": self.examples[reason]} for reason, count in self.counts.items()}

    def __str__(self) -> str:
        return "".join(
            f"\n  dropped {count:,}: {reason} (first at {self.examples[reason]})"
            for reason, count in self.counts.most_common()
        )


class Origin(NamedTuple):
    """What was understood of one source."""

    name: str
    encoding: str | None
    columns: tuple[str, str]
    rows: int
    dataset: str | None  # a public data set's id, for the model card


@dataclass
class Corpus:
    pairs: list[Pair]
    languages: tuple[str, str]
    origins: list[Origin]
    drops: Drops

    def __str__(self) -> str:
        read = "\n".join(
            f"{origin.name}: {origin.rows:,} rows{f' in {origin.encoding}' if origin.encoding else ''}; "
            f"{self.languages[0]} from {origin.columns[0]}, {self.languages[1]} from {origin.columns[1]}"
            for origin in self.origins
        )
        return f"{read}{self.drops}"
