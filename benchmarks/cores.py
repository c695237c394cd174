"""Training speed with each way of using the cores, on a quiet machine and beside one busy process."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import median

import psutil
import tyro

from benchmarks.running import MINITF, print_table
from minitf_train.monitor import read_log

LAUNCH = (sys.executable, "-m", "accelerate.commands.launch", Path(__file__).parents[1] / "train" / "run.py")
SHAPE = ("--minutes", 25, "--model.hidden-size", 128, "--model.dropout", 0, "--checks.checkpoint-seconds", 10**6)
PLAIN = ("--no-marks", "--dictionary", "none")  # which change the start-up and not the step
WARM_UP, TURN = 60, 20  # steps


def main(precision: str = "auto", rounds: int = 5) -> None:
    """The runs take turns, and medians count. Speeds are ratios to one thread on the quiet machine."""
    flags = (*PLAIN, *SHAPE, "--precision", precision)
    ways = {
        "One thread": ((*MINITF, "train", *flags), {"OMP_NUM_THREADS": "1"}),
        "`minitf train`": ((*MINITF, "train", *flags), {}),
        "`accelerate launch train/run.py`": ((*LAUNCH, *flags), {}),
    }
    quiet = defaultdict(list)
    busy = defaultdict(list)
    with ExitStack() as stack:
        runs = {name: stack.enter_context(started(*way)) for name, way in ways.items()}
        for run in runs.values():
            run.turn(WARM_UP)
        for _ in range(rounds):
            for name, run in runs.items():
                quiet[name].append(run.turn(TURN))
                with busy_process():
                    busy[name].append(run.turn(TURN))

    unit = median(quiet["One thread"])
    rows: list[dict[str, object]] = [
        {
            "way": name,
            "steps a second": f"{median(quiet[name]):.1f}",
            "quiet": f"{median(quiet[name]) / unit:.2f}",
            "beside a busy process": f"{median(busy[name]) / unit:.2f}",
        }
        for name in ways
    ]
    print_table(rows)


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
