"""A run's folder: claiming it, so that no run overwrites a model or shares a folder, and filling it."""

import html
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from minitf_hub.console import say, stop_requests
from minitf_hub.errors import UserError
from minitf_hub.formats.output import follow_umask, new_folder
from minitf_hub.store.layout import EARLIER, RECIPE_FILE, RESULTS_FILE, resume_command

CHECKPOINT = "checkpoint"
STATE_FILE = f"{CHECKPOINT}/state.safetensors"
TOKENIZER = f"{CHECKPOINT}/tokenizer"
DATA_SAMPLE_FILE = f"{CHECKPOINT}/specimen.json"
METRICS_FILE = "metrics.jsonl"
REPORT_FILE = "report.html"
SAMPLES_FILE = "samples.json"


@dataclass(frozen=True)
class Run:
    """A finished run. Where several processes trained it, only the main one has its results."""

    folder: Path
    results: dict[str, Any] = field(default_factory=dict, repr=False)  # as in results.json
    summary: str = field(default="", repr=False)  # samples, scores and the doctor's findings, in words

    def _repr_html_(self) -> str:
        """What a notebook shows. The frame keeps the report's styles from the rest of the page."""
        report = html.escape((self.folder / REPORT_FILE).read_text(encoding="utf-8"))
        return f'<iframe sandbox srcdoc="{report}" style="width: 100%; height: 50rem; border: 0"></iframe>'


@contextmanager
def claim(wanted: Path | None, name: str, resume: bool) -> Iterator[Path]:
    """Hold the folder until the run ends. If a new run fails before its first checkpoint, nothing is left behind."""
    folder = wanted or first_free(name)
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Give --output-dir a new or empty folder.")
    names = {path.name for path in folder.glob("*")} - {f".{name}.partial" for name in (RECIPE_FILE, METRICS_FILE)}
    if resume and not (folder / STATE_FILE).exists() and names - {CHECKPOINT, RECIPE_FILE, METRICS_FILE}:
        raise UserError(f"{folder} has no {STATE_FILE} to go on from. To train its model further, give it as --from.")
    # A run that was killed while claiming its folder leaves only the lock.
    if not resume and (names - {CHECKPOINT} or any(path.name != "lock" for path in (folder / CHECKPOINT).glob("*"))):
        advice = f" To go on with that run: {resume_command(folder)}" if RECIPE_FILE in names else ""
        raise UserError(f"{folder} isn't empty, and nothing in it will be overwritten. Name another folder.{advice}")

    made_here = not wanted or not folder.exists()
    (folder / CHECKPOINT).mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / CHECKPOINT / "lock")  # the system releases it when its process dies, however it dies
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise UserError(f"Another run is using {folder}. Wait for it, or name another folder.") from None
    try:
        yield folder
    finally:
        for tokens in (folder / CHECKPOINT).glob("*.tokens"):  # the whole corpus, which resuming writes again
            tokens.unlink()
        lock.release()
        if not resume and not (folder / STATE_FILE).exists():
            shutil.rmtree(folder / CHECKPOINT, ignore_errors=True)
            for written in (RECIPE_FILE, METRICS_FILE):
                (folder / written).unlink(missing_ok=True)
            if made_here:
                with suppress(OSError):
                    folder.rmdir()


def first_free(name: str) -> Path:
    for number in count(1):
        folder = Path("runs", name if number == 1 else f"{name}-{number}")
        folder.parent.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            folder.mkdir()  # only one of two runs started together succeeds
            return folder
    raise AssertionError


@contextmanager
def staged(folder: Path, replaced: str | None) -> Iterator[Path]:
    """Files written to the yielded folder move into `folder` together, once all of them are whole.

    The model that was there is kept under the name `replaced`, since adapters may have been made from it.
    """
    stage = folder / CHECKPOINT / "stage"
    shutil.rmtree(stage, ignore_errors=True)
    stage.mkdir()
    try:
        yield stage
        follow_umask(stage)
        names = sorted((file.name for file in stage.iterdir()), key=RESULTS_FILE.__eq__)  # it marks the run as ended
        if replaced:
            keep_earlier_model(folder, names, folder / EARLIER / replaced)
        with stop_requests():
            for name in names:
                (stage / name).replace(folder / name)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def keep_earlier_model(folder: Path, names: list[str], earlier: Path) -> None:
    if earlier.exists():
        return
    with new_folder(earlier) as copy:
        for file in {*(folder / name for name in names), *folder.glob("*.py")}:
            if file.exists():
                shutil.copy(file, copy)
    say(f"The model that this one replaces is kept in {earlier}, where its adapters find it.")
