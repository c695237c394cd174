"""Translation: from a recipe to a tokenizer, examples and a model."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from transformers import GenerationConfig

from minitf_hub.errors import UserError
from minitf_hub.load import Loaded
from minitf_train.console import say
from minitf_train.data.batches import Examples
from minitf_train.data.clean import clean, refuse_if_mostly_dropped
from minitf_train.data.languages import base
from minitf_train.data.pairs import Corpus, Pair
from minitf_train.data.read import Hints, read_corpus, read_published_split
from minitf_train.data.split import Splits, split
from minitf_train.data.vocabulary import train_tokenizer
from minitf_train.recipe import Model, Recipe
from minitf_train.recipe_files import flag
from minitf_train.scoring import bleu_for
from modeling_minitf import MiniTFConfig, MiniTFTokenizer

MIN_POSITIONS, MAX_POSITIONS = 128, 512
DROPOUTS = ("dropout", "attention_dropout")


@dataclass
class Texts:
    corpus: Corpus
    splits: Splits
    identity: dict[str, str]


def read_texts(recipe: Recipe, start: Loaded | None) -> Texts:
    """Read, clean and split. A fine-tune keeps the languages of the model that it starts from."""
    languages = (recipe.source_lang, recipe.target_lang)
    if start:
        languages = (languages[0] or start.tokenizer.source_lang, languages[1] or start.tokenizer.target_lang)
    corpus = read_corpus(recipe.data, Hints(languages, recipe.columns or (), recipe.encoding))
    if start and tuple(map(base, corpus.languages)) != tuple(map(base, start.languages)):
        raise UserError(
            f"{recipe.from_} translates {' to '.join(start.languages)}, and its tokenizer is kept, so it can't be "
            f"fine-tuned for {' to '.join(corpus.languages)}. Train a new model, without --from."
        )
    bleu_for(corpus.languages[1])  # fail now, and not after training

    hints = Hints(corpus.languages, recipe.columns or (), recipe.encoding, columns_optional=True)
    valid, test = (
        read_corpus(sources, hints, purpose) if sources else read_published_split(recipe.data, hints, purpose)
        for sources, purpose in ((recipe.valid, "valid"), (recipe.test, "test"))
    )
    identity = {key: digest(c.pairs) for key, c in (("data", corpus), ("valid", valid), ("test", test)) if c}
    pairs = clean(corpus)
    refuse_if_mostly_dropped(corpus, len(pairs))
    sizes = (recipe.split.valid_pairs, recipe.split.test_pairs)
    splits = split(pairs, corpus, clean(valid) if valid else None, test.pairs if test else None, sizes)
    if most := recipe.split.max_words:
        reason = f"more than {most} words (--split.max-words)"
        splits.train = corpus.drops.sift(splits.train, lambda pair: reason if len(pair.target.split()) > most else None)
    for title, given in (("Validation", valid), ("Test", test)):
        if given:
            say(f"{title} pairs from {given}")
    return Texts(corpus, splits, identity)


def digest(pairs: Sequence[Pair]) -> str:
    hasher = hashlib.sha256()
    for pair in pairs:
        hasher.update(f"{pair.source}\t{pair.target}\n".encode())
    return hasher.hexdigest()


def new_tokenizer(texts: Texts, sizes: tuple[int, int]) -> MiniTFTokenizer:
    sources, targets = [pair.source for pair in texts.splits.train], [pair.target for pair in texts.splits.train]
    return train_tokenizer(sources, targets, texts.corpus.languages, sizes)


def encode(texts: Texts, tokenizer: MiniTFTokenizer, positions: int | None) -> tuple[Examples, Examples, int]:
    """The training and validation examples, and the positions that they need, unless that is settled already."""
    limit = positions or MAX_POSITIONS
    encoded = []
    for pairs in (texts.splits.train, texts.splits.valid):
        examples = Examples.encode(pairs, tokenizer)
        fits = examples.lengths.max(axis=1, initial=0) <= limit
        for index in np.flatnonzero(~fits):
            texts.corpus.drops.add(f"longer than the model's {limit} tokens", pairs[index].file, pairs[index].line)
        if not fits.any():
            raise UserError(f"No pairs are left for training or validation.{texts.corpus.drops}")
        encoded.append(examples if fits.all() else examples.select(fits))
    train, valid = encoded
    refuse_if_mostly_dropped(texts.corpus, len(train) + len(valid) + len(texts.splits.test))
    longest = int(max(train.lengths.max(), valid.lengths.max()))
    return train, valid, positions or max(MIN_POSITIONS, 32 * math.ceil(longest / 32))


def show_tokens(examples: Examples, tokenizer: MiniTFTokenizer) -> None:
    say("As the model sees them:")
    for row in examples.dataset.select(range(len(examples) // 4, len(examples), len(examples) // 3 + 1)):
        source, target = (
            tokenizer.source.convert_ids_to_tokens(row["input_ids"]),
            tokenizer.convert_ids_to_tokens(row["labels"]),
        )
        say(f"  {'|'.join(source)}  →  {'|'.join(target)}")


def make_config(model: Model, **sizes: int) -> MiniTFConfig:
    try:
        return MiniTFConfig(**{name: value for name, value in asdict(model).items() if value is not None}, **sizes)
    except ValueError as error:
        raise UserError(f"The --model settings don't fit together. {error}") from None


def settings_of(config: MiniTFConfig) -> Model:
    return Model(**{name: getattr(config, name) for name in vars(Model())})


def inherit_architecture(model: Model, config: MiniTFConfig) -> Model:
    """A fine-tune has its base model's architecture. Only dropout is free."""
    chosen = {name: value for name, value in asdict(model).items() if value is not None}
    for name, value in chosen.items():
        if name not in DROPOUTS and value != getattr(config, name):
            raise UserError(
                f"{flag(f'model.{name}')} is {value}, but the model given as --from has {getattr(config, name)}. "
                "Fine-tuning keeps the architecture."
            )
    return replace(settings_of(config), **chosen)


def generation_config(recipe: Recipe, config: Any) -> GenerationConfig:
    """What a plain `model.generate` does. transformers' own default would stop after 20 tokens."""
    beams = recipe.decoding.beams
    return GenerationConfig(
        max_length=config.max_position_embeddings,
        num_beams=beams,
        **({"length_penalty": recipe.decoding.length_penalty} if beams > 1 else {}),
        **{f"{name}_token_id": getattr(config, f"{name}_token_id") for name in ("pad", "bos", "eos", "decoder_start")},
    )
