"""The stages after training: saving the model, scoring it, and writing its card and its report."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from transformers import PreTrainedModel

from minitf_hub.console import say
from minitf_hub.inference.torch_engine import on_device
from minitf_hub.store.card import current_card, make_card, read_results
from minitf_hub.store.layout import RESULTS_FILE
from minitf_hub.store.saved_model import SavedModel
from minitf_hub.store.weights import load_model, save_adapter, weights_digest
from minitf_train.distributed.state import State
from minitf_train.doctor.examination import examine, read_run
from minitf_train.doctor.finding import Finding
from minitf_train.doctor.report import render_report
from minitf_train.folder import REPORT_FILE, SAMPLES_FILE
from minitf_train.stages.accounting import usage
from minitf_train.stages.preparing import Prepared
from minitf_train.tasks.causal import held_out_loss
from minitf_train.tasks.task import Answer, Task, a_few

RESULTS_FORMAT = 1
CHOSE_THE_CHECKPOINT = (
    "This text also chose the checkpoint, so its score is a little flattering. For an independent one, give --test."
)
WORSE_THAN_ITS_BASE = (
    "The fine-tune is worse than its base model on the test data: {}. Keep the base, or try more data or a lower "
    "--optim.learning-rate."
)


class Scored(NamedTuple):
    results: dict[str, Any]  # the content of results.json
    samples: list[Answer]  # the model's output for the test set
    summary: str  # of both, in words


def model_to_replace(prepared: Prepared, folder: Path, trust: bool) -> SavedModel | None:
    """The one that a resumed run saved when it ended before."""
    if not read_results(folder):
        return None
    base = prepared.base.name if prepared.base and prepared.recipe.lora else None
    return load_model(str(folder), base, trust)


def name_in_earlier(replaced: SavedModel | None) -> str | None:
    return weights_digest(replaced.model)[:12] if replaced else None


def save_model(model: PreTrainedModel, prepared: Prepared, folder: Path) -> None:
    if prepared.base and prepared.recipe.lora:
        save_adapter(model, prepared.base, folder)
    else:
        model.save_pretrained(folder)
    prepared.tokenizer.save_pretrained(folder)


def score(task: Task, prepared: Prepared, state: State, saved: SavedModel, hardware: str) -> Scored:
    say("Scoring the held-out data.")
    held_out = prepared.encoded.held_out
    test, samples = task.score(saved, held_out["test"], with_samples=True)
    only_validated = held_out["test"] is held_out["valid"]
    valid = test if only_validated else task.score(saved, held_out["valid"])[0]
    task.calibrate(saved, valid)
    compared = compare_with_base(task, prepared, saved)

    notes = []
    if only_validated:
        notes.append(CHOSE_THE_CHECKPOINT)
    if compared and (regression := task.regression(compared["test_before"], test)):
        notes.append(WORSE_THAN_ITS_BASE.format(regression))
    if unfinished := test.get("unfinished"):
        say(f"{unfinished:,} of the model's texts reached the length limit before they ended.")

    progress = state.progress
    trained, total = state.count_parameters()
    results = {
        "format": RESULTS_FORMAT,
        "task": prepared.recipe.task,
        "test": test,
        "valid": valid if "loss" in valid else {"loss": whole_validation_loss(prepared, saved), **valid},
        **compared,
        "notes": notes,
        "examples_seen": progress.examples_seen,
        **usage(saved.model, prepared.encoded.train, progress.examples_seen, prepared.recipe.lora),
        "steps": progress.step,
        "best_step": progress.best_step,
        "train_seconds": round(progress.seconds, 1),
        "parameters": total,
        "trained_parameters": trained,
        "hardware": hardware,
        "data": prepared.counts,
    }
    lines = [*map(str, a_few(samples)), "", *score_lines(task, results, only_validated), *notes]
    return Scored(results, samples, "\n".join(lines))


def whole_validation_loss(prepared: Prepared, saved: SavedModel) -> float:
    """A short run validates on a part of the data that depends on its speed, and that wouldn't compare."""
    nats, tokens = held_out_loss(saved.model, prepared.encoded.valid)
    return nats / tokens


def compare_with_base(task: Task, prepared: Prepared, saved: SavedModel) -> dict[str, Any]:
    """The base model's score on the new data, and both models' on its old domain."""
    base = prepared.base
    if base is None:
        return {}
    on_device(base, saved.model.device.type)
    held_out = prepared.encoded.held_out
    compared: dict[str, Any] = {"test_before": task.score(base, held_out["test"])[0]}
    if "old" in held_out:
        caveat = {} if prepared.old_test_is_unseen else {"maybe_trained_on": True}
        compared["old_domain"] = {
            "before": task.score(base, held_out["old"])[0] | caveat,
            "after": task.score(saved, held_out["old"])[0] | caveat,
        }
    return compared


def score_lines(task: Task, results: dict[str, Any], only_validated: bool) -> list[str]:
    test = task.summarise(results["test"])
    if "test_before" not in results:
        return [f"Validation: {test}" if only_validated else f"Test: {test}"]
    lines = [f"Before: {task.summarise(results['test_before'])}", f"After:  {test}"]
    for when, scores in results.get("old_domain", {}).items():
        lines.append(f"The old domain, {when + ':':<7} {task.summarise(scores)}")
    return lines


def write_results(scored: Scored, saved: SavedModel, base: SavedModel | None, replaced: SavedModel | None) -> None:
    """The card keeps what the user has written in that of the `replaced` model."""
    folder = saved.folder
    (folder / RESULTS_FILE).write_text(json.dumps(scored.results, indent=2) + "\n", encoding="utf-8")
    make_card(saved, scored.results, base).save(folder, current_card(replaced, base) if replaced else None)
    samples = {"format": 1, "samples": [sample._asdict() for sample in scored.samples]}
    (folder / SAMPLES_FILE).write_text(json.dumps(samples, ensure_ascii=False), encoding="utf-8")


def write_report(scored: Scored, saved: SavedModel, run_folder: Path) -> list[Finding]:
    record = replace(read_run(run_folder), results=scored.results, samples=scored.samples)
    findings = examine(record, saved.model, saved.tokenizer)
    (saved.folder / REPORT_FILE).write_text(render_report(record, findings), encoding="utf-8")
    return findings
