"""All that one process does before training: read the data, settle the recipe, and check a resumed run."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from accelerate import Accelerator

from minitf_hub.card import credited_datasets
from minitf_hub.layout import RECIPE_FILE
from minitf_hub.load import Loaded, load_tokenizer, weights_digest
from minitf_train.checkpoint import read_record
from minitf_train.console import say
from minitf_train.data.batches import Examples
from minitf_train.data.pairs import Pair
from minitf_train.folder import CHECKPOINT, STATE_FILE
from minitf_train.recipe import Recipe, Vocabulary
from minitf_train.recipe_files import load_recipe, save_recipe
from minitf_train.resuming import check_identity, check_settings, has_new_budget
from minitf_train.sizing import fit_to_budget, vocabulary_sizes
from minitf_train.speed import tokens_per_second
from minitf_train.tasks import translation
from modeling_minitf import MiniTFConfig, MiniTFForConditionalGeneration, MiniTFTokenizer


@dataclass
class Prepared:
    recipe: Recipe  # with every setting resolved
    config: MiniTFConfig
    tokenizer: MiniTFTokenizer
    train: Examples
    valid: Examples
    held_out: dict[str, list[Pair]]
    identity: dict[str, str]
    data_report: dict[str, Any]
    resuming: bool
    new_budget: bool


def prepare(recipe: Recipe, folder: Path, start: Loaded | None, accelerator: Accelerator) -> Prepared:
    """`start` is the model to fine-tune, if any."""
    stored = load_recipe(folder / RECIPE_FILE) if (folder / STATE_FILE).exists() else None
    if start:
        recipe = replace(recipe, model=translation.inherit_architecture(recipe.model, start.model.config))
    texts = translation.read_texts(recipe, start)
    recipe = replace(recipe, source_lang=texts.corpus.languages[0], target_lang=texts.corpus.languages[1])
    identity = texts.identity | ({"from": weights_digest(start.model)} if start else {})
    if stored:
        check_settings(stored, recipe, folder)
        check_identity(read_record(folder / STATE_FILE)["identity"], identity, recipe)

    kept_tokenizer = folder / CHECKPOINT / "tokenizer"
    if start:
        tokenizer = start.tokenizer
    else:
        most = vocabulary_sizes(recipe.vocabulary, len(texts.splits.train))
        recipe = replace(recipe, vocabulary=Vocabulary(*most))
        tokenizer = load_tokenizer(kept_tokenizer) if stored else translation.new_tokenizer(texts, most)
    train, valid, positions = translation.encode(texts, tokenizer, recipe.model.max_position_embeddings)
    tokenizer.model_max_length = positions

    if start:
        sizes = {name: getattr(start.model.config, name) for name in ("vocab_size", "source_vocab_size")}
    else:
        sizes = {"vocab_size": len(tokenizer), "source_vocab_size": len(tokenizer.source)}

    def speed(candidate: Recipe) -> float:
        model = MiniTFForConditionalGeneration(translation.make_config(candidate.model, **sizes))
        return tokens_per_second(accelerator, model, train, candidate)

    recipe = replace(recipe, model=replace(recipe.model, max_position_embeddings=positions))
    recipe = fit_to_budget(recipe, int(train.lengths.sum()), len(train), speed)
    config = translation.make_config(recipe.model, **sizes)
    recipe = replace(recipe, model=translation.settings_of(config))
    save_recipe(recipe, folder / RECIPE_FILE)
    if not stored and not start:
        shutil.rmtree(kept_tokenizer, ignore_errors=True)
        tokenizer.save_pretrained(kept_tokenizer)

    counts = {"train": len(train), "valid": len(valid), "test": len(texts.splits.test)}
    say(texts.corpus)
    say("{train:,} pairs for training, {valid:,} for validation and {test:,} for the test.".format(**counts))
    translation.show_tokens(train, tokenizer)
    datasets = [origin.dataset for origin in texts.corpus.origins]
    report = {
        **counts,
        "dropped": dict(texts.corpus.drops.counts),
        "datasets": sorted({*filter(None, datasets), *(credited_datasets(start.folder) if start else ())}),
        "own_data": None in datasets,
        "test_is_given": "test" in identity,
    }
    held_out = {"valid": texts.splits.valid, "test": texts.splits.test}
    new_budget = bool(stored and has_new_budget(stored, recipe))
    return Prepared(recipe, config, tokenizer, train, valid, held_out, identity, report, bool(stored), new_budget)
