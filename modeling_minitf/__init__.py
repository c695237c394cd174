"""The MiniTF model. Importing this package registers it with transformers' Auto classes."""

from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from .configuration_minitf import MiniTFConfig, MiniTFLMConfig
from .modeling_minitf import MiniTFForCausalLM, MiniTFForConditionalGeneration
from .tokenization_minitf import MiniTFTokenizer

__all__ = ["MiniTFConfig", "MiniTFForCausalLM", "MiniTFForConditionalGeneration", "MiniTFLMConfig", "MiniTFTokenizer"]

for _config, _model, _auto in (
    (MiniTFConfig, MiniTFForConditionalGeneration, AutoModelForSeq2SeqLM),
    (MiniTFLMConfig, MiniTFForCausalLM, AutoModelForCausalLM),
):
    AutoConfig.register(_config.model_type, _config)
    AutoModel.register(_config, _model)
    _auto.register(_config, _model)
AutoTokenizer.register(MiniTFConfig, MiniTFTokenizer)
