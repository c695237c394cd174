"""A stack of blocks, from token ids to one vector for each token. It serves as encoder, decoder and language model."""

from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.cache_utils import Cache, DynamicCache, EncoderDecoderCache
from transformers.masking_utils import (
    create_bidirectional_mask,
    create_causal_mask,
    create_sliding_window_causal_mask,
    sliding_window_overlay,
)
from transformers.modeling_outputs import BaseModelOutputWithPastAndCrossAttentions
from transformers.utils.output_capturing import OutputRecorder, capture_outputs

from .attention import Attention, Context
from .blocks import ACTIVATIONS, Block
from .configuration_minitf import MiniTFBaseConfig
from .norms import NORMS, make_norm
from .positions import POSITIONS, Rotation

# transformers calls the KV cache `past_key_values` before version 5.24, and `cache` from then on.
CACHE = "cache" if "cache" in BaseModelOutputWithPastAndCrossAttentions.__dataclass_fields__ else "past_key_values"


def check_layer_names(config: MiniTFBaseConfig) -> None:
    """The config can't check these: it may be of a folder whose own code has layers that this code lacks."""
    tables: dict[str, Any] = {"positions": POSITIONS, "norm": NORMS, "activation": ACTIVATIONS}
    for name, choices in tables.items():
        if getattr(config, name) not in choices:
            raise ValueError(f"{name} is {getattr(config, name)!r}, but must be one of: {', '.join(choices)}.")


class MiniTFPreTrainedModel(PreTrainedModel):
    """What transformers needs to know to save, load and place the model.

    It also initialises it: weights from normal(0, initializer_range), biases at 0 and norms at 1.
    """

    config: MiniTFBaseConfig
    base_model_prefix = "model"
    supports_gradient_checkpointing = True
    _no_split_modules = ["Block"]
    _supports_sdpa = True
    _supports_flash_attn = True
    _supports_attention_backend = True

    def get_correct_attn_implementation(self, requested_attention: str | None, *args: Any, **kwargs: Any) -> str:
        """A faster kernel stands in for `eager_attention` only while that is unedited."""
        wanted = requested_attention if self.has_standard_attention() else "eager"
        return super().get_correct_attn_implementation(wanted, *args, **kwargs)

    def has_standard_attention(self) -> bool:
        return Attention.is_standard()

    def eval(self) -> "MiniTFPreTrainedModel":
        """On a CPU with bf16, bitsandbytes repacks 4-bit matrices in tiles, and crashes on one that they don't fill."""
        for layer in self.modules():
            if getattr(layer, "support_avx512bf16_for_cpu", False):
                layer.support_avx512bf16_for_cpu = layer.out_features % 32 == layer.in_features % 64 == 0
        return super().eval()


class MiniTFStack(MiniTFPreTrainedModel):
    _can_record_outputs = {  # for output_hidden_states and output_attentions
        "hidden_states": Block,
        "attentions": OutputRecorder(Attention, index=1, layer_name="self_attn"),
        "cross_attentions": OutputRecorder(Attention, index=1, layer_name="cross_attn"),
    }

    def __init__(self, config: MiniTFBaseConfig, vocab_size: int, depth: int, causal: bool, cross: bool) -> None:
        config.check()  # from_pretrained sets its keyword arguments after the config has checked itself
        check_layer_names(config)
        super().__init__(config)
        self.causal = causal
        self.unlimited = config.positions == "rotary" and not config.is_encoder_decoder  # see `self_context`
        self.embed_scale = config.hidden_size**0.5 if config.scale_embedding else 1.0
        self.embed_tokens = nn.Embedding(vocab_size, config.hidden_size)
        self.positions = POSITIONS[config.positions](config)
        self.dropout = nn.Dropout(config.dropout)
        self.layers = nn.ModuleList(Block(config, index, causal, cross) for index in range(depth))
        # A post-norm block ends in a norm already.
        self.norm = make_norm(config) if config.norm_placement == "pre" else nn.Identity()
        self.post_init()

    @capture_outputs
    def forward(
        self,
        input_ids: Tensor | None = None,  # [batch, time]
        attention_mask: Tensor | None = None,  # [batch, cached time + time], 0 at padding
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        memory: Tensor | None = None,  # the encoder's output, [batch, source time, hidden]
        memory_mask: Tensor | None = None,
        cache: Cache | None = None,
        **kernel_options: Any,
    ) -> BaseModelOutputWithPastAndCrossAttentions:
        if (input_ids is None) == (inputs_embeds is None):
            raise ValueError("Give either token ids or their embeddings, and not both.")
        embeddings = self.embed_tokens(input_ids) if inputs_embeds is None else inputs_embeds

        self_cache = cache.self_attention_cache if isinstance(cache, EncoderDecoderCache) else cache
        if "read_index" in kernel_options and cache is not None and "read_index" in signature(cache.update).parameters:
            kernel_options["cache"], self_cache = cache, None  # transformers 5.17 updates a paged cache in its kernel
        position_ids = self.position_ids(embeddings, attention_mask, position_ids, self_cache)
        hidden, rotation = self.positions(embeddings * self.embed_scale, position_ids)
        if isinstance(self.layers[0], nn.Identity):  # a later stage of a pipeline, which is given a block's output
            hidden = embeddings
        self_context = self.self_context(hidden, attention_mask, position_ids, self_cache, rotation, kernel_options)
        cross_context = None if memory is None else self.cross_context(hidden, memory, memory_mask, cache)

        hidden = self.dropout(hidden)  # [batch, time, hidden]
        for block in self.layers:
            hidden = block(hidden, self_context, memory, cross_context)
        return BaseModelOutputWithPastAndCrossAttentions(last_hidden_state=self.norm(hidden), **{CACHE: cache})

    def position_ids(
        self, hidden: Tensor, mask: Tensor | None, position_ids: Tensor | None, cache: Cache | None
    ) -> Tensor:
        """Each token's position, [batch or 1, time]. Padding isn't counted, so it may stand on either side."""
        time, limit = hidden.shape[1], self.config.max_position_embeddings
        past = int(cache.get_seq_length()) if isinstance(cache, Cache) else 0  # a paged cache comes with positions
        if position_ids is None and mask is not None and mask.ndim == 2:
            position_ids = (mask.long().cumsum(-1) - 1).clamp(min=0)[:, -time:]
        elif position_ids is None:
            position_ids = torch.arange(past, past + time, device=hidden.device)[None]
        if past + time > limit and not self.unlimited and (length := int(position_ids.max()) + 1) > limit:
            raise ValueError(
                f"The text has reached {length} tokens, but this model has {limit} positions "
                "(max_position_embeddings). Split the input, or generate fewer tokens."
            )
        return position_ids

    def self_context(
        self,
        hidden: Tensor,
        padding: Tensor | None,
        position_ids: Tensor,
        cache: Cache | None,
        rotation: Rotation | None,
        kernel_options: dict[str, Any],
    ) -> Context:
        """No token sees padding. In a causal stack, none sees a later token or one that has left the window."""
        if not self.causal:
            return Context(self.padding_mask(hidden, padding, hidden), None, rotation, kernel_options)
        time, window, trained = hidden.shape[1], self.config.sliding_window, self.config.max_position_embeddings
        past = int(cache.get_seq_length()) if isinstance(cache, Cache) else 0
        # Past the length that it was trained on, a token sees only that far back, so it meets no distance that is new.
        reach = sliding_window_overlay(trained) if past + time > trained else None
        if time == 1 and padding is None and isinstance(cache, DynamicCache) and not (window or reach):
            mask = None  # the newest token sees all of them
        else:
            create_mask = create_sliding_window_causal_mask if window else create_causal_mask
            mask = create_mask(self.config, hidden, padding, cache, position_ids, and_mask_function=reach)
        return Context(mask, cache, rotation, {**kernel_options, "position_ids": position_ids})

    def cross_context(self, hidden: Tensor, memory: Tensor, padding: Tensor | None, cache: Cache | None) -> Context:
        """Every target token sees the whole source."""
        source_cache = None
        if isinstance(cache, EncoderDecoderCache):
            if cache.cross_attention_cache.get_seq_length() == 0:
                cache.cross_attention_cache = DynamicCache()  # the one that generate makes is cut to sliding_window
            source_cache = cache.cross_attention_cache
        queries = hidden.reshape(len(memory), -1, hidden.shape[-1])  # as attention groups a sentence's beams
        return Context(self.padding_mask(queries, padding, memory), source_cache, None, {})

    def padding_mask(self, queries: Tensor, padding: Tensor | None, keys: Tensor) -> Tensor | None:
        """For our own formula, one row serves every query. Each other kernel has a form of its own."""
        if self.config._attn_implementation == "eager" and padding is not None and padding.ndim == 2:
            return (padding[:, None, None] == 0).to(queries) * torch.finfo(queries.dtype).min
        return create_bidirectional_mask(self.config, queries, padding, keys)
