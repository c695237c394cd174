"""Every check that applies to a run, whether it has finished, has failed or is still going."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from minitf_hub import load
from minitf_hub.errors import UserError
from minitf_hub.formats.text_files import read_json
from minitf_hub.store.card import read_results
from minitf_hub.store.layout import RECIPE_FILE
from minitf_hub.store.saved_model import load_tokenizer
from minitf_hub.store.weights import load_base
from minitf_train.checkpoint import read_groups, read_record
from minitf_train.doctor.curve_checks import ENOUGH_EPOCHS, ENOUGH_STEPS, Log, check_curves
from minitf_train.doctor.data_checks import DataSample, check_alignment, check_tokens, read_data_sample
from minitf_train.doctor.finding import Finding
from minitf_train.doctor.model_checks import check_activations, check_answers, check_causality, check_wiring
from minitf_train.folder import DATA_SAMPLE_FILE, METRICS_FILE, SAMPLES_FILE, STATE_FILE, TOKENIZER
from minitf_train.model import new_model, with_weights
from minitf_train.monitor import read_log
from minitf_train.recipes.request import load_resolved
from minitf_train.recipes.schema import ResolvedRecipe
from minitf_train.tasks.by_name import TASKS
from minitf_train.tasks.task import Answer

OFTEN_RIGHT = 30  # BLEU, or percent of exact matches


@dataclass(frozen=True)
class RunRecord:
    folder: Path
    recipe: ResolvedRecipe
    log: Log
    data_sample: DataSample | None  # it goes when checkpoint/ is deleted
    results: dict[str, Any] | None  # None until the run has ended
    samples: Sequence[Answer]  # the saved model's output for the test set


def read_run(folder: Path) -> RunRecord:
    if not (folder / RECIPE_FILE).is_file():
        raise UserError(f"{folder} isn't the folder of a run: it has no {RECIPE_FILE}.")
    if not (folder / METRICS_FILE).is_file():
        raise UserError(f"{folder} has no {METRICS_FILE}: training hasn't begun, so there is nothing to examine yet.")
    log, results = read_log(folder / METRICS_FILE), read_results(folder)
    if results and log and (log[-1]["step"] > results["steps"] or log[-1].get("diverged")):
        results = None  # resumed since
    stored = read_json(folder / SAMPLES_FILE)["samples"] if results and (folder / SAMPLES_FILE).exists() else []
    samples = [Answer(**each) for each in stored]
    return RunRecord(folder, load_resolved(folder), log, read_data_sample(folder / DATA_SAMPLE_FILE), results, samples)


def model_so_far(
    folder: Path, run: RunRecord, device: str | None, trust: bool
) -> tuple[PreTrainedModel, PreTrainedTokenizerFast]:
    """The saved model and its tokenizer or, before the run has ended, those of its checkpoint."""
    if run.results or not (folder / STATE_FILE).exists():
        loaded = load(folder, device=device, trust_remote_code=trust)
        return loaded.model, loaded.tokenizer
    recipe, task = run.recipe, TASKS[run.recipe.task]
    base_digest = read_record(folder / STATE_FILE)["identity"].get("from")
    base = load_base(recipe.from_, base_digest, trust) if recipe.from_ else None
    tokenizer = base.tokenizer if base else load_tokenizer(folder / TOKENIZER, task.kind)
    tokenizer.model_max_length = recipe.model.max_position_embeddings
    stored = read_groups(folder / STATE_FILE)
    return with_weights(new_model(recipe, task, tokenizer, base), stored["best"] or stored["weights"]), tokenizer


def examine(run: RunRecord, model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast) -> list[Finding]:
    recipe = run.recipe
    data_sample = run.data_sample
    ended = run.results is not None
    task = TASKS[recipe.task]
    seen = max((line.get("examples", 0) for line in run.log), default=0)
    epochs = seen / examples_in_epoch(run)
    findings = list(check_curves(run.log, recipe, model.config.vocab_size, task.poor_loss, epochs, ended))
    learning = not any(finding.name.startswith(("learning-rate", "too-short", "stalled")) for finding in findings)

    for implementation in ("eager", "sdpa"):  # an edit may touch only one of them
        model.set_attn_implementation(implementation)
        findings += check_causality(model)
    if not recipe.from_:
        torch.manual_seed(recipe.seed)
        untrained = type(model)(model.config)
        if wiring := list(check_wiring(untrained)):
            return wiring  # whatever else is wrong follows from this, and no setting would help
        findings += check_activations(untrained)
    if data_sample:
        findings += check_tokens(data_sample, tokenizer, recipe)
    # A model that has only begun generates nonsense and ignores its source, and that is no fault yet.
    warmed_up = ended or any("valid_loss" in line for line in run.log)
    if data_sample and warmed_up and all(torch.isfinite(weight).all() for weight in model.parameters()):
        if data_sample.excerpt.unseen_rows and learning:
            learned = epochs >= ENOUGH_EPOCHS and run.log[-1]["step"] >= 2 * ENOUGH_STEPS
            # Wrong pairs that the model has memorised look right, but those that it hasn't seen give them away.
            both = (data_sample.excerpt.rows, data_sample.excerpt.unseen_rows)
            found = [finding for rows in both for finding in check_alignment(rows, model, tokenizer, learned)]
            definite = [finding for finding in found if finding.name != "too-weak-to-tell"]
            findings += definite or (found if is_weak(run) else [])
        if ended or epochs >= ENOUGH_EPOCHS:
            findings += check_answers(task.sample(model, tokenizer, data_sample.excerpt.questions))
    return list({finding.name: finding for finding in findings}.values())


def is_weak(run: RunRecord) -> bool:
    """Where all targets are much alike, even a good model needs its source for only a few tokens."""
    if not run.results:
        return False
    valid = run.results["valid"]
    return valid.get("bleu", 100 * valid.get("exact_match", 0)) < OFTEN_RIGHT


def examples_in_epoch(run: RunRecord) -> float:
    if run.data_sample:
        return run.data_sample.examples
    if not run.results:
        return math.inf
    tokens_in_example = run.recipe.batch.context if TASKS[run.recipe.task].unit == "tokens" else None
    return run.results["data"]["train"] / (tokens_in_example or 1)
