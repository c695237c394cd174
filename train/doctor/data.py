"""Checks on the data and the tokenizer."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from minitf_train.data.pair_examples import PairExamples
from minitf_train.data.pairs import Pair
from minitf_train.doctor.finding import Finding
from minitf_train.doctor.specimen import RARE, Specimen
from minitf_train.recipe import Batch, Recipe

MOST_RARE, MOST_LONG, MOST_CHANGED, MOST_UNRELATED = 0.15, 0.05, 0.01, 0.15  # shares
TOO_LONG = ("longer than the model's", "characters", "--split.max-words", "doesn't fit")  # in reasons for dropping
SHOWN, FEWEST_PAIRS = 5, 20


def check_tokens(specimen: Specimen, tokenizer: Any, recipe: Recipe) -> Iterator[Finding]:
    if (specimen.rare_share or 0) > MOST_RARE:
        flags = (
            "--vocabulary.source-size and --vocabulary.target-size"
            if recipe.task == "translate"
            else "--vocabulary.size"
        )
        yield Finding(
            "rare-tokens",
            f"{specimen.rare_share:.0%} of the validation tokens occur fewer than {RARE} times in the training data.",
            "a vocabulary too large for this much data, or validation data of another kind.",
            f"more data, or a lower {flags}",
        )

    dropped = specimen.data.get("dropped", {})
    long = {reason: count for reason, count in dropped.items() if any(sign in reason for sign in TOO_LONG)}
    if (share := sum(long.values()) / (sum(long.values()) + specimen.data["train"])) > MOST_LONG:
        yield Finding(
            "too-long",
            f"{share:.0%} of the examples were dropped for their length.",
            "whole paragraphs in one row, or a limit that is too low for this data.",
            "split the rows, or raise the limit: --model.max-position-embeddings, --batch.context or --split.max-words",
            [f"{count:,}: {reason}" for reason, count in long.items()],
        )

    texts = [text for _, text, _ in specimen.rows]
    ids = tokenizer(text_target=texts, add_special_tokens=False, split_special_tokens=True, verbose=False)["input_ids"]
    back = [tokenizer.backend_tokenizer.decode(row) for row in ids]
    changed = [(text, other) for text, other in zip(texts, back, strict=True) if text.strip() != other.strip()]
    if len(changed) > MOST_CHANGED * len(texts):
        yield Finding(
            "tokenizer-loses-text",
            f"{len(changed):,} of {len(texts):,} texts come back changed from encoding and decoding.",
            "a tokenizer that normalises text or has an unknown token. The model can never write what is lost.",
            "another model as --from, or none: a new tokenizer gives back any text",
            [f"{text[:60]!r} became {other[:60]!r}" for text, other in changed[:SHOWN]],
        )


def check_alignment(rows: Sequence[Sequence[str]], model: Any, tokenizer: Any, learned: bool) -> Iterator[Finding]:
    """A target is much harder to predict from the wrong source, unless its own source was wrong already.

    `learned` says that the model has had the time to find any link between sources and targets.
    """
    rows = sorted(rows, key=lambda row: len(row[0]))  # so that a source's length gives nothing away
    lengths = PairExamples.encode([Pair(row[0], row[1], "", 0) for row in rows], tokenizer).lengths.max(axis=1)
    rows = [row for row, length in zip(rows, lengths, strict=True) if length <= model.config.max_position_embeddings]
    if len(rows) < FEWEST_PAIRS:
        return
    sources, targets = [row[0] for row in rows], [row[1] for row in rows]
    right, wrong = (pair_losses(model, tokenizer, given, targets) for given in (sources, sources[-1:] + sources[:-1]))
    rise = wrong - right
    usual = float(np.quantile(rise, 0.75))
    unrelated = float((rise < usual / 6).mean())
    worst = [f"{rows[at][2]}: {sources[at][:60]}  →  {targets[at][:80]}" for at in rise.argsort()[:SHOWN]]
    cure = "look at these rows, and at `minitf data`. Mend or remove them, or choose other --columns."
    if usual > (0.5 if learned else 1.5) and unrelated > MOST_UNRELATED:
        evidence = (
            f"With the sources shuffled, a good pair's loss rises by {usual:.2f}. For {unrelated:.0%} of "
            f"{len(rows):,} sampled pairs it rises by under {usual / 6:.2f}. The worst:"
        )
        yield Finding("noisy-pairs", evidence, "rows whose two sides aren't translations of each other.", cure, worst)
    elif learned and rise.mean() < 0.1:
        evidence = f"With the sources shuffled, the loss only goes from {right.mean():.2f} to {wrong.mean():.2f}."
        cause = "the two sides are out of step, or an edit has cut cross-attention off. The model ignores its source."
        yield Finding("misaligned-pairs", evidence, cause, cure, worst)


@torch.no_grad()
def pair_losses(model: Any, tokenizer: Any, sources: Sequence[str], targets: Sequence[str]) -> np.ndarray:
    examples = PairExamples.encode([Pair(*texts, "", 0) for texts in zip(sources, targets, strict=True)], tokenizer)
    losses = np.zeros(len(examples))
    for rows in examples.batches(Batch(), np.random.default_rng(0)):
        inputs, labels = examples.collate(rows)
        logits = model.eval()(**{name: ids.to(model.device) for name, ids in inputs.items()}, use_cache=False).logits
        each = cross_entropy(logits.flatten(0, 1).float().cpu(), labels.flatten(), reduction="none").view_as(labels)
        losses[rows] = each.sum(dim=1).numpy() / examples.lengths[rows, 1]
    return losses
