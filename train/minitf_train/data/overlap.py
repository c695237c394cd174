"""Finding the passages that a training text shares with held-out text, however each is cut or wrapped."""

from collections.abc import Iterable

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

    def remove(self, document: str) -> list[str]:
        """The parts of a document that aren't held out."""
        if not self.documents:
            return [document]
        if hash("".join(document.split())) in self.documents:
            return []
        data = document.encode()
        hashes, places = window_hashes(data)
        parts, start = [], 0
        for first in np.flatnonzero(self.hashes.take(self.hashes.searchsorted(hashes), mode="clip") == hashes).tolist():
            parts += [data[start : places[first]]] if places[first] > start else []
            start = places[first + WINDOW - 1] + 1
        return [text for part in [*parts, data[start:]] if (text := part.decode(errors="ignore")).strip()]


def window_hashes(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    """A rolling hash of each window (Rabin-Karp), and where each byte that counts stands in the data."""
    values = np.frombuffer(data, np.uint8)
    places = np.flatnonzero(values > ord(" "))
    powers, inverses = (np.full(len(places), base, np.uint64).cumprod() for base in (BASE, pow(BASE, -1, 2**64)))
    sums = np.concatenate([np.zeros(1, np.uint64), (values[places] * powers).cumsum()])
    count = max(0, len(places) - WINDOW + 1)
    return (sums[WINDOW:] - sums[:count]) * inverses[:count], places
