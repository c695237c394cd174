"""The little of a run's data that the doctor needs. It is kept with the checkpoint, so the data itself may move."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from minitf_train.data.batches import Examples
from minitf_train.recipe import Batch
from minitf_train.storage import write_atomically

T = TypeVar("T")

ROWS, QUESTIONS = 500, 16
RARE = 5  # times in the training data
COUNTED_TOKENS = 5_000_000  # a larger corpus has no trouble with rare tokens


@dataclass(frozen=True)
class Specimen:
    rows: Sequence[Sequence[str]]  # from training: the input, the text that the model should write, and their place
    unseen_rows: Sequence[Sequence[str]]  # the same from a translator's validation pairs
    questions: Sequence[Any]  # inputs from validation, as the task's `answer` takes them
    examples: int  # in an epoch
    rare_share: float | None  # of the validation tokens
    data: dict[str, Any]  # the counts, as in results.json

    def save(self, path: Path) -> None:
        write_atomically(path, json.dumps(asdict(self)).encode())


def read_specimen(path: Path) -> Specimen | None:
    return Specimen(**json.loads(path.read_bytes())) if path.exists() else None


def spread(items: Sequence[T], count: int) -> list[T]:
    """At most `count` of them, at random but the same each time."""
    return [items[index] for index in np.random.default_rng(0).permutation(len(items))[:count]]


def rare_share(train: Examples, valid: Examples, corpus_tokens: int) -> float | None:
    """How much of the validation data is tokens that training hardly shows. For a translator, on the worse side."""
    if corpus_tokens > COUNTED_TOKENS:
        return None

    def sides(examples: Examples) -> list[np.ndarray]:
        batches = map(examples.collate, examples.batches(Batch(tokens=16384), np.random.default_rng(0)))
        ids = [(inputs["input_ids"][inputs["input_ids"] > 0], labels[labels > 0]) for inputs, labels in batches]
        return [np.concatenate(side) for side in zip(*ids, strict=True)]

    return max(
        float((np.bincount(seen, minlength=asked.max() + 1)[asked] < RARE).mean())
        for seen, asked in zip(sides(train), sides(valid), strict=True)
    )
