"""How likely a translation is to be usable, judged without a reference."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import regex

from .text_dictionary import Dictionary
from .text_pieces import Piece

STEM = 4  # letters
SHORT = 14  # bytes. Below this, a text is a label or a greeting, and no harder for being shorter.


class Signs(NamedTuple):
    """What is known of one piece's translation."""

    log_probability: float  # the mean over its tokens
    unaligned: float  # the share of the source's words of which it has no meaning in the dictionary
    guesses: float  # the share of the source that is rare words, whose meaning was chosen without context
    length: float  # the logarithm of its bytes. In a short text, one wrong word spoils it all.


# A logistic regression on validation pairs of the default corpus, for whether a sentence's chrF is 25 or more.
WEIGHTS = Signs(log_probability=3.6, unaligned=-1.0, guesses=-2.9, length=1.9)
BIAS = -1.7


def signs_of(piece: Piece, text: str, log_probability: float, dictionary: Dictionary | None) -> Signs:
    guessed = sum(len(span.source) for span in piece.spans if not span.required)
    unaligned = unaligned_share(piece.text, text, dictionary) if dictionary else 0.0
    return Signs(log_probability, unaligned, guessed / len(piece.source), math.log(max(SHORT, len(text.encode()))))


def unaligned_share(source: str, translation: str, dictionary: Dictionary) -> float:
    """Words of one character are mostly grammar, and aren't counted."""
    written = stems(translation)
    words = [word for word in dictionary.segment(source) if len(word) > 1 and word in dictionary.words]
    missed = sum(written.isdisjoint(stems(dictionary.words[word])) for word in words)
    return missed / (len(words) + 1)


def stems(text: str) -> set[str]:
    return {word[:STEM] for word in regex.findall(r"[a-z]{2,}", text.lower())}


def estimate(pieces: Sequence[Signs], lengths: Sequence[int]) -> float:
    """From 0 to 1. A long text is as good as its pieces are on average, and not as bad as its worst."""
    if not pieces:
        return 1.0
    logits = (BIAS + sum(weight * sign for weight, sign in zip(WEIGHTS, each, strict=True)) for each in pieces)
    chances = [(1 + math.tanh(logit / 2)) / 2 for logit in logits]  # the sigmoid, in a form that can't overflow
    return sum(chance * length for chance, length in zip(chances, lengths, strict=True)) / sum(lengths)
