"""A Llama-family checkpoint as a MiniTF folder. The weights have the same names, so the work is all in the config."""

from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import PreTrainedConfig, PreTrainedModel

from minitf_hub.generating.generate import default_generation
from minitf_hub.loaded import Loaded, load_tokenizer
from minitf_hub.loading import load_weights
from minitf_hub.remote import find_folder
from modeling_minitf import MiniTFForCausalLM, MiniTFLMConfig

FAMILY = ("llama", "mistral", "qwen2", "qwen3")
SAME = (
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
    *("num_key_value_heads", "max_position_embeddings", "tie_word_embeddings", "attention_dropout"),
    *("initializer_range", "pad_token_id", "bos_token_id", "eos_token_id"),
)


def convert_llama(name: str) -> tuple[Loaded, PreTrainedModel]:
    """The original, and the same as our model."""
    source, revision = find_folder(name)
    theirs = load_weights(transformers.AutoModelForCausalLM, name, source)
    tokenizer, weights = load_tokenizer(source, translator=False), theirs.state_dict()
    config = convert_config(theirs.config, bias=any(key.endswith(".bias") for key in weights))
    with torch.device("meta"):
        ours = MiniTFForCausalLM(config)
    # MiniTF's linear layers all have a bias or none has. Where the original has none, it is zero.
    zeros = {key: torch.zeros(meta.shape) for key, meta in ours.state_dict().items() if key.endswith(".bias")}
    ours.load_state_dict(zeros | weights, assign=True)
    ours.tie_weights()
    chats, ends = bool(tokenizer.chat_template), theirs.generation_config.eos_token_id
    ours.generation_config = default_generation(config, chats, ends)
    tokenizer.sanitize_control_tokens = True
    return Loaded(theirs, tokenizer, name, source, revision), ours


def lacking_for_llama(folder: Path, stored: dict[str, Any]) -> dict[str, bool]:
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    rope, head_dim = config.rope_parameters, config.hidden_size // config.num_attention_heads
    layer_types = set(getattr(config, "layer_types", None) or ())
    return {
        f"rope_type {rope.get('rope_type')!r} (rope_scaling)": rope.get("rope_type", "default") != "default",
        "partial_rotary_factor": rope.get("partial_rotary_factor", 1) != 1,
        f"hidden_act {config.hidden_act!r}": config.hidden_act not in ("silu", "swish"),
        "a head_dim other than hidden_size / num_attention_heads": (stored.get("head_dim") or head_dim) != head_dim,
        "layer_types that mix windowed and full attention": len(layer_types) > 1,
        "quantization_config": "quantization_config" in stored,
    }


def convert_config(config: PreTrainedConfig, bias: bool) -> MiniTFLMConfig:
    layer_types = getattr(config, "layer_types", None) or ["sliding_attention"] * (config.model_type == "mistral")
    return MiniTFLMConfig(
        **{name: getattr(config, name) for name in SAME},
        rope_theta=float(config.rope_parameters["rope_theta"]),
        norm_eps=config.rms_norm_eps,
        bias=bias,
        qk_norm=config.model_type == "qwen3",
        sliding_window=config.sliding_window if "sliding_attention" in layer_types else None,
    )
