"""Running `minitf` as users do, and measuring it from outside."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import psutil

MINITF = (sys.executable, "-m", "minitf_train")


class Measured(NamedTuple):
    seconds: float
    gigabytes: float  # the peak resident memory of all its processes, sampled twice a second
    status: int
    output: str


def measure(*arguments: object, until: Callable[[], bool] = lambda: False) -> Measured:
    """Run a `minitf` command to its end, or stop it once `until` holds."""
    with tempfile.TemporaryFile() as log:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen([*MINITF, *map(str, arguments)], stdout=log, stderr=log)
        while process.poll() is None and not until():
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(map(memory_of, (process, *process.children()))))
            time.sleep(0.5)
        seconds, status = time.perf_counter() - started, process.poll() or 0
        with suppress(psutil.NoSuchProcess):
            process.kill()
        process.wait()
        log.seek(0)
        return Measured(seconds, peak / 1e9, status, log.read().decode())


def memory_of(process: psutil.Process) -> int:
    """On Linux, a page that several processes share is divided among them."""
    return process.memory_full_info().pss if sys.platform == "linux" else process.memory_info().rss


def train(folder: Path, *flags: object) -> dict[str, Any]:
    """The run's results.json, with the whole command's time and memory."""
    run = measure("train", "--output-dir", folder, *flags)
    if run.status:
        raise SystemExit(run.output)
    (folder / "train.log").write_text(run.output, encoding="utf-8")
    return json.loads((folder / "results.json").read_bytes()) | {"seconds": run.seconds, "gigabytes": run.gigabytes}


def evaluate(model: Path, data: Sequence[object], *flags: object) -> dict[str, Any]:
    command = [*MINITF, *map(str, ("evaluate", model, "--json", *flags, "--data", *data))]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def take_turns(jobs: list[Callable[[], object]], rounds: int, warm_up: bool = True) -> list[float]:
    """Each job's median seconds, after a round that only warms up."""

    def seconds(job: Callable[[], object]) -> float:
        started = time.perf_counter()
        job()
        return time.perf_counter() - started

    timings = [[seconds(job) for job in jobs] for _ in range(warm_up + rounds)]
    return [median(column) for column in zip(*timings[warm_up:], strict=True)]


def beside_floor(seconds: float, least: float) -> str:
    return f"{seconds:.2f} s, {seconds / least:.1f} times"


def print_table(rows: Sequence[dict[str, object]]) -> None:
    """As Markdown, ready for the docs."""
    for cells in (rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print(f"| {' | '.join(map(str, cells))} |")
