"""Holding sentences out of training, so that a score measures translating and not remembering."""

import re
import zlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from minitf_hub.errors import UserError
from minitf_train.data.folding import folding_for
from minitf_train.data.pairs import HELD_OUT, Corpus, Drops, Pair

MIN_PAIRS = 20
HELD_OUT_SHARE = 0.05  # the most that each of validation and test takes from a small corpus
PUNCTUATION = re.compile(r"[\W_]+")

Keys = Callable[[Pair], tuple[str, str]]


@dataclass
class Splits:
    train: list[Pair]
    valid: list[Pair]
    test: list[Pair]


def sentence_keys(languages: tuple[str, str]) -> Keys:
    """Two sentences count as one if they differ only in script, width, letter case, spaces or punctuation."""
    source_folding, target_folding = (str.maketrans(folding_for(language)) for language in languages)

    def key(text: str) -> str:
        return PUNCTUATION.sub("", text.casefold()) or text

    return lambda pair: (key(pair.source.translate(source_folding)), key(pair.target.translate(target_folding)))


def split(
    pairs: list[Pair], corpus: Corpus, valid: list[Pair] | None, test: list[Pair] | None, sizes: tuple[int, int]
) -> Splits:
    """Take validation and test pairs from `pairs`, unless they are given. A given test set is kept whole."""
    keys = sentence_keys(corpus.languages)
    if valid is not None and test is not None:
        valid = without(valid, test, keys, corpus.drops)
    if given := (valid or []) + (test or []):
        pairs = without(pairs, given, keys, corpus.drops)

    groups = iter(linked_groups(pairs, keys) if valid is None or test is None else [])

    def take(size: int) -> list[Pair]:
        size = max(1, min(size, round(HELD_OUT_SHARE * len(pairs))))
        taken: list[Pair] = []
        while len(taken) < size and (group := next(groups, None)):
            if len(group) <= max(8, size // 10):  # a large group would crowd out the rest
                taken += group
        return taken

    test = take(sizes[1]) if test is None else test
    valid = take(sizes[0]) if valid is None else valid
    held_out = set(valid) | set(test)
    train = [pair for pair in pairs if pair not in held_out]
    if len(pairs) < MIN_PAIRS or not (train and valid and test):
        raise UserError(
            f"The data is too small to split: {len(train):,} pairs for training, {len(valid):,} for validation and "
            f"{len(test):,} for testing, when no sentence may be in two of them. At least {MIN_PAIRS} different "
            f"pairs are needed, and a useful model takes thousands.{corpus.drops}"
        )
    return Splits(train, valid, test)


def without(pairs: list[Pair], held_out: list[Pair], keys: Keys, drops: Drops) -> list[Pair]:
    taken = {key for pair in held_out for key in keys(pair)}
    return drops.sift(pairs, lambda pair: None if taken.isdisjoint(keys(pair)) else HELD_OUT)


def linked_groups(pairs: list[Pair], keys: Keys) -> list[list[Pair]]:
    """Group pairs that share a sentence, directly or through other pairs (union-find).

    The groups come shuffled by their text and not by the seed, so runs with different seeds share one test set.
    """
    parent: dict[str, str] = {}

    def root(key: str) -> str:
        while (above := parent.setdefault(key, key)) != key:
            parent[key] = key = parent[above]
        return key

    sources = []
    for pair in pairs:
        source, target = keys(pair)
        low, high = sorted((root(source), root(target)))
        parent[high] = low
        sources.append(source)
    groups = defaultdict(list)
    for pair, source in zip(pairs, sources, strict=True):
        groups[root(source)].append(pair)
    return [groups[key] for key in sorted(groups, key=lambda key: zlib.crc32(key.encode()))]
