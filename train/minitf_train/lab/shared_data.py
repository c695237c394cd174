"""Reading, tokenizing and encoding once for all the runs of a sweep that have the same data."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizerFast

from minitf_hub.store.saved_model import SavedModel
from minitf_train.recipes.request import flat_settings
from minitf_train.recipes.schema import BUDGETS, Recipe
from minitf_train.tasks.task import Data, Encoded, Task

# The data depends on every setting but these, and then again on those of the second kind.
NOT_THE_DATA = (
    *(*BUDGETS, "max_epochs", "seed", "lora", "precision", "workers", "compile", "gradient_checkpointing"),
    *("model.", "optim.", "batch.", "adapter.", "checks.", "decoding."),
)
THE_DATA_AFTER_ALL = ("model.max_position_embeddings", "optim.composed_embeddings", "batch.context")


class SharedData:
    """A task that remembers. All else is the real task's."""

    def __init__(self, task: Task, scratch: Path) -> None:
        self.task = task
        self.scratch = scratch  # a run deletes the token files in its own folder when it ends
        self.made: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.task, name)

    def once(self, name: str, make: Callable[[], Any]) -> Any:
        if name not in self.made:
            self.made[name] = make()
        return self.made[name]

    def read(self, recipe: Recipe, base: SavedModel | None) -> Data:
        return self.once("data", lambda: self.task.read(recipe, base))

    def train_tokenizer(self, recipe: Recipe, data: Data) -> PreTrainedTokenizerFast:
        return self.once("tokenizer", lambda: self.task.train_tokenizer(recipe, data))

    def encode(
        self, recipe: Recipe, data: Data, tokenizer: PreTrainedTokenizerFast, positions: int | None, scratch: Path
    ) -> Encoded:
        encoded = self.once("encoded", lambda: self.task.encode(recipe, data, tokenizer, positions, self.scratch))
        vars(tokenizer).update(vars(self.once("encoded with", lambda: tokenizer)))  # encoding may have added to it
        return encoded


def data_key(request: Recipe) -> str:
    settings = flat_settings(request)
    return repr(
        [
            (key, value)
            for key, value in settings.items()
            if key in THE_DATA_AFTER_ALL or not key.startswith(NOT_THE_DATA)
        ]
    )
