"""Showing and logging a run as it goes: the progress bar, `metrics.jsonl`, and any trackers."""

import json
import math
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm

from minitf_hub.console import is_main_process, say
from minitf_hub.formats.output import write_atomically
from minitf_train.progress import Diverged, Schedule

LOG_EVERY = 10  # steps
SAMPLE_EVERY = 0.19  # of the budget, at a validation
SAMPLING_SHARE = 0.01  # of the time; while samples have taken more, none are made

Sample = Callable[[], list[tuple[str, str]]]  # some fixed inputs, and what the model now generates for them


class Monitor:
    """A context manager, so that it can log how a run ended."""

    def __init__(self, path: Path, schedule: Schedule, sample: Sample, track: Callable[..., None]) -> None:
        self.path = path
        self.schedule = schedule
        self.progress = schedule.progress
        self.sample = sample
        self.track = track
        self.sampled_at = -1.0  # as a share of the budget
        self.sampling_seconds = 0.0
        self.active = is_main_process()
        self.bar = tqdm(
            total=1.0,
            initial=min(schedule.fraction, 1.0),
            bar_format="{percentage:3.0f}%|{bar}| {remaining} left{postfix}",
            smoothing=0,
            mininterval=0.5,
            miniters=0,
            dynamic_ncols=True,
            leave=False,
            disable=not (self.active and sys.stderr.isatty()),  # a log gets the validation lines only
        )

    def __enter__(self) -> "Monitor":
        if self.active:  # Steps after the checkpoint are about to be taken again.
            kept = (line for line in read_log(self.path) if line["step"] <= self.progress.step)
            write_atomically(self.path, "".join(json.dumps(line) + "\n" for line in kept).encode())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.bar.close()
        progress, recipe = self.progress, self.schedule.recipe
        if isinstance(error, Diverged) and self.active:
            self.write({"step": progress.step + 1, "diverged": True})
        elif error is None and self.schedule.fraction < 1:
            say(f"Stopped early, since the model was overfitting. The weights of step {progress.best_step:,} are kept.")
        elif error is None and recipe.minutes and progress.seconds < 60 * recipe.minutes:
            say(f"Ended after {recipe.max_epochs:g} epochs, which is enough for this data. For more, give --epochs.")

    def step(self, **figures: float | None) -> None:
        progress = self.progress
        self.bar.set_postfix_str(f"epoch {progress.epoch + 1}, loss {progress.train_loss:.2f}", refresh=False)
        self.bar.update(min(self.schedule.fraction, 1.0) - self.bar.n)
        known = {name: value for name, value in figures.items() if value is not None and math.isfinite(value)}
        validated = "valid_loss" in known
        if validated:
            self.show_validation(known["valid_loss"])
        if self.active and (progress.step == 1 or progress.step % LOG_EVERY == 0 or validated):
            self.track(known, step=progress.step)
            line = {"step": progress.step, "seconds": round(progress.seconds, 2), "examples": progress.examples_seen}
            self.write(line | known | (self.samples_if_due() if validated else {}))

    def show_validation(self, valid_loss: float) -> None:
        progress, fraction = self.progress, min(self.schedule.fraction, 1)
        line = f"{fraction:4.0%}  step {progress.step:,}  loss {progress.train_loss:.3f}"
        line += f"  validation loss {valid_loss:.3f}"
        if not sys.stderr.isatty():  # where the bar would say it
            line += f"  {tqdm.format_interval(progress.seconds * (1 / fraction - 1))} left"
        if progress.best_step == progress.step:
            line += "  (best)"
        say(line)

    def samples_if_due(self) -> dict[str, Any]:
        fraction = self.schedule.fraction
        is_affordable = self.sampling_seconds <= SAMPLING_SHARE * self.progress.seconds
        if fraction < 1 and not (fraction - self.sampled_at >= SAMPLE_EVERY and is_affordable):
            return {}
        started = time.perf_counter()
        samples = self.sample()
        self.sampled_at = fraction
        self.sampling_seconds += time.perf_counter() - started
        return {"samples": samples}

    def write(self, line: dict[str, Any]) -> None:
        with self.path.open("a", encoding="utf-8", newline="\n") as file:
            file.write(json.dumps(line) + "\n")


def read_log(path: Path) -> list[dict[str, Any]]:
    """The lines that are whole. The last may be half written, and after a crash any may be damaged."""
    log = []
    for text in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):
            if isinstance(line := json.loads(text), dict) and isinstance(line.get("step"), int):
                log.append(line)
    return log
