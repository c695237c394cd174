"""Dropping the pairs that would teach the model nothing, or something wrong."""

from array import array
from collections.abc import Sequence
from statistics import median

import numpy as np

from minitf_hub.corpus.pairs import Corpus, Pair
from minitf_hub.errors import UserError
from minitf_hub.formats.drops import DUPLICATE, Drops, Reason
from minitf_train.data.scripts import folding_for

ONE_SIDED = Reason("one side is empty")
MAX_CHARACTERS = 3000
MAX_LENGTH_RATIO = 3.0
PADDING = 12  # bytes added to both lengths, so that a word may be translated by a phrase


def clean(corpus: Corpus) -> Sequence[Pair]:
    """The pairs worth training on. The others are counted in `corpus.drops`."""
    folding = str.maketrans(folding_for(corpus.languages[0]))
    usual_ratio = median(length_ratio(pair) for pair in corpus.pairs[:: max(1, len(corpus.pairs) // 10_000)])
    hashes = array("q")  # 8 bytes a pair, where a set of them would take hundreds

    def fault(pair: Pair) -> Reason | None:
        if not pair.source or not pair.target:
            return ONE_SIDED
        if max(len(pair.source), len(pair.target)) > MAX_CHARACTERS:
            return Reason(f"longer than {MAX_CHARACTERS:,} characters", too_long=True)
        if not 1 / MAX_LENGTH_RATIO <= length_ratio(pair) / usual_ratio <= MAX_LENGTH_RATIO:
            return Reason("one side is far longer than the other")
        hashes.append(hash((pair.source.translate(folding), pair.target)))
        return None

    pairs = corpus.drops.filter(corpus.pairs, fault)
    is_first = np.zeros(len(pairs), bool)
    is_first[np.unique(hashes, return_index=True)[1]] = True
    return corpus.drops.keep(pairs, is_first, DUPLICATE)


def scorable(corpus: Corpus) -> list[Pair]:
    """A test set is scored whole, but for the rows that have nothing to score against."""
    if not (
        pairs := corpus.drops.filter(corpus.pairs, lambda pair: None if pair.source and pair.target else ONE_SIDED)
    ):
        raise UserError(f"No row has both a source and a reference: {corpus}")
    return list(pairs)


def length_ratio(pair: Pair) -> float:
    # In UTF-8 bytes, which vary far less between scripts than characters do.
    return (len(pair.target.encode()) + PADDING) / (len(pair.source.encode()) + PADDING)


def refuse_if_mostly_dropped(drops: Drops, kept: int) -> None:
    dropped = sum(count for reason, count in drops.counts.items() if not reason.harmless)
    if dropped > kept:
        raise UserError(
            f"Only {kept:,} pairs are usable, and {dropped:,} rows were dropped, which points to a fault in the data:"
            f"{drops}\nCheck the columns and the alignment with `minitf data`. If the rest is right, save it "
            "with that command's --output, and train on the saved file."
        )
