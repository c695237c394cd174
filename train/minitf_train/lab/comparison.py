"""Runs side by side. It reads what each run has stored and loads no model, so edited code makes no difference."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from sacrebleu.metrics import CHRF
from sacrebleu.significance import PairedTest

from minitf_train.doctor.examination import RunRecord
from minitf_train.doctor.report import draw_curves, render
from minitf_train.lab.seeds import CHANCE, Group, format_table, spread_table, verdicts_over_seeds
from minitf_train.recipes.request import flat_settings
from minitf_train.tasks.by_name import TASKS
from minitf_train.tasks.task import a_few
from minitf_train.tasks.translation.scoring import bleu_for

ROUGHLY = 1.25  # a budget in minutes gets a weight decay that follows the speed of the moment
FIGURES = ("bleu", "chrf", "exact_match", "loss", "perplexity", "bits_per_byte")
SEEDS = (
    "Training again with another --seed also moves a score, often by 1 BLEU in a short run, which this doesn't measure."
)

Rows = dict[str, list[str]]  # by their titles, with a cell for each run


@dataclass(frozen=True)
class Comparison:
    runs: Sequence[RunRecord]

    @property
    def names(self) -> list[str]:
        short = [run.folder.resolve().name for run in self.runs]
        return short if len(set(short)) == len(short) else [str(run.folder) for run in self.runs]

    @cached_property
    def tables(self) -> dict[str, Rows]:
        settings = side_by_side([flat_settings(run.recipe) for run in self.runs])
        differing = {key: cells for key, cells in settings.items() if len(set(cells)) > 1}
        return {
            "Scores": side_by_side(list(map(figures_of, self.runs))),
            "Settings that differ": differing | self.code(),
        }

    def code(self) -> Rows:
        """The model's files that aren't the same in all the folders."""
        files = list(map(code_of, self.runs))
        rows = {name: [each.get(name) for each in files] for name in files[0] if all(files)}
        return {
            name: ["", *("edited" if text != first else "" for text in rest)]
            for name, (first, *rest) in rows.items()
            if set(rest) != {first}
        }

    @cached_property
    def groups(self) -> list[Group]:
        """Runs that differ only in their seed. There are none unless all runs have ended, and some do differ so."""
        members: list[list[RunRecord]] = []
        for run in self.runs:
            if twins := next((each for each in members if differ_only_in_seed(each[0], run)), None):
                twins += [] if run.recipe.seed in [each.recipe.seed for each in twins] else [run]
            else:
                members.append([run])
        if not all(run.results for run in self.runs) or all(len(each) == 1 for each in members):
            return []
        return [
            Group(self.names[self.runs.index(each[0])] + (" and its like" if each[1:] else ""), each)
            for each in members
        ]

    @property
    def over_seeds(self) -> list[list[str]]:
        return spread_table(self.groups) if self.groups else []

    @cached_property
    def verdicts(self) -> list[str]:
        if self.groups:
            return verdicts_over_seeds(self.groups)
        (first, *others), (baseline, *names) = self.runs, self.names
        lines = [verdict(first, other, baseline, name) for other, name in zip(others, names, strict=True)]
        if has_bleu(first) and any(same_test(first, other) for other in others):
            lines.append(SEEDS)
        return lines

    def __str__(self) -> str:
        blocks = []
        for heading, rows in self.tables.items():
            lines = [
                [heading, *self.names],
                *([key, *cells] for key, cells in (rows or {"none": [""] * len(self.runs)}).items()),
            ]
            blocks.append(format_table(lines))
        if self.over_seeds:
            blocks.append(format_table(self.over_seeds))
        return "\n\n".join([*blocks, "\n".join(self.verdicts)])

    def render(self) -> str:
        alike = all(same_test(self.runs[0], run) for run in self.runs)
        return render(
            Path(__file__).parent / "pages" / "comparison.html",
            names=self.names,
            over_seeds=self.over_seeds,
            verdicts=self.verdicts,
            tables=self.tables,
            legend=TASKS[self.runs[0].recipe.task].legend,
            curves=draw_curves([run.log for run in self.runs]),
            samples=a_few(list(zip(*(run.samples for run in self.runs), strict=False)), 10) if alike else [],
        )


def code_of(run: RunRecord) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in sorted(run.folder.glob("*.py"))}


def differ_only_in_seed(first: RunRecord, second: RunRecord) -> bool:
    ours, theirs = flat_settings(first.recipe), flat_settings(second.recipe)
    differing = {key for key in ours if ours[key] != theirs[key] and key != "seed" and not key.startswith("checks.")}
    low, high = sorted(each.recipe.optim.weight_decay for each in (first, second))
    if first.recipe.minutes and high < ROUGHLY * low:
        differing.discard("optim.weight_decay")
    return not differing and code_of(first) == code_of(second) and same_test(first, second)


def side_by_side(columns: Sequence[dict[str, Any]]) -> Rows:
    def cell(value: Any) -> str:
        return "" if value is None else " ".join(value) if isinstance(value, tuple | list) else str(value)

    return {key: [cell(each.get(key)) for each in columns] for key in dict.fromkeys(chain(*columns))}


def figures_of(run: RunRecord) -> dict[str, Any]:
    if not run.results:
        return {"ended": "no"}
    test = run.results["test"]
    sizes = {key: f"{run.results[key]:,}" for key in ("parameters", "steps")}
    scores = {
        name.replace("bleu", "BLEU").replace("chrf", "chrF").replace("_", " "): test[name]
        for name in FIGURES
        if name in test
    }
    return (
        {"validation loss": round(run.results["valid"]["loss"], 4)}
        | scores
        | sizes
        | {"minutes": round(run.results["train_seconds"] / 60, 1)}
    )


def has_bleu(run: RunRecord) -> bool:
    return bool(run.results and "bleu" in run.results["test"] and run.samples)


def same_test(first: RunRecord, other: RunRecord) -> bool:
    hashes = {run.results["data"].get("test_sha256") if run.results else None for run in (first, other)}
    return len(hashes) == 1 and None not in hashes


def verdict(first: RunRecord, other: RunRecord, baseline: str, name: str) -> str:
    if not same_test(first, other):
        return (
            f"The scores of {baseline} and {name} don't compare: they aren't known to be of the same test set. Give "
            "both runs the same --test, or score both with `minitf evaluate`."
        )
    if not (has_bleu(first) and has_bleu(other)):
        return (
            f"{baseline} and {name} were scored on the same held-out data. Try another --seed to see what chance does."
        )
    systems: Any = [(label, [each.text for each in run.samples]) for label, run in (("first", first), ("other", other))]
    metrics = {"BLEU": bleu_for(first.recipe.target_lang or "en"), "chrF": CHRF()}
    logging.getLogger("sacrebleu").setLevel(logging.ERROR)
    results: Any = PairedTest(
        systems, metrics, [[each.reference for each in first.samples]], test_type="bs", n_samples=1000
    )()[1]
    parts = []
    for metric, (before, after) in zip(metrics, list(results.values())[1:], strict=True):
        real = after.p_value < CHANCE and after.score != before.score  # the test calls identical outputs significant
        chance = f"which is unlikely to be chance (p = {after.p_value:.3f})" if real else "which could be chance"
        parts.append(f"{after.score - before.score:+.1f} {metric}, {chance}")
    return f"On the same {len(first.samples):,} pairs, {name} differs from {baseline} by {', and by '.join(parts)}."
