"""The end of a run: its scores, `results.json`, the card, and what is printed."""

import json
from pathlib import Path
from typing import Any

from minitf_hub.card import write_card
from minitf_hub.layout import RESULTS_FILE
from minitf_hub.load import Loaded, load_translator
from minitf_train.checkpoint import State
from minitf_train.console import say
from minitf_train.folder import staged
from minitf_train.preparation import Prepared
from minitf_train.scoring import score, summarise

RESULTS_FORMAT = 1
SAMPLES = 5


def report(state: State, prepared: Prepared, start: Loaded | None, machine: str, folder: Path) -> None:
    """Score the model as users will load it, and write the results and the card."""
    say("Translating the held-out pairs.")
    saved, test_pairs = load_translator(str(folder)), prepared.held_out["test"]
    test, translations = score(saved.model, saved.tokenizer, test_pairs)
    valid = score(saved.model, saved.tokenizer, prepared.held_out["valid"])[0]
    progress, (trained, total) = state.progress, state.count_weights()
    results: dict[str, Any] = {
        "format": RESULTS_FORMAT,
        "test": test,
        "valid": {"loss": progress.best_valid_loss, **valid},
        **({"test_before": score(start.model.to(saved.model.device), start.tokenizer, test_pairs)[0]} if start else {}),
        "examples_seen": progress.examples_seen,
        "steps": progress.step,
        "best_step": progress.best_step,
        "train_seconds": round(progress.seconds, 1),
        "parameters": total,
        "trained_parameters": trained,
        "hardware": machine,
        "data": prepared.data_report,
    }
    with staged(folder) as stage:
        (stage / RESULTS_FILE).write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")
        write_card(stage, saved, results, base=start)

    for index in range(0, len(test_pairs), len(test_pairs) // SAMPLES + 1):
        pair = test_pairs[index]
        print(f"{pair.source}\n  model:     {translations[index]}\n  reference: {pair.target}")
    print()
    if start:
        print(f"Before: {summarise(results['test_before'])}")
    print(f"{'After: ' if start else 'Test:'} {summarise(test)}")
    if test["unfinished"]:
        say(f"{test['unfinished']:,} translations reached the length limit before they ended. Train for longer.")
