"""What the trainer asks of a task. A task reads, encodes and scores, and never calls the trainer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from transformers import GenerationConfig, PreTrainedModel, PreTrainedTokenizerFast

from minitf_hub.corpus.pairs import tidy
from minitf_hub.formats.arrow_rows import take
from minitf_hub.formats.drops import Drops
from minitf_hub.store.kinds import Kind
from minitf_hub.store.saved_model import SavedModel
from minitf_train.data.batches import Dataset
from minitf_train.data.split import Splits
from minitf_train.recipes.schema import Recipe
from minitf_train.speedups.composed_embeddings import TokenParts
from modeling_minitf.configuration_minitf import MiniTFBaseConfig

T = TypeVar("T")  # a split as text
H = TypeVar("H")  # a held-out split, as the task scores it

Scores = dict[str, Any]

ROWS = 500  # in an excerpt
QUESTIONS = 16
SLACK = 32  # tokens that a sample may take beyond twice its reference


class Excerpt(NamedTuple):
    """A little of the data, which the doctor examines."""

    rows: Sequence[Sequence[str]]  # from training: the input, the text that the model should generate, and their place
    questions: Sequence[Any]  # inputs from validation, as the task's `sample` takes them
    unseen_rows: Sequence[Sequence[str]] = ()  # like `rows`, from a translator's validation pairs


def pick(items: Sequence[T], count: int) -> list[T]:
    """At most `count` of them, at random but the same each time."""
    return take(items, np.random.default_rng(0).permutation(len(items))[:count].tolist())


class Answer(NamedTuple):
    question: str
    text: str
    overran: bool = False
    reference: str = ""

    def __str__(self) -> str:
        if not self.question:
            return f"Sample: {self.text}"
        return f"{tidy(self.question)}\n  model:     {tidy(self.text)}\n  reference: {tidy(self.reference)}"


def a_few(samples: Sequence[T], count: int = 5) -> Sequence[T]:
    """Evenly spaced, and at most `count`."""
    return samples[:: max(1, math.ceil(len(samples) / count))]


@dataclass(frozen=True)
class Data(Generic[T]):
    splits: Splits[T]
    identity: dict[str, str]  # a hash of what each of --data, --valid and --test holds
    test_identity: str  # a hash of the split that the final scores are of
    datasets: Sequence[str | None]  # public ids, and None for a user's own data
    drops: Drops = field(default_factory=Drops)
    settings: dict[str, Any] = field(default_factory=dict)  # those that follow from the data, by their dotted keys
    old_domain: Splits[T] | None = None  # a base model's, to rehearse
    old_test_is_unseen: bool = True  # whether the base model is known not to have trained on it
    weights: dict[str, float] = field(default_factory=dict)  # by an example's `file`
    public: frozenset[str] = frozenset()  # the `file` of each example that anyone can read


@dataclass(frozen=True)
class Encoded(Generic[H]):
    train: Dataset
    valid: Dataset
    held_out: dict[str, H]  # `valid` and `test`, and `old` where a base model's domain is rehearsed
    counts: dict[str, int]  # of `train`, `valid` and `test`, in the task's unit
    excerpt: Excerpt
    annealing_mix: Dataset | None = None  # `train` in the proportions that the run ends on
    token_parts: TokenParts = field(default_factory=dict)  # for composed embeddings


class Task(Protocol[T, H]):
    """The methods stand in the order in which a run calls them."""

    config_class: type[MiniTFBaseConfig]
    kind: Kind
    unit: str  # what the data is counted in
    legend: str  # what the scores mean, and what to hold them against
    history_note: str  # how the samples that are made during a run are decoded
    next_step: str  # a command to suggest once a whole model is trained, with {} for its folder
    poor_loss: float  # a model whose loss is above this share of the loss of guessing has learned little

    def read(self, recipe: Recipe, base: SavedModel | None) -> Data[T]:
        """Read, clean and split. `base` is the model to fine-tune."""

    def train_tokenizer(self, recipe: Recipe, data: Data[T]) -> PreTrainedTokenizerFast: ...

    def encode(
        self, recipe: Recipe, data: Data[T], tokenizer: PreTrainedTokenizerFast, positions: int | None, scratch: Path
    ) -> Encoded[H]:
        """`positions` are the model's, if they are settled. Files may be kept in `scratch`."""

    def defaults(self, recipe: Recipe, width: int) -> dict[str, Any]:
        """The settings that go with a width, by their dotted keys."""

    def generation_config(
        self, recipe: Recipe, config: MiniTFBaseConfig, tokenizer: PreTrainedTokenizerFast, base: SavedModel | None
    ) -> GenerationConfig:
        """What a plain `model.generate` does. transformers' own default would stop after 20 tokens."""

    def sample(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, questions: Sequence[Any]
    ) -> list[Answer]:
        """The model's output for an excerpt's questions."""

    def score(self, loaded: SavedModel, held_out: H, with_samples: bool = False) -> tuple[Scores, list[Answer]]: ...

    def calibrate(self, loaded: SavedModel, valid: Scores) -> None:
        """Save with the model whatever is chosen on its validation scores."""

    def summarise(self, scores: Scores) -> str: ...

    def regression(self, before: Scores, after: Scores) -> str | None:
        """How a fine-tune is worse than its base, if it is."""

    def share_trained_on(self, train: T, given: T) -> float:
        """How much of the `given` data is in the training split."""

    def describe(self, recipe: Recipe) -> str:
        """What the model is, for the report."""
