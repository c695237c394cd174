"""What is kept of a text's way through a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

Shape = tuple[int, ...]


class Label(NamedTuple):
    """A word as the user typed or got it. It is one token, or the few that spell a character or a mark."""

    text: str
    tokens: list[str]
    ids: list[int]


@dataclass(frozen=True)
class Stack:
    name: str  # encoder or decoder
    labels: list[Label]
    shape: Shape  # of the embeddings: [batch, time, hidden]
    embeddings: np.ndarray  # [labels, hidden]
    sizes: list[float]  # of the residual stream (root mean square): going into the first block, and after each


@dataclass(frozen=True)
class AttentionMap:
    kind: str  # encoder, decoder or cross
    layer: int  # from 1
    queries: list[str]
    keys: list[str]
    shapes: tuple[Shape, Shape, Shape]  # of the query, the key and the value: [batch, heads, time, head_dim]
    query: np.ndarray  # [heads, queries, head_dim]
    key: np.ndarray  # [heads, keys, head_dim]
    value: np.ndarray
    allowed: np.ndarray  # the mask, [queries, keys]
    weights: np.ndarray  # [heads, queries, keys]

    @property
    def title(self) -> str:
        return f"{self.kind} {self.layer}"


class Guess(NamedTuple):
    text: str
    probability: float


class Step(NamedTuple):
    """The choice of one token."""

    token: str
    likeliest: list[Guess]
    beams: list[Guess]  # the beginnings that beam search goes on with
    written: str  # the output so far, with this token
    row: int  # the query, in the decoder's maps, that chose it


@dataclass(frozen=True)
class Record:
    text: str
    output: str
    notes: list[str]
    stacks: list[Stack]
    maps: list[AttentionMap]
    steps: list[Step]
    candidates: list[Guess]  # the finished beams

    def maps_in(self, layers: Sequence[int], kind: str | None) -> list[AttentionMap]:
        """Without `layers` or a `kind`, any will do."""
        return [each for each in self.maps if kind in (None, each.kind) and (not layers or each.layer in layers)]


# Each stage, the function that does it, and what it is in a sentence.
STAGES = {
    "tokens": ("Tokens", "the tokenizer", "The text is cut into tokens, and each has a number, its id."),
    "embeddings": ("Embeddings", "embed_tokens in stack.py", "Each id picks a vector from a trained table."),
    "vectors": (
        "Query, key and value",
        "queries and keys_and_values in attention.py",
        "Each token makes a query (what it looks for), a key (what it is found by) and a value (what it passes on).",
    ),
    "mask": (
        "Mask",
        "masks.py",
        "It says which tokens may be looked at. A decoder can't see what it has yet to write.",
    ),
    "weights": (
        "Attention weights",
        "eager_attention in attention.py",
        "softmax(Q Kᵀ / √d) says how much each token takes from each other one. Every head asks its own question.",
    ),
    "residual": (
        "Residual stream",
        "Block.residual in blocks.py",
        "Each layer adds its result to every token's vector. This is the typical size of a number in those vectors.",
    ),
    "decoding": (
        "Decoding",
        "lm_head in modeling_minitf.py, and generate",
        "The last vector scores every possible next token. One is chosen and appended, and the decoder runs again.",
    ),
}
