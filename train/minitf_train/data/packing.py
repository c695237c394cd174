"""Packing several examples into each row of a batch.

Examples differ in length, and padding each to the longest would waste most of a batch. Packed rows waste little, and
give every step the same shape, so the processor plans its kernels once. The positions start again at each example,
and from that the model makes the masks that keep the examples apart.

A batch is an array of examples' numbers: [rows, slots], with EMPTY in the slots that a row doesn't use. An array of
one dimension has one example in each row.
"""

from array import array
from dataclasses import dataclass
from itertools import chain

import numpy as np

EMPTY = -1
OPEN_ROWS = 32  # that an example is tried in. More fill the rows better, and take longer.
EXAMPLES_IN_A_ROW = 3.5  # attention's work grows with the square of a row's length, and short rows leave gaps
LONG_ROW = 256  # tokens of both sides, beyond which a row grows only to fit its examples
USUAL_SHARE = 0.99  # of the examples fit a usual row. The others get batches of longer rows.
MEASURED = 100_000  # examples


@dataclass(slots=True)
class OpenRow:
    number: int
    source_room: int
    target_room: int


class Packing:
    def __init__(self, lengths: np.ndarray) -> None:
        """`lengths` is [examples, 2]: of the source and the target. An example of one text has a source of 0."""
        self.lengths = lengths
        self.row_lengths = choose_row_lengths(lengths[:: len(lengths) // MEASURED + 1])

    def batches(self, order: np.ndarray, tokens: int, rng: np.random.Generator) -> list[np.ndarray]:
        """The examples in `order`, as batches of at most so many tokens, or of one row."""
        fits = np.all(self.lengths <= self.row_lengths, axis=1)[order]
        longest = np.maximum(self.lengths[order[~fits]].max(axis=0, initial=0), self.row_lengths)
        batches = []
        for examples, room in ((order[fits], self.row_lengths), (order[~fits], longest)):
            rows = self.pack(examples, room)
            rows = rows[rng.permutation(len(rows))]
            count = max(1, tokens // room.sum())
            batches += [rows[start : start + count] for start in range(0, len(rows), count)]
        return [batches[index] for index in rng.permutation(len(batches))]

    def pack(self, examples: np.ndarray, room: np.ndarray) -> np.ndarray:
        """First fit: each example goes into the oldest open row that has room on both sides."""
        open_rows: list[OpenRow] = []
        row_numbers = array("i")
        rows = 0
        chunks = np.array_split(examples, len(examples) // 4096 + 1)  # so that few are Python's numbers at once
        for source, target in chain.from_iterable(self.lengths[chunk].tolist() for chunk in chunks):
            for row in open_rows:
                if target <= row.target_room and source <= row.source_room:
                    break
            else:
                row = OpenRow(rows, *room.tolist())
                open_rows = [*open_rows[1 - OPEN_ROWS :], row]
                rows += 1
            row.source_room -= source
            row.target_room -= target
            row_numbers.append(row.number)
        return as_table(examples, np.asarray(row_numbers))

    def lengths_in(self, batch: np.ndarray) -> np.ndarray:
        """[rows, slots, 2], with 0 in the empty slots."""
        slots = batch.reshape(len(batch), -1)
        return np.where(slots[..., None] == EMPTY, 0, self.lengths[slots])

    def widths(self, batch: np.ndarray) -> np.ndarray:
        """The length of its source rows and of its target rows."""
        needed = self.lengths_in(batch).sum(axis=1).max(axis=0)
        return needed if batch.ndim == 1 else np.maximum(needed, self.row_lengths)

    def tokens(self, batch: np.ndarray) -> int:
        return len(batch) * int(self.widths(batch).sum())

    def places(self, batch: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
        """For each token of one side, [rows, time]: its example, and its position there. Padding is EMPTY, at 0."""
        lengths = self.lengths_in(batch)[..., side].ravel()
        used = lengths.reshape(len(batch), -1).sum(axis=1, keepdims=True)
        is_token = np.arange(self.widths(batch)[side]) < used
        examples = np.full(is_token.shape, EMPTY)
        examples[is_token] = batch.ravel().repeat(lengths)
        positions = np.zeros(is_token.shape, np.int64)
        positions[is_token] = places_in_groups(lengths)
        return examples, positions


def choose_row_lengths(lengths: np.ndarray) -> np.ndarray:
    """They stand to each other as the sides' mean lengths do, so that both sides of a row fill up together."""
    means = lengths.mean(axis=0)
    relative = (lengths / means.clip(min=1)).max(axis=1)
    scale = max(np.quantile(relative, USUAL_SHARE), min(EXAMPLES_IN_A_ROW, LONG_ROW / means.sum()))
    return 2 * np.ceil(scale * means / 2).astype(int)


def as_table(examples: np.ndarray, row_numbers: np.ndarray) -> np.ndarray:
    counts = np.bincount(row_numbers)
    table = np.full((len(counts), counts.max(initial=0)), EMPTY, np.int32)
    table[np.arange(table.shape[1]) < counts[:, None]] = examples[row_numbers.argsort(kind="stable")]
    return table


def places_in_groups(sizes: np.ndarray) -> np.ndarray:
    """Sizes of 3 and 2 give 0 1 2 0 1."""
    return np.arange(sizes.sum()) - (sizes.cumsum() - sizes).repeat(sizes)


def count_examples(batch: np.ndarray) -> int:
    return int((batch != EMPTY).sum())
