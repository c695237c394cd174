"""Training a grid of runs, and summing them up. Each is an ordinary run in a folder of its own."""

import csv
import io
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any, cast

from tqdm import tqdm

from minitf_hub.console import say
from minitf_hub.errors import UserError
from minitf_hub.formats.output import as_text, write_atomically
from minitf_hub.store.card import read_results
from minitf_hub.store.layout import RECIPE_FILE
from minitf_train.doctor.examination import read_run
from minitf_train.doctor.report import draw_curves, render
from minitf_train.folder import METRICS_FILE
from minitf_train.lab.grid import SOURCES, Grid, Point
from minitf_train.lab.scaling import PowerLaw, draw_scaling, fit_power_law, results_of
from minitf_train.lab.seeds import FIGURES, Group, format_table, spread_table, verdicts_over_seeds
from minitf_train.lab.shared_data import SharedData, data_key
from minitf_train.model import make_config
from minitf_train.monitor import read_log
from minitf_train.recipes.request import flat_settings, load_recipe
from minitf_train.recipes.schema import BUDGETS, Model
from minitf_train.tasks.by_name import TASKS
from minitf_train.tasks.task import Task

TABLE_FILE, PAGE_FILE = "sweep.csv", "sweep.html"
PAGES = Path(__file__).parent / "pages"
DEPTHS = ("model.num_hidden_layers", "model.encoder_layers", "model.decoder_layers")
SIZES = (*BUDGETS, *DEPTHS, "model.hidden_size", "model.intermediate_size")
FITTED_TO_SPEED = ("model.hidden_size", "model.dropout", "optim.embedding_dropout")


@dataclass(frozen=True)
class Sweep:
    folder: Path
    rows: list[dict[str, Any]] = field(repr=False)  # as in sweep.csv
    summary: str = field(repr=False)
    law: PowerLaw | None = field(repr=False)  # where sizes or budgets vary


def run_sweep(grid: Grid, train: Callable[..., object]) -> Sweep:
    for point in grid.points:
        if not point.request.from_:
            check_layers(point)
    waiting = [point for point in grid.points if not is_over(point)]
    waiting.sort(key=lambda point: data_key(point.request))  # so that one set of data is in memory at a time
    grid.folder.mkdir(parents=True, exist_ok=True)
    seconds: list[float] = []
    with tempfile.TemporaryDirectory(prefix=".data-", dir=grid.folder) as scratch:
        shared: dict[str, SharedData] = {}
        for number, point in enumerate(waiting):
            left = f", about {tqdm.format_interval(time_left(waiting, seconds))} left" if seconds else ""
            done = len(grid.points) - len(waiting) + number
            say(f"\nRun {done + 1} of {len(grid.points)}{left}: {point.name}, seed {point.seed}")
            key = data_key(point.request)
            shared = {key: shared.get(key) or SharedData(TASKS[point.request.task], Path(scratch).absolute())}
            started = time.perf_counter()
            train_one(grid, point, cast(Task, shared[key]), train)
            seconds.append(time.perf_counter() - started)
    return sum_up(grid)


def check_layers(point: Point) -> None:
    """A mistyped name should fail now, and not in the last run."""
    model = point.request.model
    make_config(
        TASKS[point.request.task].config_class,
        Model(positions=model.positions, norm=model.norm, activation=model.activation),
    )


def is_over(point: Point) -> bool:
    """A run that has diverged is a result too."""
    log = read_log(point.folder / METRICS_FILE)
    return bool(read_results(point.folder) or (log and log[-1].get("diverged")))


def time_left(waiting: Sequence[Point], seconds: Sequence[float]) -> float:
    """By the budgets that are left. The first run has also prepared the data, so it counts only while it is alone."""
    budgets = [point.request.minutes or point.request.epochs or point.request.steps or 1 for point in waiting]
    rates = [taken / budget for taken, budget in zip(seconds, budgets, strict=False)]
    return fmean(rates[1:] or rates) * sum(budgets[len(seconds) :])


def train_one(grid: Grid, point: Point, task: Task, train: Callable[..., object]) -> None:
    try:
        if (point.folder / RECIPE_FILE).exists():
            sources = {key: value for key, value in point.settings.items() if key in SOURCES}
            train(output_dir=point.folder, resume=True, _task=task, **sources)
        else:
            train(output_dir=point.folder, _task=task, **point.settings | same_size(grid, point))
    except KeyboardInterrupt:
        raise KeyboardInterrupt("Interrupted. The same command goes on from here.") from None
    except UserError as error:
        if not is_over(point):
            raise
        say(f"This run has diverged, and the sweep goes on without it. {str(error).partition('. ')[0]}.")


def same_size(grid: Grid, point: Point) -> dict[str, Any]:
    """A budget in minutes is sized by timing a few steps. Its luck mustn't give the runs different models."""
    for other in grid.points if point.request.minutes else ():
        same_scale = all(other.varied.get(key) == point.varied.get(key) for key in (*BUDGETS, "model.hidden_size"))
        if same_scale and data_key(other.request) == data_key(point.request) and is_over(other):
            asked = flat_settings(point.request)
            resolved = flat_settings(load_recipe(other.folder / RECIPE_FILE))
            keys = (
                FITTED_TO_SPEED[:1]
                if {"model.dropout", "model.num_attention_heads"} & set(point.varied)
                else FITTED_TO_SPEED
            )
            return {key: resolved[key] for key in keys if asked[key] is None}
    return {}


def sum_up(grid: Grid) -> Sweep:
    rows = [row_of(point) for point in grid.points]
    write_table(grid.folder / TABLE_FILE, rows)
    finished = [point for point in grid.points if read_results(point.folder)]
    names = dict.fromkeys(point.name for point in finished)
    groups = [Group(name, [read_run(point.folder) for point in finished if point.name == name]) for name in names]
    if not groups:
        raise UserError("Every run has diverged. Try a lower --optim.learning-rate, in another --output-dir.")

    table = spread_table(groups)
    notes = verdicts_over_seeds(groups)
    is_about_scale = (
        not set(SIZES).isdisjoint(grid.points[0].varied) and len({each.tokenizer() for each in groups}) == 1
    )
    results = results_of(groups)
    law = fit_power_law(results) if is_about_scale else None
    if law:
        notes = [*(notes if len(groups[0].runs) > 1 else []), str(law)]
    notes += [f"{point.name} has diverged with seed {point.seed}." for point in grid.points if point not in finished]

    page = render(
        PAGES / "sweep.html",
        name=grid.folder.resolve().name,
        table=table,
        notes=notes,
        scaling=draw_scaling(results, law) if is_about_scale else "",
        curves=draw_curves([group.runs[0].log for group in groups]),
    )
    write_atomically(grid.folder / PAGE_FILE, page.encode())
    return Sweep(grid.folder, rows, "\n".join([format_table(table), "", *notes]), law)


def row_of(point: Point) -> dict[str, Any]:
    """The scores are of the validation data, since choosing a setting by the test would spoil the test."""
    row = point.varied | {"seed": point.seed}
    if results := read_results(point.folder):
        valid = results["valid"]
        row |= {"valid_loss": round(valid["loss"], 4)} | {
            name: valid[name] for name in list(FIGURES)[1:] if name in valid
        }
        row |= {name: results[name] for name in ("parameters", "non_embedding_parameters")}
        row |= {"tokens": results["tokens_seen"], "flops": results["flops"], "seconds": results["train_seconds"]}
    return row


def write_table(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(chain(*rows))), lineterminator="\n")
    writer.writeheader()
    writer.writerows(
        {key: as_text(value) if isinstance(value, str) else value for key, value in row.items()} for row in rows
    )
    write_atomically(path, text.getvalue().encode())
