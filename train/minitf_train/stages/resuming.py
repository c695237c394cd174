"""Going on from a checkpoint, once it is certain that this is still the same run."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from minitf_hub.console import say
from minitf_hub.errors import UserError
from minitf_hub.store.card import read_card, read_results
from minitf_hub.store.layout import resume_command
from minitf_train.checkpoint import load_checkpoint, read_record
from minitf_train.data.batches import Dataset
from minitf_train.data.sampler import BatchSampler
from minitf_train.distributed.state import State
from minitf_train.folder import STATE_FILE
from minitf_train.progress import Progress, Schedule
from minitf_train.recipes.request import check_identity, check_settings, load_resolved
from minitf_train.recipes.schema import Recipe, ResolvedRecipe
from modeling_minitf.fingerprint import agrees


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    recipe: ResolvedRecipe
    record: dict[str, Any]  # the part of its checkpoint that isn't tensors

    def check_same_run(self, request: Recipe, identity: dict[str, str], model_class: type) -> None:
        check_settings(self.recipe, request, self.folder)
        check_identity(self.record["identity"], identity, request)
        if self.record.get("fingerprint") and not agrees(model_class, self.record["fingerprint"]):
            raise UserError(
                f"The model's code has been edited since {self.folder} began. Undo that, or start a new run."
            )
        read_card(self.folder)  # a broken one should fail now, and not after training

    def check_budget_is_left(self, recipe: ResolvedRecipe, train: Dataset) -> None:
        progress = Progress(**self.record["progress"])
        used = Schedule(recipe, progress, BatchSampler(train, recipe)).fraction
        overfitted = bool(recipe.checks.patience and progress.stop_step)
        if recipe.budget == self.recipe.budget:
            results = read_results(self.folder)
            is_scored = results is not None and results["steps"] == progress.step  # or it still has that to do
            is_spent = is_scored and (used >= 1 or overfitted)
        else:
            is_spent = used >= 1
        if not is_spent:
            return

        amount, unit = recipe.budget
        if recipe.minutes and recipe.max_epochs and progress.epoch >= math.floor(recipe.max_epochs):
            amount, unit = recipe.max_epochs, "epochs"
        spent = f"{used * amount:.4g} {unit}" + (", and stopped early" if overfitted else "")
        longer = resume_command(self.folder, f"--{unit}", math.ceil(2 * max(1, used) * amount))
        raise UserError(
            f"The run in {self.folder} has used {spent}, so there is nothing left to train. A budget counts from the "
            f"run's start. To train on:\n  {longer}"
        )

    def resume(self, state: State, recipe: ResolvedRecipe) -> None:
        load_checkpoint(state, self.folder / STATE_FILE)
        if recipe.budget != self.recipe.budget or not recipe.checks.patience:  # a request to go on, even if it overfits
            state.progress.overfitted = 0
            state.progress.stop_step = 0
        say(f"Resuming from step {state.progress.step:,}.")


def find_stored_run(folder: Path) -> StoredRun | None:
    if not (folder / STATE_FILE).exists():
        return None
    return StoredRun(folder, load_resolved(folder), read_record(folder / STATE_FILE))
