"""Holding examples out of training, so that a score measures learning and not remembering."""

import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from minitf_hub.errors import UserError
from minitf_hub.files.drops import HELD_OUT, Drops
from minitf_hub.files.pairs import Pair
from minitf_train.data.clean import folding_for
from minitf_train.recipes.schema import Split

MIN_EXAMPLES = 20
HELD_OUT_SHARE = 0.05  # the most that each of validation and test takes from a small corpus
PUNCTUATION = re.compile(r"[\W_]+")

T = TypeVar("T")
Example = TypeVar("Example")
Keys = Callable[[Example], Sequence[str]]  # examples that share a key are never in different splits


@dataclass(frozen=True)
class Splits(Generic[T]):
    train: T
    valid: T
    test: T


def text_key(text: str) -> str:
    """Two texts count as one if they differ only in letter case, spaces or punctuation."""
    return PUNCTUATION.sub("", text.casefold()) or text


def sentence_keys(languages: tuple[str, str]) -> Keys[Pair]:
    """Either side of a pair, whatever its script and width."""
    source, target = (str.maketrans(folding_for(language)) for language in languages)
    return lambda pair: (text_key(pair.source.translate(source)), text_key(pair.target.translate(target)))


def split(
    examples: list[Example],
    valid: list[Example] | None,
    test: list[Example] | None,
    keys: Keys[Example],
    sizes: Split,
    drops: Drops,
) -> Splits[list[Example]]:
    """Take validation and test examples from `examples`, unless they are given. A given test set is kept whole."""
    if valid is not None and test is not None:
        valid = without(valid, test, keys, drops)
    if given := (valid or []) + (test or []):
        examples = without(examples, given, keys, drops)

    groups = iter(linked_groups(examples, keys) if valid is None or test is None else [])

    def take(size: int) -> list[Example]:
        size = max(1, min(size, round(HELD_OUT_SHARE * len(examples))))
        taken: list[Example] = []
        while len(taken) < size and (group := next(groups, None)):
            if len(group) <= max(8, size // 10):  # a large group would crowd out the rest
                taken += group
        return taken

    test = take(sizes.test_pairs) if test is None else test
    valid = take(sizes.valid_pairs) if valid is None else valid
    held_out = set(map(id, valid + test))
    train = [example for example in examples if id(example) not in held_out]
    if len(examples) < MIN_EXAMPLES or not (train and valid and test):
        raise UserError(
            f"The data is too small to split: {len(train):,} examples for training, {len(valid):,} for validation and "
            f"{len(test):,} for testing, when no sentence or question may be in two of them. At least {MIN_EXAMPLES} "
            f"different ones are needed, and a useful model takes thousands.{drops}"
        )
    return Splits(train, valid, test)


def without(examples: list[Example], held_out: list[Example], keys: Keys[Example], drops: Drops) -> list[Example]:
    taken = {key for example in held_out for key in keys(example)}
    return drops.sift(examples, lambda example: None if taken.isdisjoint(keys(example)) else HELD_OUT)


def linked_groups(examples: list[Example], keys: Keys[Example]) -> list[list[Example]]:
    """Group examples that share a key, directly or through others (union-find).

    The groups come shuffled by their text and not by the seed, so runs with different seeds share one test set.
    """
    parent: dict[str, str] = {}

    def root(key: str) -> str:
        while (above := parent.setdefault(key, key)) != key:
            parent[key] = key = parent[above]
        return key

    lowest = []
    for example in examples:
        roots = sorted(map(root, keys(example)))
        parent.update(dict.fromkeys(roots, roots[0]))
        lowest.append(roots[0])
    groups = defaultdict(list)
    for example, key in zip(examples, lowest, strict=True):
        groups[root(key)].append(example)
    return [groups[key] for key in sorted(groups, key=lambda key: zlib.crc32(key.encode()))]
