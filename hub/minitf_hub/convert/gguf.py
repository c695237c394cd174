"""A language model, its tokenizer and its chat template as one GGUF file, in fp32, for llama.cpp."""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel, PreTrainedTokenizerFast

from minitf_hub.convert.llama import check_layout, llama_weights
from minitf_hub.errors import UserError, require
from minitf_hub.inference.generation import end_tokens
from minitf_hub.store.layout import GGUF_FILE
from minitf_hub.store.saved_model import vocabulary_of

# llama.cpp doesn't read a tokenizer's rules for splitting words. It knows some by name.
BYTES = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
SPLITS = {"gpt-2": [BYTES], "smollm": [{"type": "Digits", "individual_digits": True}, BYTES]}


def write_gguf(model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, folder: Path) -> None:
    gguf, config = require("gguf", "export"), model.config
    check_layout(config, "GGUF", "bias", "llama3_rope")

    family = gguf.MODEL_ARCH.QWEN3 if config.qk_norm else gguf.MODEL_ARCH.LLAMA  # Qwen3 is Llama with QK-norm
    writer = gguf.GGUFWriter(folder / GGUF_FILE, gguf.MODEL_ARCH_NAMES[family])
    add_tokenizer(writer, gguf.TokenType, model, tokenizer)
    writer.add_name("MiniTF")
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    for add in (writer.add_key_length, writer.add_value_length, writer.add_rope_dimension_count):
        add(config.head_dim)
    writer.add_rope_freq_base(config.rope_theta)
    writer.add_layer_norm_rms_eps(config.norm_eps)

    names, weights = gguf.get_tensor_name_map(family, config.num_hidden_layers), llama_weights(model)
    for name, weight in weights.items():
        if not config.qk_norm and name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp's Llama rotates neighbours, x y x y, where ours has the xs first and then the ys.
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weight.contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_tokenizer(writer: Any, kinds: Any, model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast) -> None:
    described = json.loads(tokenizer.backend_tokenizer.to_str())
    if described["model"]["type"] != "BPE":
        raise UserError("GGUF needs a BPE tokenizer, and this model has another kind, such as --tokenizer char.")
    first = described["pre_tokenizer"] or {}
    steps = [{k: v for k, v in step.items() if k != "trim_offsets"} for step in first.get("pretokenizers", [first])]
    split = next((name for name, known in SPLITS.items() if steps == known), None)
    if split is None or described["normalizer"] or described["model"]["ignore_merges"]:
        raise UserError(
            "This model's pre_tokenizer or normalizer isn't GPT-2's or SmolLM's, which our GGUF export knows."
        )

    tokens, added = vocabulary_of(tokenizer, model.config.vocab_size), tokenizer.added_tokens_decoder
    types = [kinds.NORMAL if index < len(tokenizer) else kinds.UNUSED for index in range(len(tokens))]
    for index, token in added.items():
        types[index] = kinds.CONTROL if token.special else kinds.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(split)
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_token_merges([" ".join(pair) for pair in described["model"]["merges"]])
    ends, bos = end_tokens(model, tokenizer), tokenizer.bos_token_id
    writer.add_eos_token_id(ends[0])
    writer.add_bos_token_id(ends[0] if bos is None else bos)
    writer.add_add_bos_token(tokenizer.encode("") == [bos])
    if len(ends) > 1:
        writer.add_eot_token_id(ends[1])
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)


def read_gguf(folder: Path, head_dim: int) -> PreTrainedModel:
    """As transformers' own Llama reads the file, which is a check by other code than wrote it."""
    config = AutoConfig.from_pretrained(folder, gguf_file=GGUF_FILE)
    config.head_dim = head_dim  # which it doesn't read for Qwen3
    return AutoModelForCausalLM.from_pretrained(folder, config=config, gguf_file=GGUF_FILE, dtype=torch.float32).eval()
