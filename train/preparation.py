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
from minitf_train.doctor.specimen import Specimen, rare_share
from minitf_train.folder import SPECIMEN_FILE, STATE_FILE, TOKENIZER
from minitf_train.models import inherit_architecture, make_config, new_model, settings_of
from minitf_train.recipe import Recipe
from minitf_train.recipe_files import load_recipe, save_recipe
from minitf_train.resuming import check_identity, check_settings, has_new_budget
from minitf_train.sizing import fit_to_budget
from minitf_train.speed import tokens_per_second


@dataclass(frozen=True)
class Encoded:
    """What a task has made of the data."""

    train: Examples
    valid: Examples
    tokens: int  # in `train`
    held_out: dict[str, Any]  # `valid` and `test`, as the task scores them
    counts: dict[str, Any]
    datasets: Sequence[str | None]  # public ids, and None for a user's own data
    rows: Sequence[Sequence[str]]  # these three are the Specimen's
    questions: Sequence[Any]
    unseen_rows: Sequence[Sequence[str]] = ()


@dataclass
class Prepared:
    """What the loop is given. One process makes it, and sends it to the others."""

    recipe: Recipe  # with every setting resolved
    config: Any
    tokenizer: Any
    train: Examples
    valid: Examples
    held_out: dict[str, Any]
    identity: dict[str, str]
    specimen: Specimen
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
        if self.stored:
            check_settings(self.stored, recipe, self.folder)
            check_identity(read_record(self.folder / STATE_FILE)["identity"], self.identity, recipe)
        if self.start:
            recipe = replace(recipe, model=inherit_architecture(recipe.model, self.start.model.config))
        return recipe

    def tokenizer(self, learn: Callable[[], Any], translator: bool) -> Any:
        if self.start:
            return self.start.tokenizer
        kept = self.folder / TOKENIZER
        if self.stored:
            return load_tokenizer(kept, translator)
        tokenizer = learn()
        shutil.rmtree(kept, ignore_errors=True)
        tokenizer.save_pretrained(kept)
        return tokenizer

    def finish(self, recipe: Recipe, tokenizer: Any, data: Encoded) -> Prepared:
        train, valid = data.train, data.valid

        def speed(candidate: Recipe) -> float:
            model = new_model(make_config(candidate, tokenizer, self.start))
            return tokens_per_second(self.accelerator, model, train, candidate)

        recipe = fit_to_budget(recipe, data.tokens, len(train), speed)
        config = make_config(recipe, tokenizer, self.start)
        recipe = replace(recipe, model=settings_of(config))
        tokenizer.model_max_length = config.max_position_embeddings
        save_recipe(recipe, self.folder / RECIPE_FILE)

        inherited = credited_datasets(self.start.folder) if self.start else []
        report = data.counts | {
            "datasets": sorted({*filter(None, data.datasets), *inherited}),
            "own_data": None in data.datasets,
            "test_is_given": "test" in self.identity,
        }
        rare = None if self.start else rare_share(train, valid, data.tokens)
        specimen = Specimen(data.rows, data.unseen_rows, data.questions, len(train), rare, report)
        specimen.save(self.folder / SPECIMEN_FILE)
        resumed = bool(self.stored), bool(self.stored and has_new_budget(self.stored, recipe))
        return Prepared(recipe, config, tokenizer, train, valid, data.held_out, self.identity, specimen, *resumed)
