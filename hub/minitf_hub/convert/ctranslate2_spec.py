"""A model of either form as a CTranslate2 specification."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from minitf_hub.errors import UserError, require
from minitf_hub.store.kinds import LANGUAGE_MODEL, TRANSLATOR, kind_of_model
from minitf_hub.store.layout import CTRANSLATE2_CONFIG
from minitf_hub.store.saved_model import vocabulary_of

ACTIVATIONS = {"swiglu": "SWISH", "silu": "SWISH", "gelu_tanh": "GELUTanh"}  # where its names differ from ours
TO_7_BITS = 63 / 127


@torch.no_grad()
def write_ctranslate2(model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, folder: Path, int8: bool) -> None:
    specs, config = require("ctranslate2.specs", "export"), model.config
    unsupported = ["sliding_window", "llama3_rope"]
    if config.head_dim * config.num_attention_heads != config.hidden_size:
        unsupported.append("head_dim")
    for option in unsupported:
        if getattr(config, option, None):
            raise UserError(f"Our CTranslate2 export can't express this model's {option}, so nothing was written.")
    if config.qk_norm and getattr(config, "cross_query_norm", False):
        raise UserError(
            "CTranslate2 can't express cross_query_norm: it has no norm for each head's queries in cross-attention. "
            "Train with --model.no-cross-query-norm, as the default recipe does, or use --format int8."
        )
    options = {
        "num_heads": config.num_attention_heads,
        "num_heads_kv": config.num_key_value_heads,
        "pre_norm": config.norm_placement == "pre",
        "activation": getattr(specs.Activation, ACTIVATIONS.get(config.activation, config.activation.upper())),
        "ffn_glu": config.activation == "swiglu",
        "rms_norm": config.norm == "rmsnorm",
        "qk_norm": config.qk_norm,
        "rotary_dim": 0 if config.positions == "rotary" else None,  # 0 is the whole head
        "rotary_interleave": False,
        "rotary_base": config.rope_theta,
    }
    make_spec = {TRANSLATOR: translator_spec, LANGUAGE_MODEL: language_model_spec}[kind_of_model(config)]
    spec = make_spec(specs, model, tokenizer, options)
    spec.config.eos_token, spec.config.bos_token = tokenizer.eos_token, tokenizer.bos_token or tokenizer.eos_token
    spec.config.unk_token = tokenizer.unk_token or tokenizer.pad_token or tokenizer.eos_token  # it wants one
    spec.config.layer_norm_epsilon = config.norm_eps

    spec.validate()
    spec.optimize(quantization="int8_float32" if int8 else None)
    reduce_range(spec.variables())
    spec.save(str(folder))
    ours = {"format": 1, "config": config.to_diff_dict(), "generation": model.generation_config.to_diff_dict()}
    (folder / CTRANSLATE2_CONFIG).write_text(json.dumps(ours, indent=2) + "\n", encoding="utf-8")


def reduce_range(variables: dict[str, Any]) -> None:
    """A CPU without VNNI adds two int8 products in 16 bits, which overflows unless the weights keep to 7 bits."""
    for name, weight in variables.items():
        if scale := variables.get(f"{name}_scale"):
            weight.array = np.rint(weight.array * TO_7_BITS).astype(np.int8)
            scale.array = scale.array * TO_7_BITS


def translator_spec(
    specs: Any, model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, options: dict[str, Any]
) -> Any:
    config = model.config
    encoder = specs.TransformerEncoderSpec(config.encoder_layers, **options)
    fill_stack(encoder, encoder.embeddings[0], model.encoder)
    decoder = specs.TransformerDecoderSpec(config.decoder_layers, with_encoder_attention=True, **options)
    fill_stack(decoder, decoder.embeddings, model.decoder)
    fill_linear(decoder.projection, model.lm_head)

    spec = specs.TransformerSpec(encoder, decoder)
    vocabulary = vocabulary_of(tokenizer, config.vocab_size)
    spec.register_source_vocabulary(vocabulary_of(tokenizer.source, config.source_vocab_size))
    spec.register_target_vocabulary(vocabulary)
    spec.config.decoder_start_token = vocabulary[config.decoder_start_token_id]
    return spec


def language_model_spec(
    specs: Any, model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, options: dict[str, Any]
) -> Any:
    decoder = specs.TransformerDecoderSpec(model.config.num_hidden_layers, with_encoder_attention=False, **options)
    fill_stack(decoder, decoder.embeddings, model.model)
    fill_linear(decoder.projection, model.lm_head)

    spec = specs.TransformerDecoderModelSpec(decoder)
    spec.register_vocabulary(vocabulary_of(tokenizer, model.config.vocab_size))
    return spec


def fill_stack(spec: Any, embeddings: Any, stack: PreTrainedModel) -> None:
    config = stack.config
    embeddings.weight, spec.scale_embeddings = stack.embed_tokens.weight.data, config.scale_embedding
    if hasattr(spec, "position_encodings"):  # what is added to each position: for rotary positions, zeros
        places = torch.arange(config.max_position_embeddings)[None]
        added, _ = stack.positions(torch.zeros(*places.shape, config.hidden_size), places)
        spec.position_encodings.encodings = added[0]
    if config.norm_placement == "pre":
        fill_norm(spec.layer_norm, stack.norm)
    for layer, block in zip(spec.layer, stack.layers, strict=True):
        own, cross, mlp = block.self_attn, block.cross_attn, block.mlp
        fill_attention(layer.self_attention, own, block.input_layernorm, (own.q_proj, own.k_proj, own.v_proj))
        if cross is not None:
            parts = (cross.q_proj,), (cross.k_proj, cross.v_proj)
            fill_attention(layer.attention, cross, block.cross_attn_layernorm, *parts)
        fill_norm(layer.ffn.layer_norm, block.post_attention_layernorm)
        fill_linear(layer.ffn.linear_0, mlp.gate_proj or mlp.up_proj)
        fill_linear(layer.ffn.linear_1, mlp.down_proj)
        if mlp.gate_proj is not None:
            fill_linear(layer.ffn.linear_0_noact, mlp.up_proj)


def fill_attention(spec: Any, attention: Any, norm: nn.Module, *fused: tuple[nn.Linear, ...]) -> None:
    fill_norm(spec.layer_norm, norm)
    for linear, parts in zip(spec.linear, (*fused, (attention.o_proj,)), strict=True):
        fill_linear(linear, *parts)
    if attention.config.qk_norm:
        fill_norm(spec.k_norm, attention.k_norm)
        if isinstance(attention.q_norm, nn.Identity):
            del spec.q_norm
        else:
            fill_norm(spec.q_norm, attention.q_norm)


def fill_linear(spec: Any, *parts: nn.Linear) -> None:
    spec.weight = torch.cat([part.weight for part in parts])
    if parts[0].bias is not None:
        spec.bias = torch.cat([part.bias for part in parts])


def fill_norm(spec: Any, norm: Any) -> None:
    spec.gamma = norm.weight.data
    if isinstance(norm, nn.LayerNorm):
        spec.beta = torch.zeros_like(norm.weight) if norm.bias is None else norm.bias.data
