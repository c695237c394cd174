"""What the loop asks of a task's examples."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from minitf_train.recipes.schema import ResolvedBatch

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


def model_inputs(dataset: Dataset, rows: np.ndarray, device: torch.device) -> Inputs:
    return {name: tensor.to(device) for name, tensor in dataset.collate(rows).items()}
