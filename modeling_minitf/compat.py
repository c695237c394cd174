"""What other libraries need of the model: transformers in its several versions, peft and bitsandbytes."""

from collections.abc import Callable
from copy import copy
from functools import wraps
from typing import Any

import torch
from torch import Tensor, nn
from transformers import GenerationMixin, PreTrainedModel
from transformers.cache_utils import Cache, DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutputWithPastAndCrossAttentions
from transformers.utils.output_capturing import OutputRecorder

from .attention import Attention
from .blocks import ACTIVATIONS, Block
from .configuration_minitf import MiniTFBaseConfig
from .kernels import formula_is_stock
from .norms import NORMS
from .positions import POSITIONS

# transformers calls the KV cache `past_key_values` before version 5.24, and `cache` from then on.
CACHE = "cache" if "cache" in BaseModelOutputWithPastAndCrossAttentions.__dataclass_fields__ else "past_key_values"


class MiniTFPreTrainedModel(PreTrainedModel):
    """What transformers needs to know to save, load and place a model or a stack."""

    config: MiniTFBaseConfig
    base_model_prefix = "model"
    supports_gradient_checkpointing = True
    _no_split_modules = ["Block"]
    _supports_sdpa = True
    _supports_flash_attn = True
    _supports_attention_backend = True
    _can_record_outputs = {  # for output_hidden_states and output_attentions
        "hidden_states": Block,
        "attentions": OutputRecorder(Attention, index=1, layer_name="self_attn"),
        "cross_attentions": OutputRecorder(Attention, index=1, layer_name="cross_attn"),
    }

    def __init__(self, config: MiniTFBaseConfig) -> None:
        config.check()  # from_pretrained sets its keyword arguments after the config has checked itself
        check_layer_names(config)
        super().__init__(config)

    def get_correct_attn_implementation(self, requested_attention: str | None, *args: Any, **kwargs: Any) -> str:
        """A fused kernel stands in for `eager_attention` only while that is unedited."""
        wanted = requested_attention if formula_is_stock() else "eager"
        return super().get_correct_attn_implementation(wanted, *args, **kwargs)

    def eval(self) -> "MiniTFPreTrainedModel":
        """On a CPU with bf16, bitsandbytes repacks 4-bit matrices in tiles, and crashes on one that they don't fill."""
        for layer in self.modules():
            if getattr(layer, "support_avx512bf16_for_cpu", False):
                layer.support_avx512bf16_for_cpu = layer.out_features % 32 == 0 and layer.in_features % 64 == 0
        return super().eval()


def check_layer_names(config: MiniTFBaseConfig) -> None:
    """The config can't check these: it may be of a folder whose own code has layers that this code lacks."""
    tables: dict[str, Any] = {"positions": POSITIONS, "norm": NORMS, "activation": ACTIVATIONS}
    for name, choices in tables.items():
        if getattr(config, name) not in choices:
            raise ValueError(f"{name} is {getattr(config, name)!r}, but must be one of: {', '.join(choices)}.")


class GenerationHooks(GenerationMixin):
    """How `generate` and tensor parallelism treat either model."""

    _tp_plan = {"lm_head": "colwise_gather_output"}

    @classmethod
    def can_generate(cls) -> bool:
        """transformers looks for GenerationMixin only among a model's direct bases."""
        return True

    def _prepare_generation_config(self, *args: Any, **kwargs: Any) -> Any:
        """A caller's `max_new_tokens` or `max_length` replaces the saved limit, whichever of the two that is."""
        config, rest = super()._prepare_generation_config(*args, **kwargs)
        saved = self.generation_config
        if config.max_length and config.max_new_tokens:
            if not kwargs.get("max_length") and config.max_length == saved.max_length:
                config.max_length = None
            elif not kwargs.get("max_new_tokens") and config.max_new_tokens == saved.max_new_tokens:
                config.max_new_tokens = None
        return config, rest

    def cache_to_use(self, cache: Cache | None, past_key_values: Cache | None, use_cache: bool | None) -> Cache | None:
        """The caller's, under either name. Else a new one, if there will be a next call to use it."""
        given = past_key_values if cache is None else cache
        if use_cache is None:
            use_cache = self.config.use_cache and not self.training
        return self.new_cache() if given is None and use_cache else given

    def new_cache(self) -> Cache:
        return DynamicCache(config=self.config)


class LanguageModelHooks(GenerationHooks):
    _pp_plan = {"lm_head": (["hidden_states"], ["logits"])}


class TranslatorHooks(GenerationHooks):
    def new_cache(self) -> Cache:
        return EncoderDecoderCache(DynamicCache(config=self.config), DynamicCache())

    def _expand_inputs_for_generation(self, *, is_encoder_decoder: bool = True, **inputs: Any) -> Any:
        """`generate` gives each beam a copy of the inputs. Cross-attention needs none of the source."""
        source = {name: inputs.pop(name) for name in ("encoder_outputs", "attention_mask") if name in inputs}
        ids, expanded = super()._expand_inputs_for_generation(**inputs)
        return ids, expanded | source

    def _reorder_cache(self, cache: EncoderDecoderCache, kept_beams: Tensor) -> EncoderDecoderCache:
        """A sentence's beams share their source, so its keys and values can stay where they are."""
        cache.self_attention_cache.reorder_cache(kept_beams)
        return cache

    # Tying, resizing and peft all take "the input embeddings" to be the table that the output layer mirrors.
    def get_input_embeddings(self) -> nn.Module:
        return self.decoder.embed_tokens

    def set_input_embeddings(self, value: nn.Embedding) -> None:
        self.decoder.embed_tokens = value


def split_cache(stack: PreTrainedModel, cache: Cache | None) -> tuple[Cache | None, Cache | None]:
    """The caches of self-attention and of cross-attention."""
    if stack.training and torch.is_grad_enabled() and any(map(runs_twice, stack.layers)):
        return None, None  # each block will run again in the backward pass, and must not find its own keys there
    if not isinstance(cache, EncoderDecoderCache):
        return as_this_stage_sees(stack, cache), None
    if cache.cross_attention_cache.get_seq_length() == 0:
        cache.cross_attention_cache = DynamicCache()  # the one that generate makes is cut to sliding_window
    return cache.self_attention_cache, cache.cross_attention_cache


def as_this_stage_sees(stack: PreTrainedModel, cache: Cache | None) -> Cache | None:
    """Masks take their size from layer 0's cache. A pipeline's later stage has none, so its first layer's stands in."""
    first = next((index for index, block in enumerate(stack.layers) if not isinstance(block, nn.Identity)), 0)
    if first == 0 or not isinstance(cache, Cache) or first >= len(cache.layers):
        return cache
    view = copy(cache)  # the cache itself must hold each layer once, or beam search would reorder one twice
    view.layers = [cache.layers[first], *cache.layers[1:]]
    return view


def with_either_cache_name(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Pipeline parallelism calls a stack directly, and names the cache as its version of transformers does."""

    @wraps(forward)
    def renamed(stack: PreTrainedModel, *args: Any, past_key_values: Cache | None = None, **kwargs: Any) -> Any:
        if past_key_values is not None:
            kwargs["cache"] = past_key_values
        return forward(stack, *args, **kwargs)

    return renamed


def runs_twice(block: nn.Module) -> bool:
    return getattr(block, "gradient_checkpointing", False)  # a pipeline's stage has stand-ins for the others' blocks


def cached_tokens(cache: Cache | None) -> int:
    """A paged cache is no `Cache`, and its tokens come with their positions."""
    return int(cache.get_seq_length()) if isinstance(cache, Cache) else 0


def in_first_stage_only(add_positions: Callable[..., Any]) -> Callable[..., Any]:
    """In pipeline parallelism, a later stage is given a block's output as if it were embeddings."""

    @wraps(add_positions)
    def unless_later_stage(stack: PreTrainedModel, embeddings: Tensor, position_ids: Tensor) -> Any:
        hidden, rotation = add_positions(stack, embeddings, position_ids)
        is_later_stage = isinstance(stack.layers[0], nn.Identity)
        return embeddings if is_later_stage else hidden, rotation

    return unless_later_stage
