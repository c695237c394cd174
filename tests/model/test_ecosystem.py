"""What other trainers and evaluators expect of a model."""

import logging

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForSequenceClassification, GenerationConfig

from running import without_our_package
from toy import tiny_model, tokens


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_past_its_trained_length_a_rotary_language_model_looks_back_only_that_far(attention):
    model, ids = tiny_model("lm"), tokens(2, 50)
    windowed = tiny_model("lm", max_position_embeddings=64, sliding_window=32)
    model.set_attn_implementation(attention)
    assert_close(model(ids).logits, windowed(ids).logits, atol=1e-4, rtol=0)
    greedy = dict(do_sample=False, min_new_tokens=30, max_new_tokens=30)
    assert model.generate(ids[:, :20], **greedy).equal(windowed.generate(ids[:, :20], **greedy))
    assert (model.config.n_positions, tiny_model("lm", positions="learned").config.n_positions) == (2048, 32)


@pytest.mark.parametrize("form", ["lm", "translator"])
@pytest.mark.parametrize("saved", ["max_length", "max_new_tokens"])
def test_a_callers_length_replaces_the_saved_one_without_a_warning(form, saved, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    model, ids = tiny_model(form), tokens(1, 1)
    model.generation_config.update(**{saved: 20}, eos_token_id=None)
    for asked in (
        dict(max_new_tokens=4),
        dict(max_length=5),
        dict(generation_config=GenerationConfig(max_new_tokens=4)),
    ):
        assert model.generate(ids, **asked).shape == (1, 5)
    assert "max_length" not in caplog.text


def test_a_translator_without_decoder_input_names_what_it_needs():
    with pytest.raises(ValueError, match="`labels` or `decoder_input_ids`"):
        tiny_model("translator")(tokens(1, 4))


def test_a_classifier_scores_the_last_token_on_the_language_models_stack_and_travels():
    model, ids = tiny_model("lm"), tokens(2, 6)
    model.save_pretrained("lm")
    classifier = AutoModelForSequenceClassification.from_pretrained("lm", num_labels=3)
    expected = classifier.score(model.model(ids).last_hidden_state[[0, 1], [5, 3]])
    ids[1, 4:] = 0
    output = classifier(ids, attention_mask=ids != 0, labels=torch.tensor([2, 0]))
    assert_close(output.logits, expected, atol=1e-5, rtol=0)
    assert_close(output.loss, torch.nn.functional.cross_entropy(expected, torch.tensor([2, 0])))

    classifier.save_pretrained("classifier")
    code = f"""
import torch
from transformers import AutoModelForSequenceClassification as Auto
print(Auto.from_pretrained("classifier", trust_remote_code=True)(torch.tensor({ids[:1].tolist()})).logits[0, 0].item())
"""
    assert float(without_our_package(code).out) == pytest.approx(expected[0, 0].item(), abs=1e-5)
