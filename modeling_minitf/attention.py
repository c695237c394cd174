"""Attention: each token gathers a weighted average of what other tokens offer."""

import ast
import hashlib
import inspect
import textwrap
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers.cache_utils import Cache
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from .configuration_minitf import MiniTFBaseConfig
from .norms import RMSNorm
from .positions import Rotation, rotate


class Context(NamedTuple):
    """What one kind of attention needs in every layer, worked out once for the whole stack."""

    mask: Tensor | None  # [batch, 1, queries, keys]; None when the attention kernel needs none
    cache: Cache | None  # the keys and values of earlier calls
    rotation: Rotation | None
    kernel_options: dict[str, Any]


def eager_attention(
    module: "Attention",
    query: Tensor,  # [batch, heads, queries, head_dim]
    key: Tensor,  # [batch, key_value_heads, keys, head_dim]
    value: Tensor,
    mask: Tensor | None,
    scaling: float,
    dropout: float,
    **_: Any,
) -> tuple[Tensor, Tensor]:
    """softmax(Q Kᵀ / √d) V. The default, SDPA, is the same formula in one kernel that never stores the weights."""
    if (group := module.num_key_value_groups) > 1:
        key, value = key.repeat_interleave(group, dim=1), value.repeat_interleave(group, dim=1)

    scores = query @ key.transpose(2, 3) * scaling  # [batch, heads, queries, keys]
    if mask is not None:
        scores = scores + mask  # 0 where a query may look, hugely negative where it may not
    weights = scores.softmax(dim=-1, dtype=torch.float32).to(value.dtype)
    weights = nn.functional.dropout(weights, dropout)
    return (weights @ value).transpose(1, 2), weights  # [batch, queries, heads, head_dim]


@lru_cache
def source_digest(formula: Callable[..., tuple[Tensor, Tensor]]) -> str:
    """A hash of a function's statements. Its comments, its docstring and its layout make no difference."""
    try:
        function = ast.parse(textwrap.dedent(inspect.getsource(formula))).body[0]
    except (OSError, TypeError, SyntaxError):  # it was typed at a prompt, so it isn't ours
        return "unknown"
    if isinstance(function, ast.FunctionDef) and ast.get_docstring(function):
        del function.body[0]
    return hashlib.sha256(ast.unparse(function).encode()).hexdigest()[:16]


STOCK_FORMULA = "43c007643b58bce6"


class Attention(nn.Module):
    """Self-attention, or cross-attention when given the encoder's `memory`. The mask decides who sees whom."""

    def __init__(self, config: MiniTFBaseConfig, layer_idx: int, is_causal: bool, query_norm: bool = True) -> None:
        super().__init__()
        self.config, self.layer_idx, self.is_causal = config, layer_idx, is_causal
        self.head_dim: int = config.head_dim or 0
        key_value_heads = config.num_key_value_heads or config.num_attention_heads
        self.num_key_value_groups = config.num_attention_heads // key_value_heads
        self.sliding_window = config.sliding_window if is_causal else None

        self.q_proj = nn.Linear(config.hidden_size, config.num_attention_heads * self.head_dim, bias=config.bias)
        self.k_proj = nn.Linear(config.hidden_size, key_value_heads * self.head_dim, bias=config.bias)
        self.v_proj = nn.Linear(config.hidden_size, key_value_heads * self.head_dim, bias=config.bias)
        self.o_proj = nn.Linear(config.num_attention_heads * self.head_dim, config.hidden_size, bias=config.bias)
        self.q_norm = RMSNorm(self.head_dim, config.norm_eps) if config.qk_norm and query_norm else nn.Identity()
        self.k_norm = RMSNorm(self.head_dim, config.norm_eps) if config.qk_norm else nn.Identity()

    def forward(self, hidden: Tensor, context: Context, memory: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        context = context._replace(kernel_options=dict(context.kernel_options))  # a paged cache adds this layer's
        shape = hidden.shape  # [batch, time, hidden]
        if memory is not None:  # a sentence's beams share one source, and ask it as more queries of one row
            hidden = hidden.reshape(len(memory), -1, shape[-1])
        query = self.q_norm(self.split_heads(self.q_proj(hidden)))
        if context.rotation is not None:
            query = rotate(query, context.rotation)

        cache = context.cache
        if memory is not None and cache is not None and cache.get_seq_length(self.layer_idx) > 0:
            # The source doesn't change while decoding, so its keys and values are projected once.
            key, value = cache.layers[self.layer_idx].keys, cache.layers[self.layer_idx].values
        else:
            key, value = self.keys_and_values(hidden if memory is None else memory, context)

        attend = ALL_ATTENTION_FUNCTIONS.get_interface(self.config._attn_implementation, eager_attention)
        gathered, weights = attend(
            self,
            query,
            key,
            value,
            context.mask,
            scaling=self.head_dim**-0.5,  # keeps the scores' spread the same for any size of head
            dropout=self.config.attention_dropout if self.training else 0.0,
            sliding_window=self.sliding_window,
            **context.kernel_options,
        )
        if weights is not None and len(hidden) != shape[0]:  # a row for each beam again
            weights = weights.unflatten(2, (-1, shape[1])).transpose(1, 2).flatten(0, 1)
        return self.o_proj(gathered.reshape(*shape[:2], -1)), weights

    def keys_and_values(self, hidden: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        key, value = self.k_norm(self.split_heads(self.k_proj(hidden))), self.split_heads(self.v_proj(hidden))
        if context.rotation is not None:
            key = rotate(key, context.rotation)
        if context.cache is not None:
            # Earlier tokens' come first, and then these.
            key, value = context.cache.update(key, value, self.layer_idx, kwargs=context.kernel_options)
        return key, value

    @staticmethod
    def is_standard() -> bool:
        return source_digest(eager_attention) == STOCK_FORMULA

    def split_heads(self, projected: Tensor) -> Tensor:
        heads = projected.unflatten(-1, (-1, self.head_dim)).transpose(1, 2)  # [batch, heads, time, head_dim]
        return heads.contiguous()  # one copy now halves the time of the norm, and spares each product its own
