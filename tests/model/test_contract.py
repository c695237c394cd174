"""What people expect of any transformers model."""

import pytest
import torch
from torch.nn.functional import pad
from torch.testing import assert_close
from transformers import AutoModel, TextIteratorStreamer

from toy import VOCAB, inputs_for, tiny_model, tokens

CLOSE = {"atol": 1e-4, "rtol": 1e-4}


def test_embeddings_can_stand_in_for_token_ids(model):
    inputs = inputs_for(model, tokens(2, 6))
    embeds = {"inputs_embeds": model.get_input_embeddings()(tokens(2, 6))}
    if model.config.is_encoder_decoder:
        source = model.get_encoder().get_input_embeddings()(inputs["input_ids"])
        embeds = {"inputs_embeds": source, "decoder_inputs_embeds": embeds["inputs_embeds"]}
    assert torch.equal(model(**embeds).logits, model(**inputs).logits)
    options = {"min_new_tokens": 4, "max_new_tokens": 4, "attention_mask": torch.ones_like(inputs["input_ids"])}
    from_ids = model.generate(inputs["input_ids"], **options)
    assert torch.equal(model.generate(inputs_embeds=embeds["inputs_embeds"], **options)[:, -4:], from_ids[:, -4:])


def test_the_translator_returns_its_hidden_states_and_attention_weights():
    model = tiny_model("translator", attn_implementation="eager")
    output = model(**inputs_for(model, tokens(2, 5)), output_hidden_states=True, output_attentions=True)
    assert [state.shape for state in output.encoder_hidden_states] == [(2, 9, 32)] * 4
    assert [state.shape for state in output.decoder_hidden_states] == [(2, 5, 32)] * 3
    assert [weights.shape for weights in output.encoder_attentions] == [(2, 4, 9, 9)] * 3
    assert [weights.shape for weights in output.decoder_attentions] == [(2, 4, 5, 5)] * 2
    assert [weights.shape for weights in output.cross_attentions] == [(2, 4, 5, 9)] * 2
    assert_close(model.lm_head(output.decoder_hidden_states[-1]), output.logits)
    generated = model.generate(tokens(2, 9), max_new_tokens=2, output_attentions=True, return_dict_in_generate=True)
    assert generated.cross_attentions[0][0].shape == (2, 4, 1, 9)


def test_the_language_model_returns_its_hidden_states_and_attention_weights():
    model = tiny_model("lm", attn_implementation="eager")
    output = model(tokens(2, 5), output_hidden_states=True, output_attentions=True)
    assert [state.shape for state in output.hidden_states] == [(2, 5, 32)] * 3
    for weights in output.attentions:
        assert_close(weights.sum(-1), torch.ones(2, 4, 5))
        assert not weights.triu(1).any()
    assert len(output.attentions) == 2


def test_a_tuple_is_returned_on_request(form):
    model = tiny_model(form)
    inputs = inputs_for(model, tokens(2, 5))
    assert torch.equal(model(**inputs, return_dict=False)[0], model(**inputs).logits)


@pytest.mark.parametrize("name", ["cache", "past_key_values"])
def test_a_returned_cache_continues_the_text_under_either_name(form, name):
    model, ids = tiny_model(form), tokens(2, 8)
    _, cache, *_ = model(**inputs_for(model, ids[:, :5])).to_tuple()
    continued = model(**inputs_for(model, ids[:, 5:]), **{name: cache}).logits
    assert_close(continued, model(**inputs_for(model, ids)).logits[:, 5:], **CLOSE)


@pytest.mark.parametrize("name", ["cache", "past_key_values"])
def test_the_bare_stack_takes_a_cache_under_either_name(name):
    model, ids = tiny_model("lm"), tokens(2, 8)
    cache = {name: model.new_cache()}
    model.base_model(ids[:, :5], **cache)
    continued = model.base_model(ids[:, 5:], **cache).last_hidden_state
    assert_close(continued, model.base_model(ids).last_hidden_state[:, 5:], **CLOSE)


def test_resizing_adds_target_tokens_and_keeps_the_old_logits(model, tmp_path):
    inputs = inputs_for(model, tokens(2, 5))
    before = model(**inputs).logits
    model.resize_token_embeddings(VOCAB + 3, mean_resizing=False)
    model.save_pretrained(tmp_path)
    after = AutoModel.from_pretrained(tmp_path)(**inputs).logits
    assert after.shape[-1] == VOCAB + 3
    assert_close(after[..., :VOCAB], before, **CLOSE)


def test_sampling_narrows_to_greedy_and_otherwise_varies(form):
    model, prompt, options = tiny_model(form), tokens(1, 5), {"min_new_tokens": 8, "max_new_tokens": 8}
    greedy = model.generate(prompt, **options)
    for narrowing in ({"top_k": 1}, {"top_p": 1e-6}, {"temperature": 1e-4}):
        assert torch.equal(model.generate(prompt, do_sample=True, **narrowing, **options), greedy)
    for several in ({"do_sample": True}, {"num_beams": 4}):
        assert len(model.generate(prompt, num_return_sequences=4, **several, **options).unique(dim=0)) == 4


def test_a_left_padded_batch_generates_what_each_row_does_alone(model):
    short, options = tokens(1, 4), {"min_new_tokens": 6, "max_new_tokens": 6}
    batch = torch.cat([pad(short, (3, 0)), tokens(1, 7, seed=2)])
    together = model.generate(batch, attention_mask=batch != 0, **options)
    assert torch.equal(together[0, -6:], model.generate(short, **options)[0, -6:])


def test_a_streamer_receives_the_generated_text(form, tokenizer):
    model = tiny_model(form, vocab_size=len(tokenizer), tie_word_embeddings=False)
    streamer = TextIteratorStreamer(tokenizer)
    words = {"suppress_tokens": list(range(259))}  # random bytes aren't text
    ids = model.generate(tokens(1, 4) + (259 if form == "lm" else 0), max_new_tokens=8, streamer=streamer, **words)
    assert "".join(streamer) == tokenizer.decode(ids[0])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_it_loads_and_runs_in_other_dtypes(form, dtype, tmp_path):
    model = tiny_model(form, qk_norm=True)
    model.save_pretrained(tmp_path)
    inputs = inputs_for(model, tokens(1, 5))
    logits = AutoModel.from_pretrained(tmp_path, dtype=dtype)(**inputs).logits
    assert logits.dtype == dtype
    expected = model(**inputs).logits
    rounding = max(torch.finfo(dtype).eps, torch.finfo(expected.dtype).eps)
    assert (logits - expected).norm() < 8 * rounding * expected.norm()


def test_it_loads_with_a_device_map_even_with_layers_on_disk(form, tmp_path):
    model = tiny_model(form)
    model.save_pretrained(tmp_path)
    parts = [f"{name}.{part}" for name, stack in model.named_children() for part, _ in stack.named_children()]
    offloaded = {"lm_head": "cpu"} | {part: "disk" if part.endswith("layers") else "cpu" for part in parts}
    for device_map in ("auto", "cpu", offloaded):
        loaded = AutoModel.from_pretrained(tmp_path, device_map=device_map, offload_folder=tmp_path / "offload")
        assert torch.equal(*(m.generate(tokens(1, 5), max_new_tokens=5) for m in (loaded, model)))


@pytest.mark.parametrize(("form", "positions"), [("lm", "learned"), ("lm", "sinusoidal"), ("translator", "rotary")])
def test_input_longer_than_the_positions_is_a_clear_error(form, positions):
    model = tiny_model(form, positions=positions)
    with pytest.raises(ValueError, match="33 tokens, but this model has 32 positions"):
        model.generate(tokens(1, 33), max_new_tokens=1)
    with pytest.raises(ValueError, match="has 32 positions"):
        model.generate(tokens(1, 5), min_new_tokens=40, max_new_tokens=40)
