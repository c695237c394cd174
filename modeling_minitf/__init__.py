"""The MiniTF model. Importing this package registers it with transformers' Auto classes.

Without torch there is still the tokenizer, and the work on text around another engine's translations.
"""

from importlib.util import find_spec

from .tokenization_minitf import MiniTFTokenizer

__all__ = [
    "MiniTFConfig",
    "MiniTFForCausalLM",
    "MiniTFForConditionalGeneration",
    "MiniTFForSequenceClassification",
    "MiniTFLMConfig",
    "MiniTFTokenizer",
]

if find_spec("torch"):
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
