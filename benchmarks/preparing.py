"""A translator's run, taken apart so that a benchmark can use its data and time its steps."""

import atexit
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from accelerate import Accelerator

from minitf_train.data.batches import Dataset
from minitf_train.distributed.devices import start_accelerator
from minitf_train.distributed.state import State
from minitf_train.folder import CHECKPOINT
from minitf_train.loop import train_step
from minitf_train.recipes.request import load_recipe
from minitf_train.recipes.schema import Recipe, ResolvedRecipe
from minitf_train.stages.preparing import Prepared
from minitf_train.tasks.translation.translation_task import TranslationTask
from minitf_train.trainer import prepare


def scratch_run() -> Path:
    """An empty run folder. It lasts until the benchmark ends, since it holds the tokens."""
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    (folder / CHECKPOINT).mkdir()
    return folder


def prepared_for(recipe: Recipe) -> Prepared:
    return prepare(start_accelerator("auto"), TranslationTask(), recipe, scratch_run())


def prepared_like(run: Path) -> Prepared:
    """The splits, the tokenizer and the shape of a finished run."""
    return prepared_for(load_recipe(run / "recipe.toml"))


def take_steps(
    accelerator: Accelerator, state: State, dataset: Dataset, batches: Iterable[np.ndarray], recipe: ResolvedRecipe
) -> None:
    for rows in batches:
        train_step(accelerator, state, dataset, rows, recipe, rate=1e-3)
