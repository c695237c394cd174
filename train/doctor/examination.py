"""Every check that applies to a run, whether it has finished, has failed or is still going."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from minitf_hub.errors import UserError
from minitf_hub.layout import RECIPE_FILE, RESULTS_FILE
from minitf_hub.load import load, load_base, load_tokenizer, on_best_device, read_json
from minitf_hub.prompts import add_chat_template
from minitf_train.checkpoint import read_weights
from minitf_train.doctor.curves import ENOUGH_EPOCHS, ENOUGH_STEPS, Log, check_curves
from minitf_train.doctor.data import check_alignment, check_tokens
from minitf_train.doctor.finding import Finding
from minitf_train.doctor.output import check_output
from minitf_train.doctor.specimen import Specimen, read_specimen
from minitf_train.doctor.wiring import check_activations, check_causality
from minitf_train.folder import METRICS_FILE, SPECIMEN_FILE, STATE_FILE, TOKENIZER
from minitf_train.models import build_model, make_config
from minitf_train.recipe import Recipe
from minitf_train.recipe_files import load_recipe
from minitf_train.samples import answer


@dataclass(frozen=True)
class Run:
    recipe: Recipe
    log: Log
    specimen: Specimen | None  # it goes when checkpoint/ is deleted
    results: dict[str, Any] | None  # None until the run has ended


def read_run(folder: Path) -> Run:
    if not (folder / RECIPE_FILE).is_file():
        raise UserError(f"{folder} isn't the folder of a run: it has no {RECIPE_FILE}.")
    if not (folder / METRICS_FILE).is_file():
        raise UserError(f"{folder} has no {METRICS_FILE}: training hasn't begun, so there is nothing to examine yet.")
    lines = (folder / METRICS_FILE).read_bytes().splitlines(keepends=True)
    log = [json.loads(line) for line in lines if line.endswith(b"}\n")]  # the last may be half written
    results = read_json(folder / RESULTS_FILE) if (folder / RESULTS_FILE).exists() else None
    if results and log and (log[-1]["step"] > results["steps"] or log[-1].get("diverged")):
        results = None  # resumed since
    return Run(load_recipe(folder / RECIPE_FILE), log, read_specimen(folder / SPECIMEN_FILE), results)


def model_so_far(folder: Path, run: Run) -> tuple[Any, Any]:
    """The saved model and its tokenizer or, before the run has ended, those of its checkpoint."""
    recipe = run.recipe
    if run.results or not (folder / STATE_FILE).exists():
        loaded = on_best_device(load(str(folder)))
        return loaded.model, loaded.tokenizer
    start = load_base(recipe.from_, recipe.task) if recipe.from_ else None
    tokenizer = start.tokenizer if start else load_tokenizer(folder / TOKENIZER, recipe.task == "translate")
    tokenizer.model_max_length = recipe.model.max_position_embeddings
    if recipe.task == "instruct":
        add_chat_template(tokenizer)
    model = build_model(recipe, make_config(recipe, tokenizer, start), start)
    model.load_state_dict(read_weights(folder / STATE_FILE), strict=False)  # it holds only what is trained
    return model.eval(), tokenizer


def examine(run: Run, model: Any, tokenizer: Any) -> list[Finding]:
    recipe, specimen, ended = run.recipe, run.specimen, run.results is not None
    seen = max((line.get("examples", 0) for line in run.log), default=0)
    epochs = seen / examples_in_epoch(run)
    findings = list(check_curves(run.log, recipe, model.config.vocab_size, epochs, ended))
    learning = not any(finding.name.startswith(("learning-rate", "too-short")) for finding in findings)

    for implementation in ("eager", "sdpa"):  # an edit may touch only one of them
        model.set_attn_implementation(implementation)
        findings += check_causality(model)
    if not recipe.from_:
        findings += check_activations(build_model(recipe, model.config, None))
    if specimen:
        findings += check_tokens(specimen, tokenizer, recipe)
    # A model that has only begun writes nonsense and ignores its source, and that is no fault yet.
    warmed_up = ended or any("valid_loss" in line for line in run.log)
    if specimen and warmed_up and all(torch.isfinite(weight).all() for weight in model.parameters()):
        if recipe.task == "translate" and learning:
            learned = epochs >= ENOUGH_EPOCHS and run.log[-1]["step"] >= 2 * ENOUGH_STEPS
            # Wrong pairs that the model has memorised look right, but those that it hasn't seen give them away.
            for rows in (specimen.rows, specimen.unseen_rows):
                findings += check_alignment(rows, model, tokenizer, learned)
        if ended or epochs >= ENOUGH_EPOCHS:
            findings += check_output(answer(model, tokenizer, specimen.questions))
    return list({finding.name: finding for finding in findings}.values())


def examples_in_epoch(run: Run) -> float:
    if run.specimen:
        return run.specimen.examples
    if not run.results:
        return math.inf
    tokens_in_example = run.recipe.batch.context if run.recipe.task == "lm" else None
    return run.results["data"]["train"] / (tokens_in_example or 1)
