"""Word alignment with IBM Model 1 (Brown and others, 1993): which target words translate each source word.

Each target word is taken to come from one word of its source sentence, or from none. Starting from equal chances, each
round shares every target word out among the source words, and then counts the shares. The result is used while a run
is prepared and is never stored, since it could give away a rare word's sentence.
"""

from collections.abc import Hashable, Sequence
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from minitf_train.data.packing import places_in_groups

ROUNDS = 5
MOST_LINKS = 6_000_000  # pairs of a source word and a target word. A larger corpus is sampled.
LEAST_PROBABILITY = 0.05

Word = TypeVar("Word", bound=Hashable)


def align(sources: Sequence[Sequence[Word]], targets: Sequence[Sequence[Word]]) -> dict[Word, dict[Word, float]]:
    """Each source word's translations with their probabilities, the likeliest first."""
    links = sum((len(source) + 1) * len(target) for source, target in zip(sources, targets, strict=True))
    every = links // MOST_LINKS + 1
    source_words, source_ids, source_lengths = numbered([[None, *source] for source in sources[::every]])
    target_words, target_ids, target_lengths = numbered(targets[::every])

    # There is a link from each target word of the corpus to each word of its source.
    choices = source_lengths.repeat(target_lengths)
    source_starts = (source_lengths.cumsum() - source_lengths).repeat(target_lengths)
    owners = np.arange(len(target_ids)).repeat(choices)
    linked_sources = source_ids[source_starts[owners] + places_in_groups(choices)]
    codes, entries = np.unique(linked_sources * len(target_words) + target_ids[owners], return_inverse=True)
    entry_sources, entry_targets = np.divmod(codes, max(1, len(target_words)))

    probabilities = np.ones(len(codes))
    for _ in range(ROUNDS):
        shares = probabilities[entries]
        shares /= np.bincount(owners, shares)[owners]
        counts = np.bincount(entries, shares)
        probabilities = counts / np.bincount(entry_sources, counts)[entry_sources]

    table: dict[Word, dict[Word, float]] = {}
    likely = np.flatnonzero((probabilities >= LEAST_PROBABILITY) & (entry_sources > 0))
    for entry in likely[np.argsort(-probabilities[likely], kind="stable")]:
        translations = table.setdefault(source_words[entry_sources[entry]], {})
        translations[target_words[entry_targets[entry]]] = float(probabilities[entry])
    return table


def numbered(sentences: Sequence[Sequence[Any]]) -> tuple[list[Any], np.ndarray, np.ndarray]:
    """The different words, the number of each word of the sentences, and the sentences' lengths."""
    words = list(dict.fromkeys(chain.from_iterable(sentences)))
    numbers = {word: number for number, word in enumerate(words)}
    ids = np.fromiter(map(numbers.__getitem__, chain.from_iterable(sentences)), np.int64)
    return words, ids, np.fromiter(map(len, sentences), np.int64)
