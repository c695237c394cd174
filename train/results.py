"""The end of a run: its scores, `results.json`, the card, the report, and what is printed."""

import json
from pathlib import Path
from typing import Any

from minitf_hub.card import write_card
from minitf_hub.layout import RESULTS_FILE
from minitf_hub.load import Loaded, load, on_best_device
from minitf_train.checkpoint import State
from minitf_train.console import say
from minitf_train.doctor.examination import examine, read_run
from minitf_train.doctor.finding import describe
from minitf_train.folder import REPORT_FILE, staged
from minitf_train.preparation import Prepared
from minitf_train.report import render_report
from minitf_train.storage import write_atomically
from minitf_train.tasks.by_name import TASKS
from minitf_train.terminal import show

RESULTS_FORMAT = 1


def report(state: State, prepared: Prepared, start: Loaded | None, machine: str, folder: Path) -> None:
    """Score the model as users will load it, and write the results and the card."""
    say("Scoring the held-out data.")
    task, saved, held_out = TASKS[prepared.recipe.task], on_best_device(load(str(folder))), prepared.held_out
    test, samples = task.test(saved.model, saved.tokenizer, held_out["test"])
    only_validated = held_out["test"] is held_out["valid"]
    valid = test if only_validated else task.measure(saved.model, saved.tokenizer, held_out["valid"])
    before = task.measure(on_best_device(start).model, saved.tokenizer, held_out["test"]) if start else None
    progress, (trained, total) = state.progress, state.count_weights()
    results: dict[str, Any] = {
        "format": RESULTS_FORMAT,
        "task": prepared.recipe.task,
        "test": test,
        "valid": {"loss": progress.best_valid_loss, **valid},
        **({"test_before": before} if before else {}),
        "examples_seen": progress.examples_seen,
        "steps": progress.step,
        "best_step": progress.best_step,
        "train_seconds": round(progress.seconds, 1),
        "parameters": total,
        "trained_parameters": trained,
        "hardware": machine,
        "data": prepared.specimen.data,
    }
    with staged(folder) as stage:
        (stage / RESULTS_FILE).write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")
        write_card(stage, saved, results, base=start)

    show("\n".join([*samples, "", ""]))
    if before:
        print(f"Before: {task.summarise(before)}")
    title = "Validation:" if only_validated else "Test:"
    print(f"{'After: ' if before else title} {task.summarise(test)}")
    if unfinished := test.get("unfinished"):
        say(f"{unfinished:,} of the model's texts reached the length limit before they ended.")
    run = read_run(folder)
    findings = examine(run, saved.model, saved.tokenizer)
    write_atomically(folder / REPORT_FILE, render_report(run, findings).encode())
    print(f"\n{describe(findings)}\nThe curves and the samples are in {folder / REPORT_FILE}")
