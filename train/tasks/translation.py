"""Translation: from pairs of sentences to a tokenizer, examples and BLEU."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minitf_hub.errors import UserError
from minitf_hub.load import Loaded
from minitf_train.console import say
from minitf_train.data.clean import clean, refuse_if_mostly_dropped
from minitf_train.data.languages import base
from minitf_train.data.pair_examples import PairExamples
from minitf_train.data.pairs import Corpus, Pair
from minitf_train.data.read import Hints, read_corpus, read_published_split
from minitf_train.data.split import Splits, split
from minitf_train.data.vocabulary import train_tokenizer
from minitf_train.doctor.specimen import QUESTIONS, ROWS, spread
from minitf_train.preparation import Encoded, Prepared, Setup
from minitf_train.recipe import Recipe, Vocabulary
from minitf_train.scoring import bleu_for, score
from minitf_train.sizing import vocabulary_sizes
from modeling_minitf import MiniTFTokenizer

MIN_POSITIONS, MAX_POSITIONS = 128, 512
SAMPLES = 5


@dataclass
class Texts:
    corpus: Corpus
    splits: Splits
    identity: dict[str, str]


def prepare(recipe: Recipe, setup: Setup) -> Prepared:
    texts = read_texts(recipe, setup.start)
    corpus, splits = texts.corpus, texts.splits
    recipe = replace(recipe, source_lang=corpus.languages[0], target_lang=corpus.languages[1])
    recipe = setup.check(recipe, texts.identity)
    sizes = vocabulary_sizes(recipe.vocabulary, len(splits.train))
    if not setup.start:
        recipe = replace(recipe, vocabulary=Vocabulary(*sizes))
    tokenizer = setup.tokenizer(lambda: new_tokenizer(texts, sizes), translator=True)
    train, valid, positions = encode(texts, tokenizer, recipe.model.max_position_embeddings)
    recipe = replace(recipe, model=replace(recipe.model, max_position_embeddings=positions))

    counts = {"train": len(train), "valid": len(valid), "test": len(splits.test)}
    say(corpus)
    say("{train:,} pairs for training, {valid:,} for validation and {test:,} for the test.".format(**counts))
    show_tokens(train, tokenizer)
    encoded = Encoded(
        train,
        valid,
        tokens=int(train.lengths.sum()),
        held_out={"valid": splits.valid, "test": splits.test},
        counts=counts | {"dropped": dict(corpus.drops.counts)},
        datasets=[origin.dataset for origin in corpus.origins],
        rows=with_places(splits.train),
        unseen_rows=with_places(splits.valid),
        questions=[(pair.source, pair.target) for pair in spread(splits.valid, QUESTIONS)],
    )
    return setup.finish(recipe, tokenizer, encoded)


def with_places(pairs: Sequence[Pair]) -> list[tuple[str, str, str]]:
    return [(pair.source, pair.target, f"{pair.file} {pair.line}") for pair in spread(pairs, ROWS)]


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


def encode(texts: Texts, tokenizer: MiniTFTokenizer, positions: int | None) -> tuple[PairExamples, PairExamples, int]:
    """The training and validation examples, and the positions that they need, unless that is settled already."""
    limit = positions or MAX_POSITIONS
    encoded = []
    for pairs in (texts.splits.train, texts.splits.valid):
        examples = PairExamples.encode(pairs, tokenizer)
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


def show_tokens(examples: PairExamples, tokenizer: MiniTFTokenizer) -> None:
    say("As the model sees them:")
    for row in examples.dataset.select(range(len(examples) // 4, len(examples), len(examples) // 3 + 1)):
        source, target = (
            tokenizer.source.convert_ids_to_tokens(row["input_ids"]),
            tokenizer.convert_ids_to_tokens(row["labels"]),
        )
        say(f"  {'|'.join(source)}  →  {'|'.join(target)}")


def measure(model: Any, tokenizer: MiniTFTokenizer, held_out: list[Pair]) -> dict[str, Any]:
    return score(model, tokenizer, held_out)[0]


def test(model: Any, tokenizer: MiniTFTokenizer, held_out: list[Pair]) -> tuple[dict[str, Any], list[str]]:
    scores, translations = score(model, tokenizer, held_out)
    shown = list(zip(held_out, translations, strict=True))[:: len(held_out) // SAMPLES + 1]
    return scores, [f"{pair.source}\n  model:     {text}\n  reference: {pair.target}" for pair, text in shown]


def summarise(scores: dict[str, Any]) -> str:
    return f"BLEU {scores['bleu']:.1f}  chrF {scores['chrf']:.1f}  on {scores['pairs']:,} pairs"
