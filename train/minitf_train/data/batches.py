"""What the loop asks of a task's examples, and their grouping into batches by length."""

from typing import Protocol

import numpy as np
from torch import Tensor

from minitf_train.recipes.schema import ResolvedBatch


class Dataset(Protocol):
    """A batch is an array of rows, which only the dataset itself can read."""

    def __len__(self) -> int: ...

    @property
    def context(self) -> int:
        """The positions that a model needs for these examples."""

    def size(self) -> int:
        """In tokens, without padding."""

    def mean_length(self) -> float:
        """Of the sequences that attention works on, in tokens."""

    def batches(self, batch: ResolvedBatch, rng: np.random.Generator) -> list[np.ndarray]:
        """One epoch, in a random order."""

    def tokens(self, rows: np.ndarray) -> int:
        """The size of a batch, padding included."""

    def labels(self, rows: np.ndarray) -> int:
        """How many tokens the loss covers."""

    def collate(self, rows: np.ndarray) -> dict[str, Tensor]:
        """The model's inputs and, last, the tokens that it should predict."""


def fixed_batches(dataset: Dataset, tokens: int = 2048) -> list[np.ndarray]:
    """The same each time, for scoring."""
    return dataset.batches(ResolvedBatch(tokens=tokens), np.random.default_rng(0))


def batches_by_length(lengths: np.ndarray, order: np.ndarray, size: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Examples of like length go together, so that little is padding. `lengths` is [rows, 2]: source and target."""
    # Within each target length the source length runs up and down by turns, which keeps it alike where a batch spans
    # two target lengths.
    source, target = lengths[order].T
    order = order[np.lexsort((np.where(target % 2, -source, source), target))]
    starts, longest_source = [0], 0
    for index, (source_length, target_length) in enumerate(lengths[order].tolist()):
        longest_source = max(longest_source, source_length)
        if index > starts[-1] and (index + 1 - starts[-1]) * (longest_source + target_length) > size:
            starts.append(index)
            longest_source = source_length
    batches = np.split(order, starts[1:])
    return [batches[index] for index in rng.permutation(len(batches))]
