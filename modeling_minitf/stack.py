"""A stack of blocks, from token ids to one vector for each token. It serves as encoder, decoder and language model."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.cache_utils import Cache
from transformers.modeling_outputs import BaseModelOutputWithPastAndCrossAttentions
from transformers.utils.output_capturing import capture_outputs

from .attention import Context
from .blocks import Block
from .compat import (
    CACHE,
    MiniTFPreTrainedModel,
    cached_tokens,
    in_first_stage_only,
    split_cache,
    with_either_cache_name,
)
from .configuration_minitf import MiniTFBaseConfig
from .kernels import fast_cross_attention, fast_self_attention
from .masks import as_bias, cross_attention_mask, self_attention_mask
from .norms import make_norm
from .positions import POSITIONS, Rotation


class MiniTFStack(MiniTFPreTrainedModel):
    def __init__(self, config: MiniTFBaseConfig, vocab_size: int, depth: int, causal: bool, cross: bool) -> None:
        super().__init__(config)
        self.causal = causal
        self.embed_scale = config.hidden_size**0.5 if config.scale_embedding else 1.0
        self.embed_tokens = nn.Embedding(vocab_size, config.hidden_size)
        self.positions = POSITIONS[config.positions](config)
        self.dropout = nn.Dropout(config.dropout)
        self.layers = nn.ModuleList(Block(config, index, causal, cross) for index in range(depth))
        # A post-norm block ends in a norm already.
        self.norm = make_norm(config) if config.norm_placement == "pre" else nn.Identity()
        self.post_init()  # draws the weights from normal(0, initializer_range), and sets biases to 0 and norms to 1

    @with_either_cache_name
    @capture_outputs
    def forward(
        self,
        input_ids: Tensor | None = None,  # [batch, time]
        attention_mask: Tensor | None = None,  # [batch, cached time + time], 0 at padding
        position_ids: Tensor | None = None,  # [batch, time]
        inputs_embeds: Tensor | None = None,  # [batch, time, hidden], in place of the ids
        memory: Tensor | None = None,  # the encoder's output, [batch, source time, hidden]
        memory_mask: Tensor | None = None,  # [batch, source time], 0 at padding
        memory_position_ids: Tensor | None = None,  # [batch, source time], where rows are packed
        cache: Cache | None = None,
        **kernel_options: Any,
    ) -> BaseModelOutputWithPastAndCrossAttentions:
        if (input_ids is None) == (inputs_embeds is None):
            raise ValueError("Give either token ids or their embeddings, and not both.")
        embeddings = self.embed_tokens(input_ids) if inputs_embeds is None else inputs_embeds

        self_cache, cross_cache = split_cache(self, cache)
        past = cached_tokens(self_cache)
        if position_ids is None:
            position_ids = count_positions(embeddings, attention_mask, past)
        self.check_length(position_ids, past)
        hidden, rotation = self.add_positions(embeddings, position_ids)

        self_context = self.self_context(hidden, attention_mask, position_ids, rotation, self_cache, **kernel_options)
        cross_context = None
        if memory is not None:
            cross_context = self.cross_context(
                hidden, position_ids, memory, memory_mask, memory_position_ids, cross_cache
            )
        hidden = self.dropout(hidden)  # [batch, time, hidden]
        for block in self.layers:
            hidden = block(hidden, self_context, memory, cross_context)
        return BaseModelOutputWithPastAndCrossAttentions(last_hidden_state=self.norm(hidden), **{CACHE: cache})

    @in_first_stage_only
    def add_positions(self, embeddings: Tensor, position_ids: Tensor) -> tuple[Tensor, Rotation | None]:
        return self.positions(embeddings * self.embed_scale, position_ids)

    @fast_self_attention
    def self_context(
        self,
        hidden: Tensor,
        attention_mask: Tensor | None,
        position_ids: Tensor,
        rotation: Rotation | None,
        cache: Cache | None,
    ) -> Context:
        time = hidden.shape[1]
        keys = time if cache is None else cache.get_mask_sizes(time, layer_idx=0)[0]  # the cached ones, and the new
        allowed = self_attention_mask(position_ids, keys, attention_mask, self.causal, self.config.attention_window)
        return Context(as_bias(allowed.to(hidden.device), hidden.dtype), rotation, cache)

    @fast_cross_attention
    def cross_context(
        self,
        hidden: Tensor,
        position_ids: Tensor,
        memory: Tensor,
        memory_mask: Tensor | None,
        memory_position_ids: Tensor | None,
        cache: Cache | None,
    ) -> Context:
        allowed = cross_attention_mask(position_ids, memory, memory_mask, memory_position_ids)
        return Context(as_bias(allowed, hidden.dtype), cache=cache)

    def check_length(self, position_ids: Tensor, past: int) -> None:
        limit = self.config.max_position_embeddings
        if past + position_ids.shape[-1] <= limit or self.config.takes_any_length:
            return
        length = int(position_ids.max()) + 1  # less any padding
        if length > limit:
            raise ValueError(
                f"The text has reached {length} tokens, but this model has {limit} positions "
                "(max_position_embeddings). Split the input, or generate fewer tokens."
            )


def count_positions(embeddings: Tensor, attention_mask: Tensor | None, past: int) -> Tensor:
    """Each token's position, [batch or 1, time]. Padding isn't counted, so it may stand on either side."""
    time = embeddings.shape[1]
    if attention_mask is None or attention_mask.ndim != 2:
        return torch.arange(past, past + time, device=embeddings.device)[None]
    tokens_so_far = attention_mask.long().cumsum(dim=-1)
    return (tokens_so_far - 1).clamp(min=0)[:, -time:]
