"""Faster ways to the result of `eager_attention`: fused kernels such as SDPA, and one source for a sentence's beams.

None of this changes what the model computes. Once `eager_attention` is edited, no fused kernel stands in for it.
"""

import ast
import hashlib
import inspect
import sys
import textwrap
from collections.abc import Callable
from functools import lru_cache, partial, wraps
from typing import Any

from torch import Tensor
from transformers import PreTrainedModel
from transformers.cache_utils import Cache, DynamicCache
from transformers.masking_utils import (
    create_bidirectional_mask,
    create_causal_mask,
    create_sliding_window_causal_mask,
    sliding_window_overlay,
)
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from .attention import Attention, Context, Kernel
from .positions import Rotation

STOCK_FORMULA = "6e1bfdc4a3ba2db5"  # the `source_digest` of `eager_attention` as it is shipped


def formula() -> Kernel:
    """`eager_attention` as it is now, even if a notebook has replaced it."""
    return sys.modules[Attention.__module__].eager_attention


def formula_is_stock() -> bool:
    return source_digest(formula()) == STOCK_FORMULA


@lru_cache
def source_digest(function: Kernel) -> str:
    """A hash of a function's statements. Its comments, its docstring and its layout make no difference."""
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, TypeError, SyntaxError):  # it was typed at a prompt, so it isn't ours
        return "unknown"
    if isinstance(definition, ast.FunctionDef) and ast.get_docstring(definition):
        del definition.body[0]
    return hashlib.sha256(ast.unparse(definition).encode()).hexdigest()[:16]


class FusedKernel:
    """One of transformers' attention kernels, with the options that `generate` has for it.

    A paged cache tells the kernel where each layer's keys are, through those options. So this is also the cache.
    """

    def __init__(self, name: str, options: dict[str, Any], paged_cache: Any = None) -> None:
        self.attend = ALL_ATTENTION_FUNCTIONS.get_interface(name, None)
        self.options = self.layer_options = options
        self.paged_cache = paged_cache

    def update(self, key: Tensor, value: Tensor, layer_idx: int) -> tuple[Tensor, Tensor]:
        if "read_index" in inspect.signature(self.paged_cache.update).parameters:
            # In transformers 5.17 the kernel updates the cache.
            self.layer_options = self.options | {"cache": self.paged_cache}
            return key, value
        self.layer_options = dict(self.options)
        return self.paged_cache.update(key, value, layer_idx, kwargs=self.layer_options)

    def __call__(self, module: Attention, *tensors: Tensor | None, **settings: float) -> tuple[Tensor, Tensor | None]:
        window = module.config.sliding_window if module.is_causal else None
        return self.attend(module, *tensors, sliding_window=window, **settings, **self.layer_options)


def fast_self_attention(plain: Callable[..., Context]) -> Callable[..., Context]:
    """Gives `self_context` the config's kernel. Each kernel wants its own form of mask, which transformers makes."""

    @wraps(plain)
    def self_context(
        stack: PreTrainedModel,
        hidden: Tensor,
        attention_mask: Tensor | None,
        position_ids: Tensor,
        rotation: Rotation | None,
        cache: Cache | None,
        **options: Any,
    ) -> Context:
        name = stack.config._attn_implementation
        if name == "eager" and is_plain(attention_mask) and (cache is None or isinstance(cache, DynamicCache)):
            return plain(stack, hidden, attention_mask, position_ids, rotation, cache)
        if not stack.causal and attention_mask is None and (position_ids.diff() != 1).any():  # packed sources
            return with_sdpa_unless_eager(plain(stack, hidden, None, position_ids, rotation, cache), name)

        if stack.causal:
            mask = transformers_causal_mask(stack, hidden, attention_mask, position_ids, cache)
            options["position_ids"] = position_ids
        else:
            mask = create_bidirectional_mask(stack.config, hidden, attention_mask)
        if name == "eager":  # with a static cache, or with a whole mask of the caller's
            return Context(hidden.new_zeros(()) if mask is None else mask, rotation, cache)
        if cache is not None and not isinstance(cache, Cache):
            paged = FusedKernel(name, options, cache)
            return Context(mask, rotation, paged, paged)
        return Context(mask, rotation, cache, FusedKernel(name, options))

    return self_context


def with_sdpa_unless_eager(context: Context, name: str) -> Context:
    """transformers makes masks for packed rows only in a causal stack. Of its kernels, SDPA can take ours."""
    return context if name == "eager" else context._replace(kernel=FusedKernel("sdpa", {}))


def is_plain(attention_mask: Tensor | None) -> bool:
    """Whether it only says where the padding is."""
    return attention_mask is None or attention_mask.ndim == 2


def transformers_causal_mask(
    stack: PreTrainedModel, hidden: Tensor, attention_mask: Tensor | None, position_ids: Tensor, cache: Cache | None
) -> Tensor | None:
    config = stack.config
    past = int(cache.get_seq_length()) if isinstance(cache, Cache) else 0
    if isinstance(cache, DynamicCache) and not past:
        cache = None  # beside a cache, even an empty one, transformers would let packed texts see each other
    trained_length = config.max_position_embeddings
    reach = sliding_window_overlay(trained_length) if past + hidden.shape[1] > trained_length else None
    create_mask = create_sliding_window_causal_mask if config.sliding_window else create_causal_mask
    return create_mask(config, hidden, attention_mask, cache, position_ids, and_mask_function=reach)


def fast_cross_attention(plain: Callable[..., Context]) -> Callable[..., Context]:
    """Gives `cross_context` the config's kernel, and lets the beams of a sentence share one copy of its source."""

    @wraps(plain)
    def cross_context(
        stack: PreTrainedModel,
        hidden: Tensor,
        position_ids: Tensor,
        memory: Tensor,
        memory_mask: Tensor | None,
        memory_position_ids: Tensor | None,
        cache: Cache | None,
    ) -> Context:
        name = stack.config._attn_implementation
        is_packed = memory_mask is None and memory_position_ids is not None
        if is_packed or (name == "eager" and is_plain(memory_mask)):
            context = plain(stack, hidden, position_ids, memory, memory_mask, memory_position_ids, cache)
            context = with_sdpa_unless_eager(context, name)
        else:
            queries = hidden.reshape(len(memory), -1, hidden.shape[-1])
            mask = create_bidirectional_mask(stack.config, queries, memory_mask, memory)
            context = Context(mask, cache=cache, kernel=None if name == "eager" else FusedKernel(name, {}))
        if len(hidden) == len(memory):
            return context
        return context._replace(kernel=partial(attend_to_shared_source, context.kernel or formula()))

    return cross_context


def attend_to_shared_source(
    attend: Kernel, module: Attention, query: Tensor, key: Tensor, *rest: Tensor | None, **settings: float
) -> tuple[Tensor, Tensor | None]:
    """There is a row of queries for each beam, and a row of keys for each sentence. A sentence's rows become one."""
    rows, heads, time, head_dim = query.shape
    by_beam = query.unflatten(0, (len(key), -1))  # [sentences, beams, heads, time, head_dim]
    by_sentence = by_beam.transpose(1, 2).flatten(2, 3)  # [sentences, heads, beams * time, head_dim]
    gathered, weights = attend(module, by_sentence, key, *rest, **settings)
    if weights is not None:
        weights = weights.unflatten(2, (-1, time)).transpose(1, 2).flatten(0, 1)
    return gathered.reshape(rows, time, heads, head_dim), weights
