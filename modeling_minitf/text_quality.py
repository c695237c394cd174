"""How good a translation is likely to be, judged without a reference."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import regex

from .text_dictionary import Dictionary
from .text_pieces import Piece

STEM = 4  # letters


class Signs(NamedTuple):
    """What is known of one piece's translation."""

    log_probability: float  # the mean over its tokens
    unaligned: float  # the share of the source's words of which it has no meaning in the dictionary
    guesses: float  # the share of the source that is rare words, whose meaning was chosen without context
    brevity: float  # the logarithm of how many times fewer tokens it has than its source, or 0


WEIGHTS = Signs(log_probability=1.0, unaligned=-0.5, guesses=-0.5, brevity=-0.5)


def signs_of(
    piece: Piece, text: str, log_probability: float, length_ratio: float, dictionary: Dictionary | None
) -> Signs:
    guessed = sum(len(span.source) for span in piece.spans if not span.required)
    unaligned = unaligned_share(piece.text, text, dictionary) if dictionary else 0.0
    return Signs(log_probability, unaligned, guessed / len(piece.source), max(0.0, -math.log(length_ratio)))


def unaligned_share(source: str, translation: str, dictionary: Dictionary) -> float:
    """Words of one character are mostly grammar, and aren't counted."""
    written = stems(translation)
    words = [word for word in dictionary.segment(source) if len(word) > 1 and word in dictionary.words]
    missed = sum(written.isdisjoint(stems(dictionary.words[word])) for word in words)
    return missed / (len(words) + 1)


def stems(text: str) -> set[str]:
    return {word[:STEM] for word in regex.findall(r"[a-z]{2,}", text.lower())}


def estimate(signs: Sequence[Signs], lengths: Sequence[int]) -> float:
    """From 0 to 1. A long text is as good as its pieces are on average, and not as bad as its worst."""
    totals = (sum(weight * sign for weight, sign in zip(WEIGHTS, each, strict=True)) for each in signs)
    weighted = sum(total * length for total, length in zip(totals, lengths, strict=True))
    return math.exp(weighted / max(1, sum(lengths)))
