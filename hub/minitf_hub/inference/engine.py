"""What runs a model: torch, or CTranslate2. The rest of the package doesn't ask which it has."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from minitf_hub.errors import UserError
from minitf_hub.store.saved_model import SavedModel
from modeling_minitf.text_translation import Generate

MOST_TRACED_CHARACTERS = 5000

Request = tuple[list[int], int]  # a prompt, and the most tokens that may follow it


class Engine(Protocol):
    """Options have the names that transformers' `generate` gives them, and go on top of the saved ones."""

    model: Any  # it has a `config` and a `generation_config`
    tokenizer: Any

    def search(self, **options: Any) -> Generate:
        """A translator's way from sources to their candidate translations."""

    def score(self, sources: list[list[int]], targets: list[list[int]]) -> list[list[float]]:
        """A translator's log-probability of each token of each target."""

    def complete(self, prompt: list[int], on_token: Callable[[int], None], **options: Any) -> list[int]:
        """The tokens that a language model adds to the prompt."""

    def complete_many(self, requests: Sequence[Request], **options: Any) -> list[list[int]]:
        """The same for many prompts, each of which fits the context together with what follows it."""


def complete_in_turn(engine: Engine, requests: Sequence[Request], **options: Any) -> list[list[int]]:
    return [
        engine.complete(prompt, lambda _: None, max_length=len(prompt) + most, max_new_tokens=None, **options)
        for prompt, most in requests
    ]


class RunningModel:
    """A saved model on an engine: what a translator and a language model have in common."""

    def __init__(self, saved: SavedModel, engine: Engine) -> None:
        self.saved = saved
        self.engine = engine
        self.model = saved.model
        self.tokenizer = saved.tokenizer
        self.name = saved.name
        self.folder = saved.folder
        self.languages = saved.languages

    def check_traceable(self, text: str) -> None:
        self.saved.refuse_if_exported("explain")
        if not text.strip() or len(text) > MOST_TRACED_CHARACTERS:
            raise UserError(f"Give a text of 1 to {MOST_TRACED_CHARACTERS:,} characters.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"
