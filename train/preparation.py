"""The steps before training that every task shares: check a resumed run, find the tokenizer, and settle the recipe."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from accelerate import Accelerator

from minitf_hub.card import credited_datasets
from minitf_hub.layout import RECIPE_FILE
from minitf_hub.load import Loaded, load_tokenizer, weights_digest
from minitf_train.checkpoint import read_record
from minitf_train.data.batches import Examples
from minitf_train.folder import CHECKPOINT, STATE_FILE
from minitf_train.models import inherit_architecture, make_config, new_model, settings_of
from minitf_train.recipe import Recipe
from minitf_train.recipe_files import load_recipe, save_recipe
from minitf_train.resuming import check_identity, check_settings, has_new_budget
from minitf_train.sizing import fit_to_budget
from minitf_train.speed import tokens_per_second


@dataclass
class Prepared:
    """What a task hands to the loop. One process makes it, and sends it to the others."""

    recipe: Recipe  # with every setting resolved
    config: Any
    tokenizer: Any
    train: Examples
    valid: Examples
    held_out: dict[str, Any]  # `valid` and `test`, as the task scores them
    identity: dict[str, str]
    data_report: dict[str, Any]
    resuming: bool
    new_budget: bool


class Setup:
    """A task calls `check`, `tokenizer` and `finish`, in that order. `start` is the model to fine-tune, if any."""

    def __init__(self, folder: Path, start: Loaded | None, accelerator: Accelerator) -> None:
        self.folder, self.start, self.accelerator = folder, start, accelerator
        self.stored = load_recipe(folder / RECIPE_FILE) if (folder / STATE_FILE).exists() else None

    def check(self, recipe: Recipe, digests: dict[str, str]) -> Recipe:
        """Refuse what a fine-tune or a resumed run may not change. `digests` identify the data, by its flags."""
        self.identity = digests | ({"from": weights_digest(self.start.model)} if self.start else {})
        if self.start:
            recipe = replace(recipe, model=inherit_architecture(recipe.model, self.start.model.config))
        if self.stored:
            check_settings(self.stored, recipe, self.folder)
            check_identity(read_record(self.folder / STATE_FILE)["identity"], self.identity, recipe)
        return recipe

    def tokenizer(self, learn: Callable[[], Any], translator: bool) -> Any:
        if self.start:
            return self.start.tokenizer
        kept = self.folder / CHECKPOINT / "tokenizer"
        if self.stored:
            return load_tokenizer(kept, translator)
        tokenizer = learn()
        shutil.rmtree(kept, ignore_errors=True)
        tokenizer.save_pretrained(kept)
        return tokenizer

    def finish(
        self,
        recipe: Recipe,
        tokenizer: Any,
        examples: tuple[Examples, Examples],
        corpus_tokens: int,
        held_out: dict[str, Any],
        counts: dict[str, Any],
        datasets: Sequence[str | None],
    ) -> Prepared:
        """`examples` are for training and validation. Among the `datasets`, None is a user's own data."""
        train, valid = examples

        def speed(candidate: Recipe) -> float:
            model = new_model(make_config(candidate, tokenizer, self.start))
            return tokens_per_second(self.accelerator, model, train, candidate)

        recipe = fit_to_budget(recipe, corpus_tokens, len(train), speed)
        config = make_config(recipe, tokenizer, self.start)
        recipe = replace(recipe, model=settings_of(config))
        tokenizer.model_max_length = config.max_position_embeddings
        save_recipe(recipe, self.folder / RECIPE_FILE)

        inherited = credited_datasets(self.start.folder) if self.start else []
        report = counts | {
            "datasets": sorted({*filter(None, datasets), *inherited}),
            "own_data": None in datasets,
            "test_is_given": "test" in self.identity,
        }
        resuming, new_budget = bool(self.stored), bool(self.stored and has_new_budget(self.stored, recipe))
        return Prepared(recipe, config, tokenizer, train, valid, held_out, self.identity, report, resuming, new_budget)
