"""Tokenized sentence pairs."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from minitf_hub.files.pairs import Pair
from minitf_train.data.batches import batches_by_length
from minitf_train.recipes.schema import ResolvedBatch
from modeling_minitf.loss import IGNORE
from modeling_minitf.tokenization_minitf import MiniTFTokenizer

CHUNK = 10_000
MIN_POSITIONS = 128
FORM_SHARES = (0.6, 0.25, 0.15)  # plain, as `translate` marks it, and with more marks


class PairDataset:
    """A table of encoded pairs. Each epoch shows one form of each pair: the plain one, or one with marks."""

    def __init__(self, table: pa.Table, pad_id: int, bos_id: int) -> None:
        self.table, self.pad_id, self.bos_id = table, pad_id, bos_id
        self.columns = [table[name].combine_chunks() for name in ("input_ids", "labels")]
        self.lengths = np.stack([column.value_lengths().to_numpy() for column in self.columns], axis=1)  # [rows, 2]
        self.forms = np.arange(len(table))[:, None]  # [pairs, forms]: the row of each
        self.shown = np.ones(len(table))  # how often an epoch shows each pair, on average

    @classmethod
    def encode(cls, pairs: Sequence[Pair], tokenizer: MiniTFTokenizer) -> "PairDataset":
        schema = pa.schema(dict.fromkeys(("input_ids", "labels"), pa.list_(pa.int32())))
        chunks = []
        for start in range(0, len(pairs), CHUNK):
            sources, targets, *_ = map(list, zip(*pairs[start : start + CHUNK], strict=True))
            ids = tokenizer(sources, text_target=targets, return_attention_mask=False, verbose=False)
            chunks.append(pa.RecordBatch.from_pydict(dict(ids), schema))
        return cls(pa.Table.from_batches(chunks, schema), tokenizer.pad_token_id, tokenizer.bos_token_id)

    def select(self, keep: np.ndarray) -> "PairDataset":
        return PairDataset(self.table.filter(keep), self.pad_id, self.bos_id)

    def with_variants(self, variants: "PairDataset", numbers: np.ndarray, forms: np.ndarray) -> "PairDataset":
        """Each row of `variants` is a form of the pair with its number. A form that is missing is the one before."""
        both = PairDataset(pa.concat_tables([self.table, variants.table]), self.pad_id, self.bos_id)
        rows = np.repeat(self.forms, len(FORM_SHARES), axis=1)
        for form in range(1, len(FORM_SHARES)):
            rows[numbers[forms == form], form:] = len(self.table) + np.flatnonzero(forms == form)[:, None]
        both.forms, both.shown = rows, self.shown
        return both

    def __len__(self) -> int:
        return round(self.shown.sum())

    @property
    def context(self) -> int:
        return max(MIN_POSITIONS, 32 * math.ceil(self.lengths.max() / 32))

    def size(self) -> int:
        return round(self.lengths[self.forms[:, 0]].sum(axis=1) @ self.shown)

    def mean_length(self) -> float:
        return float(self.lengths.mean())

    def batches(self, batch: ResolvedBatch, rng: np.random.Generator) -> list[np.ndarray]:
        pairs, form = np.arange(len(self.forms)), np.zeros(1, int)
        if (self.shown != 1).any():  # spaced evenly over the running total, so that every epoch is as long
            shuffled = rng.permutation(pairs)
            pairs = shuffled[np.searchsorted(self.shown[shuffled].cumsum(), np.arange(len(self)) + 0.4)]
        if self.forms.shape[1] > 1:
            form = rng.choice(len(FORM_SHARES), len(pairs), p=FORM_SHARES)
        order = rng.permutation(self.forms[pairs, form])
        if batch.pairs:
            return np.split(order, range(batch.pairs, len(order), batch.pairs))
        return batches_by_length(self.lengths, order, batch.tokens, rng)

    def tokens(self, rows: np.ndarray) -> int:
        return len(rows) * int(self.lengths[rows].max(axis=0).sum())

    def labels(self, rows: np.ndarray) -> int:
        return int(self.lengths[rows, 1].sum())

    def collate(self, rows: np.ndarray) -> dict[str, Tensor]:
        source, labels = self.padded(0, rows, self.pad_id), self.padded(1, rows, IGNORE)
        shifted = torch.nn.functional.pad(labels[:, :-1], (1, 0), value=self.bos_id)
        return {
            "input_ids": source,
            "attention_mask": source != self.pad_id,
            "decoder_input_ids": shifted.masked_fill(shifted == IGNORE, self.pad_id),
            "labels": labels,
        }

    def padded(self, side: int, rows: np.ndarray, filler: int) -> Tensor:
        lengths = self.lengths[rows, side]
        ids = np.full((len(rows), lengths.max()), filler, dtype=np.int64)
        ids[np.arange(ids.shape[1]) < lengths[:, None]] = self.columns[side].take(rows).flatten().to_numpy()
        return torch.from_numpy(ids)
