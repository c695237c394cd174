"""Every check that applies to a run, whether it has finished, has failed or is still going, and their report."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from jinja2 import Environment
from matplotlib.figure import Figure
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from minitf_hub import load
from minitf_hub.card import read_results
from minitf_hub.errors import UserError
from minitf_hub.layout import RECIPE_FILE
from minitf_hub.loading import load_base, load_tokenizer
from minitf_train.checkpoint import read_groups, read_record
from minitf_train.doctor.curve_checks import ENOUGH_EPOCHS, ENOUGH_STEPS, Log, check_curves
from minitf_train.doctor.data_checks import DataSample, check_alignment, check_tokens, read_data_sample
from minitf_train.doctor.finding import Finding
from minitf_train.doctor.model_checks import check_activations, check_answers, check_causality
from minitf_train.folder import DATA_SAMPLE_FILE, METRICS_FILE, STATE_FILE, TOKENIZER
from minitf_train.model import new_model, with_weights
from minitf_train.monitor import read_log
from minitf_train.recipes.request import flat_settings, load_resolved
from minitf_train.recipes.schema import ResolvedRecipe
from minitf_train.tasks import TASKS
from modeling_minitf import MiniTFConfig

TEMPLATE = Path(__file__).with_name("report.html.jinja")
CURVES = {
    "loss": "Training loss",
    "valid_loss": "Validation loss",
    "learning_rate": "Learning rate",
    "grad_norm": "Gradient norm, before clipping",
}
MOST_POINTS = 1000


@dataclass(frozen=True)
class RunRecord:
    recipe: ResolvedRecipe
    log: Log
    data_sample: DataSample | None  # it goes when checkpoint/ is deleted
    results: dict[str, Any] | None  # None until the run has ended


def read_run(folder: Path) -> RunRecord:
    if not (folder / RECIPE_FILE).is_file():
        raise UserError(f"{folder} isn't the folder of a run: it has no {RECIPE_FILE}.")
    if not (folder / METRICS_FILE).is_file():
        raise UserError(f"{folder} has no {METRICS_FILE}: training hasn't begun, so there is nothing to examine yet.")
    log, results = read_log(folder / METRICS_FILE), read_results(folder)
    if results and log and (log[-1]["step"] > results["steps"] or log[-1].get("diverged")):
        results = None  # resumed since
    return RunRecord(load_resolved(folder), log, read_data_sample(folder / DATA_SAMPLE_FILE), results)


def model_so_far(folder: Path, run: RunRecord, device: str | None) -> tuple[PreTrainedModel, PreTrainedTokenizerFast]:
    """The saved model and its tokenizer or, before the run has ended, those of its checkpoint."""
    if run.results or not (folder / STATE_FILE).exists():
        loaded = load(folder, device=device)
        return loaded.model, loaded.tokenizer
    recipe, task = run.recipe, TASKS[run.recipe.task]
    base = load_base(recipe.from_, read_record(folder / STATE_FILE)["identity"].get("from")) if recipe.from_ else None
    tokenizer = base.tokenizer if base else load_tokenizer(folder / TOKENIZER, task.config_class is MiniTFConfig)
    tokenizer.model_max_length = recipe.model.max_position_embeddings
    stored = read_groups(folder / STATE_FILE)
    return with_weights(new_model(recipe, task, tokenizer, base), stored["best"] or stored["weights"]), tokenizer


def examine(run: RunRecord, model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast) -> list[Finding]:
    recipe, data_sample, ended = run.recipe, run.data_sample, run.results is not None
    task = TASKS[recipe.task]
    seen = max((line.get("examples", 0) for line in run.log), default=0)
    epochs = seen / examples_in_epoch(run)
    findings = list(check_curves(run.log, recipe, model.config.vocab_size, task.poor_loss, epochs, ended))
    learning = not any(finding.name.startswith(("learning-rate", "too-short")) for finding in findings)

    for implementation in ("eager", "sdpa"):  # an edit may touch only one of them
        model.set_attn_implementation(implementation)
        findings += check_causality(model)
    if not recipe.from_:
        findings += check_activations(new_model(recipe, task, tokenizer, None))
    if data_sample:
        findings += check_tokens(data_sample, tokenizer, recipe)
    # A model that has only begun generates nonsense and ignores its source, and that is no fault yet.
    warmed_up = ended or any("valid_loss" in line for line in run.log)
    if data_sample and warmed_up and all(torch.isfinite(weight).all() for weight in model.parameters()):
        if data_sample.excerpt.unseen_rows and learning:
            learned = epochs >= ENOUGH_EPOCHS and run.log[-1]["step"] >= 2 * ENOUGH_STEPS
            # Wrong pairs that the model has memorised look right, but those that it hasn't seen give them away.
            for rows in (data_sample.excerpt.rows, data_sample.excerpt.unseen_rows):
                findings += check_alignment(rows, model, tokenizer, learned)
        if ended or epochs >= ENOUGH_EPOCHS:
            findings += check_answers(task.sample(model, tokenizer, data_sample.excerpt.questions))
    return list({finding.name: finding for finding in findings}.values())


def examples_in_epoch(run: RunRecord) -> float:
    if run.data_sample:
        return run.data_sample.examples
    if not run.results:
        return math.inf
    tokens_in_example = run.recipe.batch.context if TASKS[run.recipe.task].unit == "tokens" else None
    return run.results["data"]["train"] / (tokens_in_example or 1)


def render_report(run: RunRecord, findings: Sequence[Finding]) -> str:
    history: dict[str, list[tuple[int, str]]] = {}
    for line in run.log:
        for question, text in line.get("samples", ()):
            history.setdefault(question, []).append((line["step"], text))
    template = Environment(autoescape=True, trim_blocks=True).from_string(TEMPLATE.read_text(encoding="utf-8"))
    return template.render(
        findings=findings,
        curves=draw_curves(run.log),
        history=history,
        results=run.results,
        data=run.results["data"] if run.results else run.data_sample.data if run.data_sample else {},
        unit=TASKS[run.recipe.task].unit,
        settings={key: value for key, value in flat_settings(run.recipe).items() if "." in key and value is not None},
    )


def draw_curves(log: Log) -> str:
    figure = Figure(figsize=(9, 5.5))
    figure.subplots_adjust(left=0.08, right=0.98, top=0.95, bottom=0.08, hspace=0.4)
    for axes, (key, title) in zip(figure.subplots(2, 2).flat, CURVES.items(), strict=True):
        lines = [line for line in log if key in line]
        lines = lines[:: len(lines) // MOST_POINTS + 1]
        axes.plot([line["step"] for line in lines], [line[key] for line in lines], marker="." * (len(lines) < 50))
        axes.set(title=title, xlabel="step")
        axes.grid(alpha=0.3)
    drawing = io.StringIO()
    figure.savefig(drawing, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + drawing.getvalue().partition("<svg")[2]
