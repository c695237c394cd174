"""Training speed with each way of using the cores, on a quiet machine and beside one busy process."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import median

import psutil
import tyro

from benchmarks.running import MINITF, print_table
from minitf_train.monitor import read_log

LAUNCH = (sys.executable, "-m", "accelerate.commands.launch", Path(__file__).parents[1] / "train" / "run.py")
SHAPE = ("--steps", 100_000, "--model.hidden-size", 128, "--model.dropout", 0, "--checks.checkpoint-seconds", 10**6)
PLAIN = ("--no-marks", "--dictionary", "none")  # which change the start-up and not the step
WARM_UP, TURN = 60, 20  # steps


def main(precision: str = "auto", earlier: str | None = None, rounds: int = 5, only_default: bool = False) -> None:
    """`earlier` is the `minitf` command of another version. The runs take turns, and medians count."""
    ours, ways = (*MINITF, "train", *PLAIN), {}
    ways["the default"] = ours, {}
    if not only_default:
        ways["`accelerate launch train/run.py`"] = (*LAUNCH, *PLAIN), {}
        ways["`--workers 1`, on threads"] = (*ours, "--workers", 1), {}
        ways["one thread"] = ours, {"OMP_NUM_THREADS": "1"}
    if earlier:
        ways["the earlier version"] = (*shlex.split(earlier), "train"), {}

    with ExitStack() as stack:
        runs = {
            name: stack.enter_context(started((*line, *SHAPE, "--precision", precision), env))
            for name, (line, env) in ways.items()
        }
        for run in runs.values():
            run.turn(WARM_UP)
        rates = {name: ([], []) for name in runs}
        for _ in range(rounds):
            for name, run in runs.items():
                rates[name][0].append(run.turn(TURN))
                if name in ("the default", "`--workers 1`, on threads") and not only_default:
                    with busy_process():
                        rates[name][1].append(run.turn(TURN))
    unit = median(list(rates.values())[-1 if only_default else 3][0])
    print_table(
        [
            {"way": name, "steps a second": f"{median(quiet):.1f}", "quiet": f"{median(quiet) / unit:.2f}"}
            | {"beside a busy process": f"{median(busy) / unit:.2f}" if busy else ""}
            for name, (quiet, busy) in rates.items()
        ]
    )


class Run:
    def __init__(self, process: psutil.Popen, log: Path) -> None:
        self.process, self.log = process, log

    def send(self, action: str) -> None:
        for each in (self.process, *self.process.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                getattr(each, action)()

    def line_from(self, step: int) -> dict[str, float]:
        while not (lines := [line for line in read_log(self.log) if line["step"] >= step]):
            if self.process.poll() is not None:
                raise SystemExit(f"This has failed: {shlex.join(self.process.args)}")
            time.sleep(0.2)
        return lines[0]

    def turn(self, steps: int) -> float:
        """Steps a second by the run's own clock, from its first line after the pause."""
        paused_at = max((line["step"] for line in read_log(self.log)), default=0)
        self.send("resume")
        first = self.line_from(paused_at + 1)
        last = self.line_from(int(first["step"]) + steps)
        self.send("suspend")
        return (last["step"] - first["step"]) / (last["seconds"] - first["seconds"])


@contextmanager
def started(command: tuple[object, ...], environment: dict[str, str]) -> Iterator[Run]:
    with tempfile.TemporaryDirectory() as folder:
        line = [*map(str, command), "--output-dir", folder]
        run = Run(
            psutil.Popen(line, env=os.environ | environment, stderr=subprocess.DEVNULL), Path(folder, "metrics.jsonl")
        )
        try:
            run.line_from(1)
            run.send("suspend")
            yield run
        finally:
            run.send("kill")
            run.process.wait()


@contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


if __name__ == "__main__":
    tyro.cli(main)
