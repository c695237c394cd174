"""What the loop asks of a task's examples, and their grouping into batches by length."""

import math
from itertools import chain
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from minitf_train.recipes.schema import ResolvedBatch
from modeling_minitf.loss import IGNORE

TOKEN = np.dtype("<i4")  # in a file

Inputs = dict[str, Tensor]  # the arguments of a model's `forward`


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

    def sample(self, count: int) -> "Dataset":
        """One whose epoch is quick to batch, with about `count` of the examples. Its rows are also this one's."""

    def batches(self, batch: ResolvedBatch, rng: np.random.Generator) -> list[np.ndarray]:
        """One epoch, in a random order."""

    def tokens(self, rows: np.ndarray) -> int:
        """The size of a batch, padding included."""

    def labels(self, rows: np.ndarray) -> int:
        """How many tokens the loss covers."""

    def collate(self, rows: np.ndarray) -> dict[str, Tensor]:
        """The model's inputs and, last, the tokens that it should predict."""


def fixed_batches(dataset: Dataset, most_tokens: int | None = None) -> list[np.ndarray]:
    """The same each time, for scoring: all of them, or a random part of about `most_tokens`."""
    batches = dataset.batches(ResolvedBatch(tokens=2048), np.random.default_rng(0))
    return batches[: max(1, len(batches) * most_tokens // dataset.size())] if most_tokens else batches


def model_inputs(dataset: Dataset, rows: np.ndarray, device: torch.device) -> dict[str, Tensor]:
    """A GPU plans its kernels for each new shape, which takes longer than many steps. So it gets few shapes."""
    batch = dataset.collate(rows)
    return {
        name: each.to(device)
        for name, each in (batch if device.type == "cpu" else with_round_shape(batch, dataset.context)).items()
    }


def with_round_shape(batch: dict[str, Tensor], context: int) -> dict[str, Tensor]:
    """The same loss from 8, 12, 16, 24, 32, ... rows and columns. The new rows repeat the first, with no labels."""

    def rounded(size: int, least: int) -> int:
        step = max(least, 2 ** (size.bit_length() - 2))
        return math.ceil(size / step) * step

    padded = {}
    for name, tensor in batch.items():
        (rows, time), is_labels = tensor.shape, name.endswith("labels")
        extra = (torch.full_like(tensor[:1], IGNORE) if is_labels else tensor[:1]).expand(rounded(rows, 1) - rows, -1)
        columns = min(context, rounded(time, 8)) - time
        padded[name] = torch.nn.functional.pad(torch.cat([tensor, extra]), (0, columns), value=IGNORE * is_labels)
    return padded


def batches_by_length(lengths: np.ndarray, order: np.ndarray, size: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Examples of like length go together, so that little is padding. `lengths` is [rows, 2]: source and target."""
    # Within each target length the source length runs up and down by turns, which keeps it alike where a batch spans
    # two target lengths.
    source, target = lengths[order].T
    order = order[np.lexsort((np.where(target % 2, -source, source), target))]
    starts, longest_source = [0], 0
    ordered = chain.from_iterable(lengths[order[at : at + 4096]].tolist() for at in range(0, len(order), 4096))
    for index, (source_length, target_length) in enumerate(ordered):
        longest_source = max(longest_source, source_length)
        if index > starts[-1] and (index + 1 - starts[-1]) * (longest_source + target_length) > size:
            starts.append(index)
            longest_source = source_length
    batches = np.split(order, starts[1:])
    return [batches[index] for index in rng.permutation(len(batches))]
