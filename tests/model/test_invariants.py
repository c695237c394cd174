"""What must hold for both forms, whatever the options."""

import pytest
import torch
from torch.nn.functional import cross_entropy, pad
from torch.testing import assert_close
from transformers import AutoModel

from toy import VOCAB, inputs_for, tiny_model, tokens

CLOSE = {"atol": 1e-4, "rtol": 1e-4}


@pytest.mark.parametrize("kernel", ["sdpa", "eager"])
def test_changing_a_later_token_leaves_earlier_logits_unchanged(model, kernel):
    model.set_attn_implementation(kernel)
    ids = tokens(2, 10)
    changed = torch.cat([ids[:, :6], (ids[:, 6:] + 1) % VOCAB], dim=1)
    before, after = model(**inputs_for(model, ids)).logits, model(**inputs_for(model, changed)).logits
    assert torch.equal(before[:, :6], after[:, :6])
    assert not torch.allclose(before[:, 6], after[:, 6], atol=1e-2)


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_and_batch_neighbours_change_nothing(model, side):
    short, neighbour = tokens(1, 5), tokens(1, 9, seed=2)
    batch = torch.cat([pad(short, (4, 0) if side == "left" else (0, 4)), neighbour])
    real = batch[0] != 0
    if model.config.is_encoder_decoder:
        alone = model(short, decoder_input_ids=short).logits
        together = model(batch, batch != 0, decoder_input_ids=batch, decoder_attention_mask=batch != 0).logits
    else:
        alone, together = model(short).logits, model(batch, batch != 0).logits
    assert_close(together[0, real], alone[0], **CLOSE)


@pytest.mark.parametrize("beams", [1, 3])
def test_cached_and_uncached_decoding_agree_also_past_the_window(model, beams):
    prompt = torch.cat([pad(tokens(1, 5), (4, 0)), tokens(1, 9, seed=2)])
    options = dict(
        num_beams=beams, min_new_tokens=12, max_new_tokens=12, output_logits=True, return_dict_in_generate=True
    )
    cached, uncached = (
        model.generate(prompt, attention_mask=prompt != 0, use_cache=use, **options) for use in (True, False)
    )
    assert torch.equal(cached.sequences, uncached.sequences)
    assert_close(cached.logits, uncached.logits, **CLOSE)


def test_eager_and_sdpa_agree(model):
    inputs = inputs_for(model, tokens(2, 9))
    inputs["attention_mask"] = torch.arange(9) < torch.tensor([[9], [6]])
    assert model.config._attn_implementation == "sdpa"
    fused = model(**inputs).logits
    model.set_attn_implementation("eager")
    assert_close(model(**inputs).logits[:, :6], fused[:, :6], **CLOSE)


def test_saving_and_loading_keeps_the_logits(model, tmp_path):
    model.save_pretrained(tmp_path)
    loaded = AutoModel.from_pretrained(tmp_path)
    inputs = inputs_for(model, tokens(2, 9))
    assert torch.equal(loaded(**inputs).logits, model(**inputs).logits)
    tied = loaded.lm_head.weight is loaded.get_input_embeddings().weight
    assert tied == model.config.tie_word_embeddings


@pytest.mark.filterwarnings("ignore:.*gradient_checkpointing_enable")
@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing_gives_the_same_gradients(model, reentrant):
    def gradients():
        torch.manual_seed(0)
        model.train().zero_grad()
        model(tokens(2, 8), labels=tokens(2, 8, seed=3), use_cache=True).loss.backward()
        return [weight.grad.clone() for weight in model.parameters()]

    expected = gradients()
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    calls = []
    model.get_decoder().layers[0].input_layernorm.register_forward_hook(lambda *_: calls.append(1))
    assert_close(gradients(), expected, **CLOSE)
    assert len(calls) == 2


def test_a_token_outside_the_window_is_not_seen(form):
    model = tiny_model(form, sliding_window=3, **{"num_hidden_layers" if form == "lm" else "decoder_layers": 1})
    ids = tokens(1, 8)
    changed = torch.cat([(ids[:, :1] + 1) % VOCAB, ids[:, 1:]], dim=1)
    differs = (model(**inputs_for(model, ids)).logits != model(**inputs_for(model, changed)).logits).any(-1)
    assert differs[0].tolist() == [True] * 3 + [False] * 5


def test_the_source_is_projected_once_while_decoding():
    model, calls = tiny_model("translator"), []
    model.decoder.layers[0].cross_attn.k_proj.register_forward_hook(lambda *_: calls.append(1))
    model.generate(tokens(1, 6), min_new_tokens=5, max_new_tokens=5)
    assert len(calls) == 1


def test_the_loss_is_the_mean_cross_entropy_of_the_labels_that_count(form):
    model, labels = tiny_model(form), tokens(2, 6)
    ids = labels.clone()
    labels[0, 4:] = -100
    output = model(ids, labels=labels)
    if form == "lm":
        logits, wanted = output.logits[:, :-1], labels[:, 1:]
    else:
        logits, wanted = model(ids, decoder_input_ids=pad(ids[:, :-1], (1, 0), value=1)).logits, labels
    assert_close(output.loss, cross_entropy(logits.transpose(1, 2), wanted))
    summed = cross_entropy(logits.transpose(1, 2), wanted, reduction="sum")
    assert_close(model(ids, labels=labels, num_items_in_batch=100).loss, summed / 100)


@pytest.mark.parametrize("option", ["dropout", "attention_dropout"])
def test_dropout_acts_only_in_training(form, option):
    model = tiny_model(form, **{option: 0.5})
    inputs = inputs_for(model, tokens(1, 6))
    assert torch.equal(model(**inputs).logits, model(**inputs).logits)
    assert not torch.equal(model.train()(**inputs).logits, model(**inputs).logits)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_beams_that_share_their_source_see_what_beams_with_copies_of_it_do(attention):
    model, source = tiny_model("translator", num_key_value_heads=2), tokens(2, 9)
    source[1, 5:] = 0
    model.set_attn_implementation(attention)
    inputs, options = dict(input_ids=source, attention_mask=source != 0), dict(output_attentions=attention == "eager")
    shared = model(**inputs, decoder_input_ids=tokens(6, 4, seed=1), **options)
    copies = {name: each.repeat_interleave(3, dim=0) for name, each in inputs.items()}
    expected = model(**copies, decoder_input_ids=tokens(6, 4, seed=1), **options)
    assert_close(
        (shared.logits, shared.cross_attentions), (expected.logits, expected.cross_attentions), atol=1e-5, rtol=0
    )
