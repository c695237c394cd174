"""Checks on the data and the tokenizer. A sample of the data is kept with the checkpoint, so the data may move."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from minitf_hub.corpus.pairs import Pair
from minitf_hub.formats.output import write_atomically
from minitf_hub.formats.text_files import read_json
from minitf_train.data.batches import Dataset, fixed_batches
from minitf_train.doctor.finding import Finding
from minitf_train.recipes.request import flag
from minitf_train.recipes.schema import Recipe
from minitf_train.tasks.task import Excerpt
from minitf_train.tasks.translation.pair_dataset import PairDataset

RARE = 5  # times in the training data
COUNTED_TOKENS = 5_000_000  # a larger corpus has no trouble with rare tokens
MOST_RARE, MOST_LONG, MOST_CHANGED, MOST_UNRELATED = 0.15, 0.05, 0.01, 0.15  # shares
LEAST_RISE = 0.5  # of a good pair's loss under a wrong source, for a bad pair to stand out
SHOWN, FEWEST_PAIRS = 5, 20


@dataclass(frozen=True)
class DataSample:
    excerpt: Excerpt
    examples: int  # in an epoch
    rare_share: float | None  # of the validation tokens
    data: dict[str, Any]  # the counts, as in results.json
    too_long: dict[str, int] = field(default_factory=dict)  # those of the drops that were for length

    def save(self, path: Path) -> None:
        stored = asdict(self)
        write_atomically(path, json.dumps(stored.pop("excerpt")._asdict() | stored).encode())


def read_data_sample(path: Path) -> DataSample | None:
    if not path.exists():
        return None
    stored = read_json(path)
    return DataSample(Excerpt(*map(stored.pop, Excerpt._fields)), **stored)


def rare_share(train: Dataset, valid: Dataset) -> float | None:
    """How much of the validation data is tokens that training hardly shows. For a translator, on the worse side."""
    if train.size() > COUNTED_TOKENS:
        return None

    def sides(dataset: Dataset) -> list[np.ndarray]:
        batches = (dataset.collate(rows).values() for rows in fixed_batches(dataset))
        ids = [(inputs[inputs > 0], labels[labels > 0]) for inputs, *_, labels in batches]
        return [np.concatenate(side) for side in zip(*ids, strict=True)]

    return max(
        float((np.bincount(seen, minlength=asked.max() + 1)[asked] < RARE).mean())
        for seen, asked in zip(sides(train), sides(valid), strict=True)
    )


def check_tokens(data_sample: DataSample, tokenizer: PreTrainedTokenizerFast, recipe: Recipe) -> Iterator[Finding]:
    if (data_sample.rare_share or 0) > MOST_RARE:
        flags = " and ".join(flag(f"vocabulary.{name}") for name, size in vars(recipe.vocabulary).items() if size)
        yield Finding(
            "rare-tokens",
            f"{data_sample.rare_share:.0%} of the validation tokens occur fewer than {RARE} times in training.",
            "a vocabulary too large for this much data, or validation data of another kind.",
            f"more data, or a lower {flags}",
        )

    long = data_sample.too_long
    if (share := sum(long.values()) / (sum(long.values()) + data_sample.data["train"])) > MOST_LONG:
        yield Finding(
            "too-long",
            f"{share:.0%} of the examples were dropped for their length.",
            "whole paragraphs in one row, or a limit that is too low for this data.",
            "split the rows, or raise the limit: --model.max-position-embeddings, --batch.context or --split.max-words",
            [f"{count:,}: {reason}" for reason, count in long.items()],
        )

    texts = [text for _, text, _ in data_sample.excerpt.rows]
    ids = tokenizer(text_target=texts, add_special_tokens=False, split_special_tokens=True, verbose=False)["input_ids"]
    back = [tokenizer.backend_tokenizer.decode(row) for row in ids]
    changed = [(text, other) for text, other in zip(texts, back, strict=True) if text.strip() != other.strip()]
    if len(changed) > MOST_CHANGED * len(texts):
        yield Finding(
            "tokenizer-loses-text",
            f"{len(changed):,} of {len(texts):,} texts come back changed from encoding and decoding.",
            "a tokenizer that normalises text or has an unknown token. The model can never generate what is lost.",
            "another model as --from, or none: a new tokenizer gives back any text",
            [f"{text[:60]!r} became {other[:60]!r}" for text, other in changed[:SHOWN]],
        )


def check_alignment(
    rows: Sequence[Sequence[str]], model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, learned: bool
) -> Iterator[Finding]:
    """A target is much harder to predict from the wrong source, unless its own source was wrong already.

    `learned` says that the model has had the time to find any link between sources and targets.
    """
    rows = sorted(rows, key=lambda row: len(row[0]))  # so that a source's length gives nothing away
    encoded = (tokenizer(row[0], text_target=row[1], verbose=False) for row in rows)
    lengths = [max(len(each["input_ids"]), len(each["labels"])) for each in encoded]
    rows = [row for row, length in zip(rows, lengths, strict=True) if length <= model.config.max_position_embeddings]
    if len(rows) < FEWEST_PAIRS:
        return
    sources, targets = [row[0] for row in rows], [row[1] for row in rows]
    right, wrong = (pair_losses(model, tokenizer, given, targets) for given in (sources, sources[-1:] + sources[:-1]))
    rise = wrong - right
    usual = float(np.quantile(rise, 0.75))
    unrelated = float((rise < usual / 6).mean())
    worst = [f"{rows[at][2]}: {sources[at][:60]}  →  {targets[at][:80]}" for at in rise.argsort()[:SHOWN]]
    fix = "look at these rows, and at `minitf data`. Fix or remove them, or choose other --columns."
    if usual > (LEAST_RISE if learned else 3 * LEAST_RISE) and unrelated > MOST_UNRELATED:
        evidence = (
            f"With the sources shuffled, a good pair's loss rises by {usual:.2f}. For {unrelated:.0%} of "
            f"{len(rows):,} sampled pairs it rises by under {usual / 6:.2f}. The worst:"
        )
        yield Finding("noisy-pairs", evidence, "rows whose two sides aren't translations of each other.", fix, worst)
    elif learned and rise.mean() < 0.1:
        evidence = f"With the sources shuffled, the loss only goes from {right.mean():.2f} to {wrong.mean():.2f}."
        cause = "the two sides are out of step, and so the model ignores its source."
        yield Finding("misaligned-pairs", evidence, cause, fix, worst)
    elif learned and usual <= LEAST_RISE:
        evidence = (
            f"With the sources shuffled, even a good pair's loss rises by only {usual:.2f}. The model makes so little "
            "use of its source that the doctor can't tell good pairs from bad ones. The likeliest to be bad:"
        )
        cause = "too few pairs to learn from, or many whose two sides aren't translations of each other."
        yield Finding("too-weak-to-tell", evidence, cause, f"more pairs. Also {fix}", worst)


@torch.no_grad()
def pair_losses(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, sources: Sequence[str], targets: Sequence[str]
) -> np.ndarray:
    losses, pairs = np.zeros(len(sources)), (Pair(*texts, "", 0) for texts in zip(sources, targets, strict=True))
    with tempfile.TemporaryDirectory() as scratch:
        examples = PairDataset.encode(pairs, tokenizer, Path(scratch, "tokens"))
        batches = [
            (rows, examples.collate(rows)) for rows in np.array_split(np.arange(len(examples)), len(examples) // 32 + 1)
        ]
    for rows, inputs in batches:
        labels = inputs.pop("labels")
        logits = model.eval()(**{name: ids.to(model.device) for name, ids in inputs.items()}, use_cache=False).logits
        each = cross_entropy(logits.flatten(0, 1).float().cpu(), labels.flatten(), reduction="none").view_as(labels)
        losses[rows] = each.sum(dim=1).numpy() / examples.lengths[rows, 1]
    return losses
