"""Tokenized sentence pairs, in a file. Only their places and lengths are in memory."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from minitf_hub.corpus.pairs import Pair
from minitf_hub.formats.arrow_rows import chunks
from minitf_hub.inference.prompts import encode_quickly
from minitf_train.data.batches import TOKEN
from minitf_train.data.packing import EMPTY, Packing
from minitf_train.recipes.schema import ResolvedBatch
from modeling_minitf.loss import IGNORE
from modeling_minitf.tokenization_minitf import MiniTFTokenizer

SOURCE, TARGET = 0, 1
MIN_POSITIONS = 128
OTHERS_AT_THE_END = 0.2  # of their weight, so that their words aren't forgotten
FORM_SHARES = (0.6, 0.25, 0.15)  # plain, as `translate` marks it, and with more marks


@dataclass(frozen=True)
class PairDataset:
    """Each epoch shows one form of each pair: the plain one, or one with marks."""

    path: Path
    starts: np.ndarray  # [all forms]: where its source begins in the file. Its target follows.
    lengths: np.ndarray  # [all forms, 2]: of its source and its target
    forms: np.ndarray  # [pairs, forms]: the number of each
    sampling_weights: np.ndarray  # [pairs]: how often an epoch shows each, on average
    pad_id: int
    bos_id: int

    @classmethod
    def encode(cls, pairs: Iterable[Pair], tokenizer: MiniTFTokenizer, path: Path) -> "PairDataset":
        """The tokens go to the end of the file, so datasets can share one, and then be joined."""
        counted = [np.zeros(0, np.int32)]
        with path.open("ab") as file:
            first = file.tell() // TOKEN.itemsize
            for chunk in chunks(pairs):
                sources = encode_quickly(tokenizer.source, [tokenizer.fold(pair.source) for pair in chunk], framed=True)
                targets = encode_quickly(tokenizer, [pair.target for pair in chunk], framed=True)
                ids = [side for sides in zip(sources, targets, strict=True) for side in sides]
                file.write(np.fromiter(chain.from_iterable(ids), TOKEN).tobytes())
                counted.append(np.fromiter(map(len, ids), np.int32))
        lengths = np.concatenate(counted).reshape(-1, 2)
        totals = lengths.sum(axis=1)
        forms = np.arange(len(lengths), dtype=np.int32)[:, None]
        starts = first + totals.cumsum() - totals
        return cls(path, starts, lengths, forms, np.ones(len(forms)), tokenizer.pad_token_id, tokenizer.bos_token_id)

    def select(self, keep: np.ndarray) -> "PairDataset":
        """Of a dataset without variants."""
        kept = {name: getattr(self, name)[keep] for name in ("starts", "lengths", "sampling_weights")}
        return replace(self, forms=self.forms[: keep.sum()], **kept)

    def holds(self, token: int) -> np.ndarray:
        """For each form, whether the token is in its source or its target."""
        places = np.flatnonzero(np.memmap(self.path, TOKEN, mode="r") == token)
        ends = self.starts + self.lengths.sum(axis=1)
        return places.searchsorted(ends) > places.searchsorted(self.starts)

    def joined(self, other: "PairDataset") -> "PairDataset":
        other = replace(other, forms=other.forms + len(self.starts))
        names = ("starts", "lengths", "forms", "sampling_weights")
        starts, lengths, forms, sampling_weights = (
            np.concatenate([getattr(self, name), getattr(other, name)]) for name in names
        )
        return replace(self, starts=starts, lengths=lengths, forms=forms, sampling_weights=sampling_weights)

    def with_variants(self, variants: "PairDataset", numbers: np.ndarray, forms: np.ndarray) -> "PairDataset":
        """Each of the `variants` is a form of the pair with its number. A form that is missing is the one before."""
        rows = np.repeat(self.forms, len(FORM_SHARES), axis=1)
        for form in range(1, len(FORM_SHARES)):
            rows[numbers[forms == form], form:] = len(self.starts) + np.flatnonzero(forms == form)[:, None]
        return replace(self.joined(variants), forms=rows, sampling_weights=self.sampling_weights)

    def sample(self, count: int) -> "PairDataset":
        every = len(self) // count + 1
        return replace(self, forms=self.forms[::every], sampling_weights=self.sampling_weights[::every])

    def annealing_mix(self, lesser: np.ndarray) -> "PairDataset":
        """For the end of a run: as many pairs, but few of the `lesser` ones. Added pairs come after that mask."""
        sampling_weights = self.sampling_weights.copy()
        sampling_weights[: len(lesser)][lesser] *= OTHERS_AT_THE_END
        return replace(self, sampling_weights=sampling_weights * self.sampling_weights.sum() / sampling_weights.sum())

    def __len__(self) -> int:
        return max(1, round(self.sampling_weights.sum()))

    @property
    def context(self) -> int:
        return max(MIN_POSITIONS, 32 * math.ceil(self.lengths.max() / 32))

    def size(self) -> int:
        return round(self.lengths[self.forms[:, 0]].sum(axis=1) @ self.sampling_weights)

    def mean_length(self) -> float:
        return float(self.lengths.mean())

    def batches(self, batch: ResolvedBatch, rng: np.random.Generator) -> list[np.ndarray]:
        pairs = np.arange(len(self.forms), dtype=np.int32)
        form = np.zeros(1, int)
        if (self.sampling_weights != 1).any():  # spaced evenly over the running total, so that every epoch is as long
            shuffled = rng.permutation(pairs)
            pairs = shuffled[
                np.searchsorted(self.sampling_weights[shuffled].cumsum(), np.arange(len(self)) + 0.4).clip(
                    max=len(pairs) - 1
                )
            ]
        if self.forms.shape[1] > 1:
            form = rng.choice(len(FORM_SHARES), len(pairs), p=FORM_SHARES).astype(np.int8)
        order = rng.permutation(self.forms[pairs, form])
        if batch.pairs:
            return np.split(order, range(batch.pairs, len(order), batch.pairs))
        return self.packing.batches(order, batch.tokens, rng)

    @cached_property
    def packing(self) -> Packing:
        return Packing(self.lengths)

    def tokens(self, rows: np.ndarray) -> int:
        return self.packing.tokens(rows)

    def labels(self, rows: np.ndarray) -> int:
        return int(self.packing.lengths_in(rows)[..., TARGET].sum())

    def collate(self, rows: np.ndarray) -> dict[str, Tensor]:
        source, source_positions = self.read(rows, SOURCE, filler=self.pad_id)
        labels, target_positions = self.read(rows, TARGET, filler=IGNORE)
        shifted = labels.roll(1, dims=1).masked_fill(target_positions == 0, self.bos_id)
        return {
            "input_ids": source,
            "position_ids": source_positions,
            "decoder_input_ids": shifted,
            "decoder_position_ids": target_positions,
            "labels": labels,
        }

    def read(self, rows: np.ndarray, side: int, filler: int) -> tuple[Tensor, Tensor]:
        """One side's tokens and their positions, each [rows, time]."""
        forms, positions = self.packing.places(rows, side)
        ids = np.memmap(self.path, TOKEN, mode="r")[self.start_of(forms, side) + positions]
        return torch.from_numpy(np.where(forms == EMPTY, filler, ids).astype(np.int64)), torch.from_numpy(positions)

    def start_of(self, forms: np.ndarray, side: int) -> np.ndarray:
        return self.starts[forms] + (self.lengths[forms, SOURCE] if side == TARGET else 0)

    def sentences(self, forms: np.ndarray, side: int) -> list[list[int]]:
        """One side's tokens, without the one that ends each."""
        tokens = np.asarray(np.memmap(self.path, TOKEN, mode="r"))
        spans = zip(self.start_of(forms, side).tolist(), self.lengths[forms, side].tolist(), strict=True)
        return [tokens[start : start + length - 1].tolist() for start, length in spans]
