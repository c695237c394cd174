"""Masks say which keys each query may look at. True allows it, and masks combine with `&`."""

import torch
from torch import Tensor


def padding_mask(attention_mask: Tensor) -> Tensor:
    """No query sees padding, which only fills a short text up to the length of its batch."""
    return attention_mask[:, None, None, :] != 0  # [batch, 1, 1, keys]


def causal_mask(queries: int, keys: int, device: torch.device) -> Tensor:
    """No query sees a later token. The queries are the last of the keys, and any before them come from the cache.

    1 0 0
    1 1 0
    1 1 1
    """
    everything = torch.ones(queries, keys, dtype=torch.bool, device=device)
    return everything.tril(diagonal=keys - queries)  # [queries, keys]


def window_mask(queries: int, keys: int, window: int, device: torch.device) -> Tensor:
    """No query sees a token that is `window` or more places before it."""
    everything = torch.ones(queries, keys, dtype=torch.bool, device=device)
    return everything.triu(diagonal=keys - queries - window + 1)  # [queries, keys]


def packing_mask(query_positions: Tensor, key_positions: Tensor) -> Tensor:
    """Where several texts are packed into one row, a query sees only the keys of its own text."""
    query_texts = text_numbers(query_positions)[:, None, :, None]
    key_texts = text_numbers(key_positions)[:, None, None, :]
    return query_texts == key_texts  # [batch, 1, queries, keys]


def text_numbers(position_ids: Tensor) -> Tensor:
    """A new text begins wherever the positions start again: 0 1 2 0 1 gives 0 0 0 1 1."""
    steps = position_ids.diff(dim=-1, prepend=position_ids[:, :1] - 1)
    return (steps != 1).cumsum(dim=-1)


def as_bias(allowed: Tensor, dtype: torch.dtype) -> Tensor:
    """What attention adds to its scores: 0 where a query may look, and a hugely negative number where it may not."""
    bias = torch.zeros_like(allowed, dtype=dtype)
    return bias.masked_fill(~allowed, torch.finfo(dtype).min)


def self_attention_mask(
    position_ids: Tensor,  # of the queries, [batch or 1, queries]
    keys: int,
    attention_mask: Tensor | None,  # [batch, keys or more], 0 at padding
    causal: bool,
    window: int,
) -> Tensor:
    """All that applies to a stack's attention to its own tokens, [batch or 1, 1, queries or 1, keys]."""
    queries = position_ids.shape[1]
    device = position_ids.device
    if attention_mask is not None:
        allowed = padding_mask(attention_mask[:, -keys:])
    elif queries == keys:
        allowed = packing_mask(position_ids, position_ids)
    else:  # one text goes on from its cache
        allowed = torch.ones(1, 1, 1, keys, dtype=torch.bool, device=device)
    if causal:
        allowed = allowed & causal_mask(queries, keys, device)
    if causal and keys > window:
        allowed = allowed & window_mask(queries, keys, window, device)
    return allowed


def cross_attention_mask(
    position_ids: Tensor,  # of the queries
    memory: Tensor,  # [batch, keys, hidden]
    memory_mask: Tensor | None,  # [batch, keys], 0 at padding
    memory_position_ids: Tensor | None,  # [batch, keys], where rows are packed
) -> Tensor:
    """Every target token sees the whole of its own source, [batch or 1, 1, queries or 1, keys]."""
    if memory_mask is not None:
        return padding_mask(memory_mask)
    if memory_position_ids is None:
        return torch.ones(1, 1, 1, memory.shape[1], dtype=torch.bool, device=memory.device)
    allowed = packing_mask(position_ids, memory_position_ids)
    has_no_source = ~allowed.any(dim=-1, keepdim=True)  # a row's padding, whose softmax still needs some key
    return allowed | has_no_source
