import pytest
from transformers import AutoModel

from modeling_minitf import MiniTFConfig, MiniTFLMConfig

from toy import tiny_model


@pytest.mark.parametrize("config_class", [MiniTFConfig, MiniTFLMConfig])
@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"hidden_size": 30}, "multiple of num_attention_heads"),
        ({"num_key_value_heads": 3}, "multiple of num_key_value_heads"),
        ({"hidden_size": 12}, "Rotary positions turn pairs"),
        ({"hidden_size": 9, "num_attention_heads": 3, "positions": "sinusoidal"}, "come in pairs"),
        ({"sliding_window": 0}, "sliding_window is 0"),
        ({"num_attention_heads": 0}, "at least 1"),
        ({"dropout": 1.0}, "below 1"),
        ({"rope_theta": 0}, "above 0"),
    ],
)
def test_an_impossible_config_is_refused_with_the_reason(config_class, options, reason):
    with pytest.raises(ValueError, match=reason):
        config_class(**options)


@pytest.mark.parametrize(
    ("option", "choices"), [("positions", "sinusoidal, learned, rotary"), ("norm", "layernorm"), ("activation", "relu")]
)
def test_a_layer_that_the_code_lacks_is_refused_when_the_model_is_built(form, option, choices):
    with pytest.raises(ValueError, match=f"{option} is 'alibi', but must be one of: {choices}"):
        tiny_model(form, **{option: "alibi"})


def test_an_impossible_override_of_a_saved_config_is_refused(tmp_path):
    tiny_model("lm").save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="pre, post"):
        AutoModel.from_pretrained(tmp_path, norm_placement="middle")
