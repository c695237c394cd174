"""One long row of tokens on disk, which is read in windows."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedTokenizerFast

from minitf_hub.formats.arrow_rows import chunks
from minitf_hub.inference.prompts import encode_texts
from minitf_train.data.batches import TOKEN
from minitf_train.recipes.schema import ResolvedBatch
from modeling_minitf.loss import IGNORE

CHUNK = 256  # documents


def write_tokens(documents: Iterable[str], tokenizer: PreTrainedTokenizerFast, path: Path) -> int:
    """<eos> stands around each document, so that every token has one to be predicted from. Returns the text's bytes."""
    partial, eos, size = path.with_suffix(".partial"), tokenizer.eos_token_id, 0
    with partial.open("wb") as file:
        file.write(np.array([eos], TOKEN).tobytes())
        for chunk in chunks(documents, CHUNK):
            ids = chain.from_iterable([*document, eos] for document in encode_texts(tokenizer, chunk))
            file.write(np.fromiter(ids, TOKEN).tobytes())
            size += sum(len(document.encode()) for document in chunk)
    partial.replace(path)
    return size


@dataclass(frozen=True)
class WindowDataset:
    """A row is the place where a window starts. Only the windows of one batch are ever in memory."""

    path: Path
    context: int
    shifting: bool = False  # in training, each epoch cuts the windows at other places

    def size(self) -> int:
        """How many tokens there are to predict."""
        return self.path.stat().st_size // TOKEN.itemsize - 1

    def __len__(self) -> int:
        return -(-self.size() // self.context)

    def mean_length(self) -> float:
        return min(self.context, self.size())

    def sample(self, count: int) -> "WindowDataset":
        return self

    def batches(self, batch: ResolvedBatch, rng: np.random.Generator) -> list[np.ndarray]:
        starts = np.arange(len(self)) * self.context
        if self.shifting:
            starts = (starts - rng.integers(self.context)).clip(0, max(0, self.size() - self.context))
        rows = max(1, batch.tokens // self.context)
        return np.split(rng.permutation(starts), range(rows, len(starts), rows))

    def tokens(self, rows: np.ndarray) -> int:
        return len(rows) * self.context

    def labels(self, rows: np.ndarray) -> int:
        return int(np.minimum(self.context, self.size() - rows).sum())

    def collate(self, rows: np.ndarray) -> dict[str, Tensor]:
        mapped = np.memmap(self.path, TOKEN, mode="r")
        places = rows[:, None] + np.arange(int(self.mean_length()) + 1)  # [batch, time + 1]
        windows = torch.from_numpy(mapped.take(places, mode="clip").astype(np.int64))
        beyond = torch.from_numpy(places[:, 1:] >= len(mapped))  # only the last window of held-out text is short
        return {"input_ids": windows[:, :-1], "shift_labels": windows[:, 1:].masked_fill(beyond, IGNORE)}
