"""The account of the rows that were read and not used."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T", bound=Any)  # anything with a `file` and a `line`


class Reason(NamedTuple):
    text: str
    harmless: bool = False  # it says nothing against the data
    too_long: bool = False


BLANK = Reason("blank row", harmless=True)
HELD_OUT = Reason("shares a sentence with a held-out set", harmless=True)
DUPLICATE = Reason("duplicate")


@dataclass
class Drops:
    """How many rows were dropped for each reason, and where the first one was."""

    counts: Counter[Reason] = field(default_factory=Counter)
    examples: dict[Reason, str] = field(default_factory=dict)

    def add(self, reason: Reason, file: str, line: int) -> None:
        self.counts[reason] += 1
        if reason not in self.examples:
            self.examples[reason] = f"{file} {line}"

    def sift(self, rows: Iterable[T], fault: Callable[[T], Reason | None]) -> list[T]:
        """Keep the rows for which `fault` gives no reason."""
        kept = []
        for row in rows:
            if reason := fault(row):
                self.add(reason, row.file, row.line)
            else:
                kept.append(row)
        return kept

    def as_json(self) -> dict[str, dict[str, int | str]]:
        return {r.text: {"count": count, "example": self.examples[r]} for r, count in self.counts.items()}

    def __str__(self) -> str:
        return "".join(
            f"\n  dropped {count:,}: {reason.text} (first at {self.examples[reason]})"
            for reason, count in self.counts.most_common()
        )
