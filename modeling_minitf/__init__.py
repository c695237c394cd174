"""The MiniTF model. Importing this package registers it with transformers' Auto classes.

That imports torch, which takes seconds. Without torch there is still the tokenizer, and the work on text around
another engine's translations. With MINITF_TEXT_ONLY in the environment, importing the package imports nothing more.
"""

import os
from importlib.util import find_spec

__all__ = [
    "MiniTFConfig",
    "MiniTFForCausalLM",
    "MiniTFForConditionalGeneration",
    "MiniTFForSequenceClassification",
    "MiniTFLMConfig",
    "MiniTFTokenizer",
]

if "MINITF_TEXT_ONLY" not in os.environ:
    from .tokenization_minitf import MiniTFTokenizer

if find_spec("torch") and "MINITF_TEXT_ONLY" not in os.environ:
    from transformers import (
        AutoConfig,
        AutoModel,
        AutoModelForCausalLM,
        AutoModelForSeq2SeqLM,
        AutoModelForSequenceClassification,
        AutoTokenizer,
    )

    from .configuration_minitf import MiniTFConfig, MiniTFLMConfig
    from .modeling_minitf import MiniTFForCausalLM, MiniTFForConditionalGeneration, MiniTFForSequenceClassification

    for _config, _model, _auto in (
        (MiniTFConfig, MiniTFForConditionalGeneration, AutoModelForSeq2SeqLM),
        (MiniTFLMConfig, MiniTFForCausalLM, AutoModelForCausalLM),
    ):
        AutoConfig.register(_config.model_type, _config)
        AutoModel.register(_config, _model)
        _auto.register(_config, _model)
    AutoModelForSequenceClassification.register(MiniTFLMConfig, MiniTFForSequenceClassification)
    AutoTokenizer.register(MiniTFConfig, MiniTFTokenizer)
