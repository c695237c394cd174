"""Holding examples out of training, so that a score measures learning and not remembering."""

import re
import zlib
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from minitf_hub.corpus.pairs import Pair
from minitf_hub.errors import UserError
from minitf_hub.formats.arrow_rows import subset, take
from minitf_hub.formats.drops import HELD_OUT, Drops
from minitf_train.data.scripts import folding_for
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
    examples: Sequence[Example],
    valid: Sequence[Example] | None,
    test: Sequence[Example] | None,
    keys: Keys[Example],
    sizes: Split,
    drops: Drops,
) -> Splits[Sequence[Example]]:
    """Take validation and test examples from `examples`, unless they are given. A given test set is kept whole."""
    if valid is not None and test is not None:
        valid = without(valid, test, keys, drops)
    if given := [*(valid or []), *(test or [])]:
        examples = without(examples, given, keys, drops)

    groups = linked_groups(examples, keys, max(8, sizes.test_pairs // 10, sizes.valid_pairs // 10))
    in_training = np.ones(len(examples), bool)

    def hold_out(size: int) -> list[Example]:
        size = max(1, min(size, round(HELD_OUT_SHARE * len(examples))))
        taken: list[Example] = []
        while len(taken) < size and (group := next(groups, None)):
            if len(group) <= max(8, size // 10):  # a large group would crowd out the rest
                taken += group.values()
                in_training[list(group)] = False
        return taken

    test = hold_out(sizes.test_pairs) if test is None else list(test)
    valid = hold_out(sizes.valid_pairs) if valid is None else list(valid)
    train = subset(examples, in_training)
    if len(examples) < MIN_EXAMPLES or not (train and valid and test):
        raise UserError(
            f"The data is too small to split: {len(train):,} examples for training, {len(valid):,} for validation and "
            f"{len(test):,} for testing, when no sentence or question may be in two of them. At least {MIN_EXAMPLES} "
            f"different ones are needed, and a useful model takes thousands.{drops}"
        )
    return Splits(train, valid, test)


def without(
    examples: Sequence[Example], held_out: Sequence[Example], keys: Keys[Example], drops: Drops
) -> Sequence[Example]:
    taken = {key for example in held_out for key in keys(example)}
    return drops.filter(examples, lambda example: None if taken.isdisjoint(keys(example)) else HELD_OUT)


def share_in(train: Sequence[Example], given: Sequence[Example], keys: Keys[Example]) -> float:
    """The share of the `given` examples that have a key of a training example."""
    wanted = {key for example in given for key in keys(example)}
    seen = {key for example in train for key in keys(example) if key in wanted}
    return sum(not seen.isdisjoint(keys(example)) for example in given) / len(given)


def linked_groups(examples: Sequence[Example], keys: Keys[Example], largest: int) -> Iterator[dict[int, Example]]:
    """Groups of at most `largest` examples that share a key, directly or through others, by the examples' numbers.

    They come in the order of their least key's checksum, and so runs with different seeds share one test set.
    Only the groups that are asked for are worked out.
    """

    def code(key: str) -> int:
        return zlib.crc32(key.encode()) << 32 | hash(key) % 2**32

    codes = np.frombuffer(array("Q", (code(key) for example in examples for key in keys(example))), np.uint64)
    order = codes.argsort()
    width = len(codes) // max(1, len(examples))  # keys for each example
    finished = np.zeros(len(examples), bool)
    for slot in order:
        group = [int(slot) // width]
        for number in group:  # which grows meanwhile
            if too_large := finished[number] or len(group) > largest:
                break
            for each in codes[number * width :][:width]:
                start, end = (codes.searchsorted(each, side, order) for side in ("left", "right"))
                group += set((order[start:end][: 2 * largest + 2] // width).tolist()).difference(group)
        members = {} if too_large else dict(zip(sorted(group), take(examples, sorted(group)), strict=True))
        if too_large or code(min(key for each in members.values() for key in keys(each))) == codes[slot]:
            finished[group] = True
            if members:
                yield members
