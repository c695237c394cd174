"""Attention: each token gathers a weighted average of what other tokens offer."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from transformers.cache_utils import Cache

from .configuration_minitf import MiniTFBaseConfig
from .norms import RMSNorm
from .positions import Rotation, rotate

Kernel = Callable[..., tuple[Tensor, Tensor | None]]  # a function like the one below


def eager_attention(
    module: "Attention",
    query: Tensor,  # [batch, heads, queries, head_dim]
    key: Tensor,  # [batch, key_value_heads, keys, head_dim]
    value: Tensor,  # the same shape as the key
    mask: Tensor,  # [batch, 1, queries, keys]: 0 where a query may look, and hugely negative where it may not
    scaling: float,
    dropout: float,
) -> tuple[Tensor, Tensor]:
    """softmax(Q Kᵀ / √d) V"""
    if module.num_key_value_groups > 1:  # grouped-query attention: several query heads share a key and a value
        key = key.repeat_interleave(module.num_key_value_groups, dim=1)
        value = value.repeat_interleave(module.num_key_value_groups, dim=1)

    scores = query @ key.transpose(2, 3) * scaling  # [batch, heads, queries, keys]
    scores = scores + mask
    weights = scores.softmax(dim=-1, dtype=torch.float32).to(value.dtype)
    weights = nn.functional.dropout(weights, dropout)
    gathered = weights @ value  # [batch, heads, queries, head_dim]
    return gathered.transpose(1, 2), weights


class Context(NamedTuple):
    """What attention needs beside the tokens' vectors. It is the same in every layer, so a stack makes it once."""

    mask: Tensor | None
    rotation: Rotation | None = None  # of rotary positions
    cache: Cache | None = None  # the keys and values of earlier calls
    kernel: Kernel | None = None  # a faster way to `eager_attention`'s result


class Attention(nn.Module):
    """Self-attention, or cross-attention when given the encoder's `memory`. The mask decides who sees whom."""

    def __init__(self, config: MiniTFBaseConfig, layer_idx: int, is_causal: bool, query_norm: bool = True) -> None:
        super().__init__()
        self.config = config
        self.layer_idx = layer_idx
        self.is_causal = is_causal
        self.head_dim = config.head_dim
        self.num_key_value_groups = config.num_attention_heads // config.num_key_value_heads

        query_size = config.num_attention_heads * config.head_dim
        key_size = config.num_key_value_heads * config.head_dim
        self.q_proj = nn.Linear(config.hidden_size, query_size, bias=config.bias)
        self.k_proj = nn.Linear(config.hidden_size, key_size, bias=config.bias)
        self.v_proj = nn.Linear(config.hidden_size, key_size, bias=config.bias)
        self.o_proj = nn.Linear(query_size, config.hidden_size, bias=config.bias)
        # QK-norm keeps the scores from growing without limit as training goes on.
        self.q_norm = RMSNorm(config.head_dim, config.norm_eps) if config.qk_norm and query_norm else nn.Identity()
        self.k_norm = RMSNorm(config.head_dim, config.norm_eps) if config.qk_norm else nn.Identity()

    def forward(self, hidden: Tensor, context: Context, memory: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """From [batch, time, hidden] to the same shape. The attention weights come with it."""
        query = self.queries(hidden, context)
        if memory is None:
            key, value = self.keys_and_values(hidden, context)
        else:
            key, value = self.source_keys_and_values(memory, context)

        scaling = self.head_dim**-0.5  # keeps the scores' spread the same for any size of head
        dropout = self.config.attention_dropout if self.training else 0.0
        attend: Kernel = context.kernel or eager_attention
        gathered, weights = attend(self, query, key, value, context.mask, scaling=scaling, dropout=dropout)

        joined = gathered.reshape(*hidden.shape[:2], -1)  # [batch, time, heads * head_dim]
        return self.o_proj(joined), weights

    def queries(self, hidden: Tensor, context: Context) -> Tensor:
        query = self.q_norm(self.split_heads(self.q_proj(hidden)))
        if context.rotation is not None:
            query = rotate(query, context.rotation)
        return query

    def keys_and_values(self, hidden: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        key = self.k_norm(self.split_heads(self.k_proj(hidden)))
        value = self.split_heads(self.v_proj(hidden))
        if context.rotation is not None:
            key = rotate(key, context.rotation)
        if context.cache is not None:
            key, value = context.cache.update(key, value, self.layer_idx)  # earlier tokens' first, and then these
        return key, value

    def source_keys_and_values(self, memory: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        """The source doesn't change while decoding, so its keys and values are projected once."""
        if context.cache is not None and context.cache.get_seq_length(self.layer_idx) > 0:
            cached = context.cache.layers[self.layer_idx]
            return cached.keys, cached.values
        return self.keys_and_values(memory, context)

    def split_heads(self, projected: Tensor) -> Tensor:
        """From [batch, time, heads * head_dim] to [batch, heads, time, head_dim]."""
        heads = projected.unflatten(-1, (-1, self.head_dim))
        return heads.transpose(1, 2).contiguous()
