"""The two kinds of model, and all that differs between their folders."""

import math
from dataclasses import dataclass
from typing import Any

from transformers import PreTrainedTokenizerFast

from modeling_minitf.tokenization_minitf import SOURCE_FILE, MiniTFTokenizer


@dataclass(frozen=True, eq=False)
class Kind:
    noun: str
    tokenizer_class: type[PreTrainedTokenizerFast]
    tokenizer_files: tuple[str, ...]
    inputs: dict[str, str]  # each with the config's name for its vocabulary's size. The causal stack reads the last.
    spare_rows: float  # how many more embeddings than tokens it may have
    pipeline_tag: str
    peft_task: str
    peft_class: str


TRANSLATOR = Kind(
    noun="translator",
    tokenizer_class=MiniTFTokenizer,
    tokenizer_files=("tokenizer.json", "tokenizer_config.json", SOURCE_FILE),
    inputs={"input_ids": "source_vocab_size", "decoder_input_ids": "vocab_size"},
    spare_rows=64,
    pipeline_tag="translation",
    peft_task="SEQ_2_SEQ_LM",
    peft_class="AutoPeftModelForSeq2SeqLM",
)
LANGUAGE_MODEL = Kind(
    noun="language model",
    tokenizer_class=PreTrainedTokenizerFast,
    tokenizer_files=("tokenizer.json", "tokenizer_config.json"),
    inputs={"input_ids": "vocab_size"},
    spare_rows=math.inf,  # other makers' language models have many
    pipeline_tag="text-generation",
    peft_task="CAUSAL_LM",
    peft_class="AutoPeftModelForCausalLM",
)


def kind_of_model(config: Any) -> Kind:
    return TRANSLATOR if getattr(config, "is_encoder_decoder", False) else LANGUAGE_MODEL
