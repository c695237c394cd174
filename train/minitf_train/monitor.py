"""Showing and logging a run as it goes: the progress bar, `metrics.jsonl`, and any trackers."""

import json
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm

from minitf_hub.console import is_main_process, say
from minitf_hub.files.output import write_atomically
from minitf_train.checkpoint import Progress

LOG_EVERY = 10  # steps
SAMPLE_EVERY = 0.19  # of the budget, at a validation
SAMPLING_SHARE = 0.01  # of the time; while samples have taken more, none are made

Sample = Callable[[], list[tuple[str, str]]]  # some fixed inputs, and what the model now generates for them


class Monitor:
    def __init__(
        self, path: Path, progress: Progress, fraction: float, sample: Sample, track: Callable[..., None]
    ) -> None:
        self.sample, self.sampled_at, self.track = sample, -1.0, track
        self.sampling = 0.0  # seconds
        self.path, self.progress, self.active = path, progress, is_main_process()
        self.bar = tqdm(
            total=1.0,
            initial=min(fraction, 1.0),
            bar_format="{percentage:3.0f}%|{bar}| {remaining} left{postfix}",
            smoothing=0,
            mininterval=0.5,
            miniters=0,
            dynamic_ncols=True,
            leave=False,
            disable=not (self.active and sys.stderr.isatty()),  # a log gets the validation lines only
        )
        if self.active:  # Steps after the checkpoint are about to be taken again.
            kept = (line for line in read_log(path) if line["step"] <= progress.step)
            write_atomically(path, "".join(json.dumps(line) + "\n" for line in kept).encode())

    def step(self, fraction: float, **figures: float | None) -> None:
        progress = self.progress
        self.bar.set_postfix_str(f"epoch {progress.epoch + 1}, loss {progress.train_loss:.2f}", refresh=False)
        self.bar.update(min(fraction, 1.0) - self.bar.n)
        valid_loss = figures.get("valid_loss")
        if valid_loss is not None:
            best = "  (best)" if progress.best_step == progress.step else ""
            remaining = tqdm.format_interval(progress.seconds * max(0, 1 / fraction - 1))
            left = "" if sys.stderr.isatty() else f"  {remaining} left"
            losses = f"loss {progress.train_loss:.3f}  validation loss {valid_loss:.3f}"
            say(f"{min(fraction, 1):4.0%}  step {progress.step:,}  {losses}{left}{best}")
        if self.active and (progress.step == 1 or progress.step % LOG_EVERY == 0 or valid_loss is not None):
            known = {name: value for name, value in figures.items() if value is not None}
            self.track(known, step=progress.step)
            line: dict[str, Any] = {"seconds": round(progress.seconds, 2), "examples": progress.examples_seen, **known}
            due = fraction - self.sampled_at >= SAMPLE_EVERY and self.sampling <= SAMPLING_SHARE * progress.seconds
            if valid_loss is not None and (fraction >= 1 or due):
                started = time.perf_counter()
                line["samples"], self.sampled_at = self.sample(), fraction
                self.sampling += time.perf_counter() - started
            self.write({"step": progress.step, **line})

    def diverged(self) -> None:
        if self.active:
            self.write({"step": self.progress.step + 1, "diverged": True})

    def write(self, line: dict[str, Any]) -> None:
        with self.path.open("a", encoding="utf-8", newline="\n") as file:
            file.write(json.dumps(line) + "\n")

    def close(self) -> None:
        self.bar.close()


def read_log(path: Path) -> list[dict[str, Any]]:
    """The lines that are whole. The last may be half written, and after a crash any may be damaged."""
    log = []
    for text in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):
            if isinstance(line := json.loads(text), dict) and isinstance(line.get("step"), int):
                log.append(line)
    return log
