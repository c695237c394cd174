"""Composed embeddings let a rare token borrow what common ones have learned.

Think of a token's vector as a sum: a vector of its own, and one for each of its parts, such as its characters, its
stem and its likely translations. Tokens that share a part then start alike and move together, so one sighting of
"walked" also teaches "walking".

The sums never have to be made in the model. A part's gradient is the sum of its tokens' gradients, and when the
optimizer has moved a part, each of its tokens moves by as much. So the model keeps its ordinary embedding tables.
"""

import math
from collections import Counter
from typing import Any, NamedTuple

import regex
import torch
from torch import Tensor, nn

from minitf_train.distributed.fsdp import gather_full, shard_like
from modeling_minitf.text_protected import CJK

Parts = dict[str, float]  # of one token, each with its weight in the sum
TokenParts = dict[str, list[Parts]]  # by the name of an embedding table, for each of its tokens

IDEOGRAPHS = regex.compile(f"[{CJK}]+")
STEM = 4  # letters


def meaning_parts(token: str) -> Parts:
    """What a token's spelling says about its meaning, in any language."""
    word = token.strip().lower()
    if IDEOGRAPHS.fullmatch(word):
        return {f"character {character}": 0.7 / math.sqrt(len(word)) for character in word}
    if not word.isalpha():
        return {f"word {word}": 0.7}
    return {f"word {word}": 0.7, f"stem {word[:STEM]}": 0.7}


def spelling_parts(token: str) -> Parts:
    """Those, and what it says about its grammar."""
    word = token.strip()
    if not word.isalpha() or IDEOGRAPHS.fullmatch(word):
        return meaning_parts(token)
    form = f"form {token.startswith(' ')} {word[0].isupper()}"
    return meaning_parts(token) | {form: 0.2, f"ending {word[-2:].lower()}": 0.3}


class SparseMatrix(NamedTuple):
    """Each row lists its few columns. Multiplying by it is one `embedding_bag`."""

    columns: Tensor
    values: Tensor
    row_starts: Tensor

    @classmethod
    def of(cls, rows: Tensor, columns: Tensor, values: Tensor, height: int) -> "SparseMatrix":
        order = rows.argsort(stable=True)
        counts = rows.bincount(minlength=height)
        return cls(columns[order], values[order], counts.cumsum(0) - counts)

    def times(self, dense: Tensor) -> Tensor:
        return nn.functional.embedding_bag(
            self.columns, dense, self.row_starts, mode="sum", per_sample_weights=self.values
        )


class ComposedEmbeddings:
    """Hooks around the optimizer's step. They give it the parts to train, and pass their movement on to the tokens."""

    def __init__(self, tables: list[Tensor], parts: list[list[Parts]], optimizer: torch.optim.Optimizer) -> None:
        self.tables = tables
        self.parts_of_tokens, self.tokens_of_parts = sharing_matrices(parts, tables[0].device)
        # Only each step's movement is kept. The tokens' vectors hold the sum of the earlier ones, and decay with it.
        count = len(self.tokens_of_parts.row_starts)
        self.movement = torch.zeros(count, tables[0].shape[1], device=tables[0].device)
        optimizer.add_param_group({"params": [self.movement], "weight_decay": 0.0})
        optimizer.register_step_pre_hook(self.gather_gradients)
        optimizer.register_step_post_hook(self.move_tokens)

    def start_alike(self, spread: float, seed: int) -> None:
        """Give each part a random starting vector, as each token has had."""
        generator = torch.Generator().manual_seed(seed)
        self.movement.copy_(spread * torch.randn(self.movement.shape, generator=generator))
        self.move_tokens()

    def gather_gradients(self, *_: Any) -> None:
        gradients = torch.cat([gather_full(table.grad) for table in self.tables if table.grad is not None])
        self.movement.grad = self.tokens_of_parts.times(gradients)

    @torch.no_grad()
    def move_tokens(self, *_: Any) -> None:
        moves = self.parts_of_tokens.times(self.movement).split([len(table) for table in self.tables])
        for table, move in zip(self.tables, moves, strict=True):
            table.add_(shard_like(move, table))
        self.movement.zero_()


def sharing_matrices(parts: list[list[Parts]], device: torch.device) -> tuple[SparseMatrix, SparseMatrix]:
    """[tokens, parts] and its transpose, over the tokens of all the tables. A part of only one token is left out."""
    tokens = [each for table in parts for each in table]
    uses = Counter(name for each in tokens for name in each)
    numbers = {name: number for number, name in enumerate(name for name in uses if uses[name] > 1)}
    entries = [
        (token, numbers[name], weight)
        for token, each in enumerate(tokens)
        for name, weight in each.items()
        if name in numbers
    ]
    rows = torch.tensor([token for token, _, _ in entries], dtype=torch.long, device=device)
    columns = torch.tensor([part for _, part, _ in entries], dtype=torch.long, device=device)
    weights = torch.tensor([weight for _, _, weight in entries], device=device)
    return SparseMatrix.of(rows, columns, weights, len(tokens)), SparseMatrix.of(columns, rows, weights, len(numbers))
