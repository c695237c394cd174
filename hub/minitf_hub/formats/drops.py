"""The account of the rows that were read and not used."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from minitf_hub.formats.arrow_rows import subset

T = TypeVar("T", bound=Any)  # anything with a `file` and a `line`


class Reason(NamedTuple):
    text: str
    harmless: bool = False  # it says nothing against the data
    too_long: bool = False


BLANK = Reason("blank row", harmless=True)
HELD_OUT = Reason("shares a sentence with a held-out set", harmless=True)
DUPLICATE = Reason("duplicate")
UNKNOWN_CHARACTER = Reason("has a character that the model's vocabulary lacks")


@dataclass
class Drops:
    """How many rows were dropped for each reason, and where the first one was."""

    counts: Counter[Reason] = field(default_factory=Counter)
    examples: dict[Reason, str] = field(default_factory=dict)

    def add(self, reason: Reason, file: str, line: int, count: int = 1) -> None:
        self.counts[reason] += count
        if reason not in self.examples:
            self.examples[reason] = f"{file} {line}"

    def include(self, other: "Drops") -> None:
        self.counts, self.examples = self.counts + other.counts, other.examples | self.examples

    def filter(self, rows: Sequence[T], fault: Callable[[T], Reason | None]) -> Sequence[T]:
        """Keep the rows for which `fault` gives no reason."""
        keep = bytearray([True]) * len(rows)
        for at, row in enumerate(rows):
            if reason := fault(row):
                self.add(reason, row.file, row.line)
                keep[at] = False
        return subset(rows, keep)

    def keep(self, rows: Sequence[T], keep: Any, otherwise: Reason) -> Sequence[T]:
        """`keep` is an array with a truth value for each row."""
        if not keep.all():
            first = rows[int(keep.argmin())]
            self.add(otherwise, first.file, first.line, int((~keep).sum()))
        return subset(rows, keep)

    def as_json(self) -> dict[str, dict[str, int | str]]:
        return {r.text: {"count": count, "example": self.examples[r]} for r, count in self.counts.items()}

    def __str__(self) -> str:
        return "".join(
            f"\n  dropped {count:,}: {reason.text} (first at {self.examples[reason]})"
            for reason, count in self.counts.most_common()
        )
