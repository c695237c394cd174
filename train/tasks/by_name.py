"""The tasks. Each is a module with these four functions."""

from typing import Any, Protocol

from minitf_train.preparation import Prepared, Setup
from minitf_train.recipe import Recipe
from minitf_train.tasks import instruction, language_model, translation


class Task(Protocol):
    def prepare(self, recipe: Recipe, setup: Setup) -> Prepared:
        """Read the data, and turn it into examples."""

    def measure(self, model: Any, tokenizer: Any, held_out: Any) -> dict[str, Any]:
        """The scores on one of `Prepared.held_out`."""

    def test(self, model: Any, tokenizer: Any, held_out: Any) -> tuple[dict[str, Any], list[str]]:
        """The scores, and a few samples of the model's output."""

    def summarise(self, scores: dict[str, Any]) -> str: ...


TASKS: dict[str, Task] = {"translate": translation, "lm": language_model, "instruct": instruction}
