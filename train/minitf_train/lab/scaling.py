"""A scaling law: on log axes, the best loss that some amount of arithmetic can buy falls along a straight line."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter

from minitf_train.doctor.report import as_svg
from minitf_train.lab.seeds import Group

LEAST_POINTS = 3
LEAST_RANGE = 2  # times the least compute. Below that, the sweep isn't about size or budget.


class Result(NamedTuple):
    """Of a setting: the means over its seeds."""

    flops: float
    loss: float
    parameters: int


class PowerLaw(NamedTuple):
    """loss = factor · flops ^ -exponent"""

    factor: float
    exponent: float
    frontier: list[Result]  # what it is fitted to

    def predict(self, flops: float) -> float:
        return self.factor * flops**-self.exponent

    def __str__(self) -> str:
        return (
            f"A power law through the {len(self.frontier)} settings that no cheaper one beats: validation loss = "
            f"{self.factor:.4g} × FLOPs^-{self.exponent:.4f}. Ten times the compute lowers the loss by "
            f"{1 - 10**-self.exponent:.0%}, until the data runs out."
        )


def results_of(groups: Sequence[Group]) -> list[Result]:
    found = []
    for group in groups:
        stored = [run.results for run in group.runs if run.results]
        flops = fmean(each["flops"] for each in stored)
        found.append(Result(flops, fmean(group.values("loss")), stored[0]["non_embedding_parameters"]))
    return sorted(found)


def fit_power_law(results: Sequence[Result]) -> PowerLaw | None:
    """A model that is too large or too small for its budget says nothing of what that compute can buy."""
    frontier = [
        each for each in results if not any(other.flops <= each.flops and other.loss < each.loss for other in results)
    ]
    if len(frontier) < LEAST_POINTS or frontier[-1].flops < LEAST_RANGE * frontier[0].flops:
        return None
    slope, intercept = np.polyfit(
        np.log([each.flops for each in frontier]), np.log([each.loss for each in frontier]), 1
    )
    return PowerLaw(float(np.exp(intercept)), float(-slope), frontier)


def draw_scaling(results: Sequence[Result], law: PowerLaw | None) -> str:
    figure = Figure(figsize=(6.4, 4.2), layout="constrained")
    axes = figure.subplots()
    for size in sorted({each.parameters for each in results}):
        own = [each for each in results if each.parameters == size]
        axes.plot(
            [each.flops for each in own], [each.loss for each in own], "o-", linewidth=1, label=f"{size:,} parameters"
        )
    if law:
        ends = [results[0].flops, results[-1].flops]
        axes.plot(ends, list(map(law.predict, ends)), "k--", linewidth=1, label="the power law")
    axes.set(xscale="log", yscale="log", xlabel="training compute (FLOPs)", ylabel="validation loss")
    axes.yaxis.set_major_formatter(FormatStrFormatter("%.3g"))
    axes.yaxis.set_minor_formatter(FormatStrFormatter("%.3g"))
    axes.grid(alpha=0.3, which="both")
    axes.legend()
    return as_svg(figure)
