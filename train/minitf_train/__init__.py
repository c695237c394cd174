"""Making a model. Nothing here imports torch until a run has been checked and its folder claimed."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

from minitf_hub import load
from minitf_hub.console import is_main_process
from minitf_hub.corpus.sources import check_sources
from minitf_hub.errors import UserError
from minitf_hub.store.layout import RECIPE_FILE, check_model_name
from minitf_train.folder import Run, claim
from minitf_train.recipes.request import requested_recipe, save_recipe

__all__ = ["Run", "UserError", "sweep", "train"]

if TYPE_CHECKING:
    from minitf_train.lab.sweep import Sweep
    from minitf_train.tasks.task import Task

ONE_AT_A_TIME = Lock()  # torch's seed and Accelerate's state belong to the whole process


def train(
    recipe: str | Path | None = None,
    *,
    output_dir: str | Path | None = None,
    device: str | None = None,
    trust_remote_code: bool = False,
    resume: bool = False,
    push_to_hub: str | None = None,
    public: bool = False,
    report_to: Sequence[str] = (),
    _task: "Task | None" = None,  # a sweep's, which prepares the data once for all its runs
    **settings: Any,
) -> Run:
    """Train a model, as `minitf train` does. The `settings` are a recipe's keys, with `from_` for `from`.

    train(data="pairs.tsv", minutes=3, model={"hidden_size": 96})
    """
    wanted = Path(output_dir).expanduser() if output_dir else None
    name, request = requested_recipe(recipe, settings, resume, wanted)
    base = request.from_
    trackers = [report_to] if isinstance(report_to, str) else report_to
    if base and (wanted or Path("runs")).resolve().is_relative_to(base):
        raise UserError(f"The run would be written inside {base}, which must stay as it is. Use another --output-dir.")
    if "WORLD_SIZE" not in os.environ:  # of several processes, the first finds these faults later, and tells the rest
        check_sources([*request.data, *request.valid, *request.test])
        if base:
            check_model_name(base)
    for tracker in trackers:
        if not find_spec(tracker):  # Accelerate would pass over it without a word
            raise UserError(f"--report-to {tracker} needs its library. Install it with: pip install {tracker}")
    if push_to_hub and is_main_process():
        from minitf_hub.store.push import check_destination, local_base_error, push

        if base and request.lora and Path(base).is_dir():
            raise local_base_error(base, "--from")
        push_to_hub = check_destination(push_to_hub, public)

    with ONE_AT_A_TIME, claim(wanted, name, resume) if is_main_process() else nullcontext() as folder:
        if folder and not resume:
            save_recipe(request, folder / RECIPE_FILE)  # before the slow imports: from here on, resuming works

        from minitf_train.trainer import run_training

        run = run_training(request, folder, trackers, device, trust_remote_code, _task)
    if push_to_hub and folder:
        saved = load(folder, device="cpu", trust_remote_code=trust_remote_code).saved
        return replace(run, summary=f"{run.summary}\nUploaded to {push(saved, folder, push_to_hub, public)}")
    return run


def sweep(
    recipe: str | Path | None = None,
    *,
    vary: Mapping[str, Sequence[Any]] | None = None,
    seeds: int = 1,
    output_dir: str | Path,
    device: str | None = None,
    trust_remote_code: bool = False,
    **settings: Any,
) -> "Sweep":
    """Train each combination of the varied settings with each seed, as `minitf sweep` does.

    sweep(vary={"model.positions": ["rotary", "none"]}, seeds=3, minutes=1, output_dir="runs/positions")
    """
    from minitf_train.lab.grid import plan_grid

    grid = plan_grid(recipe, vary or {}, seeds, settings, Path(output_dir).expanduser())

    from minitf_train.lab.sweep import run_sweep

    return run_sweep(grid, partial(train, recipe, device=device, trust_remote_code=trust_remote_code))
