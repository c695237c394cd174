"""From a Llama-family checkpoint, and to one. The weights have the same names, so the work is all in the config."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import PreTrainedConfig, PreTrainedModel

from minitf_hub.errors import UserError
from minitf_hub.inference.generation import default_generation
from minitf_hub.inference.sampling import SAMPLED
from minitf_hub.store.download import find_folder
from minitf_hub.store.kinds import LANGUAGE_MODEL, kind_of_model
from minitf_hub.store.saved_model import SavedModel, load_tokenizer
from minitf_hub.store.weights import load_weights
from modeling_minitf import MiniTFForCausalLM, MiniTFLMConfig

FAMILY = ("llama", "mistral", "qwen2", "qwen3")
LLAMA3 = ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings")
LAYOUT = ("positions", "norm", "norm_placement", "activation", "sliding_window")  # our defaults for these are Llama's
SAME = (
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
    *("num_key_value_heads", "max_position_embeddings", "tie_word_embeddings", "attention_dropout"),
    *("initializer_range", "pad_token_id", "bos_token_id", "eos_token_id"),
)


def convert_llama(name: str) -> tuple[SavedModel, PreTrainedModel]:
    """The original, and the same as our model."""
    source, revision = find_folder(name)
    theirs = load_weights(transformers.AutoModelForCausalLM, name, source)
    tokenizer, weights = load_tokenizer(source, LANGUAGE_MODEL), theirs.state_dict()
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
    return SavedModel(theirs, tokenizer, name, source, revision), ours


def lacking_for_llama(folder: Path, stored: dict[str, Any]) -> dict[str, bool]:
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    rope = config.rope_parameters
    layer_types = set(getattr(config, "layer_types", None) or ())
    return {
        f"rope_type {rope.get('rope_type')!r} (rope_scaling)": rope.get("rope_type", "default")
        not in ("default", "llama3"),
        "partial_rotary_factor": rope.get("partial_rotary_factor", 1) != 1,
        f"hidden_act {config.hidden_act!r}": config.hidden_act not in ("silu", "swish"),
        "layer_types that mix windowed and full attention": len(layer_types) > 1,
        "quantization_config": "quantization_config" in stored,
    }


def convert_config(config: PreTrainedConfig, bias: bool) -> MiniTFLMConfig:
    layer_types = getattr(config, "layer_types", None) or (
        ["sliding_attention"] if config.model_type == "mistral" else []
    )
    rope = config.rope_parameters
    return MiniTFLMConfig(
        **{name: getattr(config, name) for name in SAME},
        head_dim=getattr(config, "head_dim", None),
        rope_theta=float(rope["rope_theta"]),
        llama3_rope={name: rope[name] for name in LLAMA3} if rope.get("rope_type") == "llama3" else None,
        norm_eps=config.rms_norm_eps,
        bias=bias,
        qk_norm=config.model_type == "qwen3",
        sliding_window=config.sliding_window if "sliding_attention" in layer_types else None,
    )


def check_layout(config: PreTrainedConfig, form: str, *more: str) -> None:
    """`more` are further options that must have their defaults."""
    if kind_of_model(config) is not LANGUAGE_MODEL:
        raise UserError(f"{form} is for language models, and this is a translator. Use --format ctranslate2.")
    llama = MiniTFLMConfig()
    if other := [
        f"{key} {value!r}" for key in (*LAYOUT, *more) if (value := getattr(config, key, None)) != getattr(llama, key)
    ]:
        raise UserError(f"{form} needs Llama's layout, and this model has {', '.join(other)}. Nothing was written.")


def llama_weights(model: PreTrainedModel) -> dict[str, torch.Tensor]:
    """Llama doesn't scale its embeddings, so ours are scaled beforehand. A tied output layer is left out."""
    weights = model.state_dict()
    if model.config.scale_embedding:
        weights["model.embed_tokens.weight"] = weights["model.embed_tokens.weight"] * model.model.embed_scale
    elif model.config.tie_word_embeddings:
        del weights["lm_head.weight"]
    return weights


def write_llama(model: PreTrainedModel, folder: Path) -> None:
    """A folder for transformers' own Llama or, with QK-norm, its Qwen3. It holds no code."""
    ours, stretch = model.config, getattr(model.config, "llama3_rope", None)
    check_layout(ours, "--format llama", *(["bias"] if ours.qk_norm else []))
    weights = llama_weights(model)
    config = (transformers.Qwen3Config if ours.qk_norm else transformers.LlamaConfig)(
        **{name: getattr(ours, name) for name in SAME} | {"tie_word_embeddings": "lm_head.weight" not in weights},
        **({"attention_bias": True, "mlp_bias": True} if ours.bias else {}),
        head_dim=ours.head_dim,
        rms_norm_eps=ours.norm_eps,
        rope_parameters={
            "rope_type": "llama3" if stretch else "default",
            "rope_theta": ours.rope_theta,
            **(stretch or {}),
        },
    )
    theirs = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)].from_pretrained(
        None, config=config, state_dict=weights
    )
    theirs.generation_config = deepcopy(model.generation_config)
    theirs.generation_config.update(
        max_length=None, max_new_tokens=min(SAMPLED.max_new_tokens, ours.max_position_embeddings // 2)
    )
    theirs.save_pretrained(folder)
