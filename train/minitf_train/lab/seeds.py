"""Two runs that differ only in their seed end differently. A setting matters if it moves a score by more than that."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev, variance
from typing import NamedTuple

import numpy as np

from minitf_train.doctor.examination import RunRecord

CHANCE = 0.05  # a p-value below this counts as more than chance
FIGURES = {
    "loss": "validation loss",
    "bleu": "validation BLEU",
    "chrf": "validation chrF",
    "exact_match": "exact matches",
    "bits_per_byte": "bits per byte",
}


class Group(NamedTuple):
    """Finished runs with the same settings."""

    name: str
    runs: Sequence[RunRecord]

    def values(self, figure: str) -> list[float]:
        return [run.results["valid"][figure] for run in self.runs if run.results and figure in run.results["valid"]]

    def tokenizer(self) -> bytes:
        return (self.runs[0].folder / "tokenizer.json").read_bytes()


def mean_and_spread(values: Sequence[float]) -> str:
    """The spread is the standard deviation."""
    if not values:
        return ""
    digits = 3 if fmean(values) < 10 else 1
    return f"{fmean(values):.{digits}f}" + (f" ± {stdev(values):.{digits}f}" if len(values) > 1 else "")


def spread_table(groups: Sequence[Group]) -> list[list[str]]:
    """Its first row has the titles."""
    figures = [figure for figure in FIGURES if any(group.values(figure) for group in groups)]
    rows = [
        [group.name, str(len(group.runs)), *(mean_and_spread(group.values(each)) for each in figures)]
        for group in groups
    ]
    return [["setting", "seeds", *(FIGURES[figure] for figure in figures)], *rows]


def welch_p_value(first: Sequence[float], second: Sequence[float]) -> float:
    """Welch's t-test: how often luck alone would put two means this far apart."""
    errors = [variance(values) / len(values) for values in (first, second)]
    if not sum(errors):
        return float(fmean(first) == fmean(second))
    t = abs(fmean(first) - fmean(second)) / math.sqrt(sum(errors))
    freedom = sum(errors) ** 2 / (errors[0] ** 2 / (len(first) - 1) + errors[1] ** 2 / (len(second) - 1))

    def area_from(angle: float) -> float:  # under Student's distribution, with t = √freedom · tan(angle)
        angles = np.linspace(angle, math.pi / 2, 20_001)
        return float(np.trapezoid(np.cos(angles) ** (freedom - 1), angles))

    return area_from(math.atan(t / math.sqrt(freedom))) / area_from(0)


def verdicts_over_seeds(groups: Sequence[Group]) -> list[str]:
    """Each against the first. Many comparisons give luck many chances, so each needs a lower p (Bonferroni)."""
    baseline, *others = groups
    if not others:
        return ["These runs differ only in their seed, so the spread is what luck alone does."]
    return [verdict(baseline, other, CHANCE / len(others)) for other in others]


def verdict(baseline: Group, other: Group, chance: float) -> str:
    runs = (*baseline.runs, *other.runs)
    if len({run.results["data"].get("test_sha256") for run in runs if run.results}) > 1:
        return (
            f"{other.name} and {baseline.name} held out different data, so their scores don't compare. Give both the "
            "same --valid and --test."
        )
    figures = [figure for figure in FIGURES if baseline.values(figure) and other.values(figure)]
    if baseline.tokenizer() != other.tokenizer():  # a loss is for each token
        figures.remove("loss")
    parts = []
    for figure in figures[:2] if "bits_per_byte" not in figures else figures[:1]:
        before, after = baseline.values(figure), other.values(figure)
        difference = f"{fmean(after) - fmean(before):+.{3 if fmean(before) < 10 else 1}f} in {FIGURES[figure]}"
        if min(len(before), len(after)) < 2:
            parts.append(f"{difference}, which one seed can't tell from luck")
        elif (p := welch_p_value(before, after)) < chance:
            parts.append(f"{difference}, which is beyond the luck of seeds (p = {p:.2g})")
        else:
            parts.append(f"{difference}, which could be the luck of seeds (p = {p:.2g})")
    return f"{other.name} differs from {baseline.name} by {', and by '.join(parts) or 'nothing that compares'}."


def format_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
