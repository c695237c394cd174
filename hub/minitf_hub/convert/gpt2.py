"""GPT-2 as our language model. It has the same parts under other names, and fuses the query, the key and the value."""

from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers import PreTrainedModel

from minitf_hub.inference.generation import default_generation
from minitf_hub.store.download import find_folder
from minitf_hub.store.saved_model import SavedModel
from minitf_hub.store.weights import load_weights
from modeling_minitf import MiniTFForCausalLM, MiniTFLMConfig

ACTIVATIONS = {"gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh", "gelu": "gelu", "relu": "relu"}
NAMES = {  # GPT-2's, and ours
    "transformer.wte": "model.embed_tokens",
    "transformer.wpe": "model.positions.table",
    "transformer.h": "model.layers",
    "transformer.ln_f": "model.norm",
    "ln_1": "input_layernorm",
    "ln_2": "post_attention_layernorm",
    "attn.c_proj": "self_attn.o_proj",
    "mlp.c_fc": "mlp.up_proj",
    "mlp.c_proj": "mlp.down_proj",
}


def lacking_for_gpt2(folder: Path, stored: dict[str, Any]) -> dict[str, bool]:
    activation = stored.get("activation_function", "gelu_new")
    return {
        f"activation_function {activation!r}": activation not in ACTIVATIONS,
        "attention scores that aren't scaled": not stored.get("scale_attn_weights", True),
        **{name: bool(stored.get(name)) for name in ("scale_attn_by_inverse_layer_idx", "add_cross_attention")},
        "quantization_config": "quantization_config" in stored,
    }


def convert_gpt2(name: str) -> tuple[SavedModel, PreTrainedModel]:
    """The original, and the same as our model."""
    source, revision = find_folder(name, more=["merges.txt"])
    theirs = load_weights(transformers.GPT2LMHeadModel, name, source)
    original = theirs.config
    config = MiniTFLMConfig(
        **dict(positions="learned", norm="layernorm", bias=True, pad_token_id=original.eos_token_id),
        **{
            key: getattr(original, key) for key in ("vocab_size", "tie_word_embeddings", "bos_token_id", "eos_token_id")
        },
        hidden_size=original.n_embd,
        intermediate_size=original.n_inner or 4 * original.n_embd,
        num_hidden_layers=original.n_layer,
        num_attention_heads=original.n_head,
        max_position_embeddings=original.n_positions,
        activation=ACTIVATIONS[original.activation_function],
        norm_eps=original.layer_norm_epsilon,
    )
    with torch.device("meta"):  # drawing random weights first would be most of the work
        ours = MiniTFForCausalLM(config).eval()
    ours.load_state_dict(converted_weights(theirs.state_dict()), assign=True)
    ours.tie_weights()
    ours.generation_config = default_generation(config, chats=False, ends=original.eos_token_id)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    return SavedModel(theirs, tokenizer, name, source, revision), ours


def converted_weights(theirs: dict[str, Tensor]) -> dict[str, Tensor]:
    ours = {}
    for name, weight in theirs.items():
        if ".c_" in name and weight.ndim == 2:  # its linear layers keep their matrices the other way round
            weight = weight.T.contiguous()
        for old, new in NAMES.items():
            name = name.replace(old, new)
        if "attn.c_attn" in name:
            for part, third in zip("qkv", weight.chunk(3), strict=True):
                ours[name.replace("attn.c_attn", f"self_attn.{part}_proj")] = third.clone()
        else:
            ours[name] = weight
    return ours
