"""Finding the passages that a training text shares with held-out text, however each is cut or wrapped."""

from collections.abc import Iterable
from functools import cache

import numpy as np

WINDOW = 64  # bytes of UTF-8, less white space: about a dozen words
BASE = 0x9E3779B97F4A7C15  # odd, so it has an inverse modulo 2⁶⁴, where numpy's integers wrap


class Overlap:
    def __init__(self, held_out: Iterable[str]) -> None:
        self.documents, hashes, tail = set[int](), [np.zeros(1, np.uint64)], b""
        for document in held_out:
            self.documents.add(hash("".join(document.split())))
            data = tail + document.encode()
            hashes.append(window_hashes(data)[0])
            tail = data[-2 * WINDOW :]
        self.hashes = np.unique(np.concatenate(hashes))
        # A table of the hashes' first bits rules out most windows far faster than a search does.
        bits = len(self.hashes).bit_length() + 4
        self.shift = 64 - bits
        self.prefixes = np.zeros(2**bits, bool)
        self.prefixes[self.hashes >> self.shift] = True

    def remove(self, document: str) -> list[str]:
        """The parts of a document that aren't held out."""
        if not self.documents:
            return [document]
        if hash("".join(document.split())) in self.documents:
            return []
        data = document.encode()
        if len(data) < WINDOW:
            return [document]
        hashes, places = window_hashes(data)
        suspects = np.flatnonzero(self.prefixes[hashes >> self.shift])
        nearest = self.hashes.take(self.hashes.searchsorted(hashes[suspects]), mode="clip")
        parts, start = [], 0
        for first in suspects[nearest == hashes[suspects]].tolist():
            parts += [data[start : places[first]]] if places[first] > start else []
            start = places[first + WINDOW - 1] + 1
        return [text for part in [*parts, data[start:]] if (text := part.decode(errors="ignore")).strip()]


def window_hashes(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    """A rolling hash of each window (Rabin-Karp), and where each byte that counts stands in the data."""
    values = np.frombuffer(data, np.uint8)
    places = np.flatnonzero(values > ord(" "))
    powers = powers_of(BASE, len(places).bit_length())[: len(places)]
    inverses = powers_of(pow(BASE, -1, 2**64), len(places).bit_length())
    sums = np.concatenate([np.zeros(1, np.uint64), (values[places] * powers).cumsum()])
    count = max(0, len(places) - WINDOW + 1)
    return (sums[WINDOW:] - sums[:count]) * inverses[:count], places


@cache
def powers_of(base: int, bits: int) -> np.ndarray:
    return np.full(2**bits, base, np.uint64).cumprod()
