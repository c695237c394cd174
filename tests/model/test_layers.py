"""Our layers against torch's and transformers' own, given the same weights."""

import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from transformers import LlamaConfig, LlamaForCausalLM, MistralConfig, MistralForCausalLM

from modeling_minitf.attention import Context
from modeling_minitf.positions import RotaryPositions, SinusoidalPositions, rotate

from toy import VOCAB, tiny_model, tokens

CLOSE = {"atol": 3e-5, "rtol": 1e-4}
TORCH_LIKE = {"positions": "learned", "norm": "layernorm", "bias": True}


def copy_attention(ours, theirs):
    projections = (ours.q_proj, ours.k_proj, ours.v_proj)
    theirs.in_proj_weight.data = torch.cat([projection.weight for projection in projections])
    theirs.in_proj_bias.data = torch.cat([projection.bias for projection in projections])
    theirs.out_proj.load_state_dict(ours.o_proj.state_dict())


def torch_layer(block, activation):
    kind = nn.TransformerDecoderLayer if block.cross_attn else nn.TransformerEncoderLayer
    layer = kind(32, 4, 48, dropout=0.0, activation=activation, batch_first=True, norm_first=block.pre_norm)
    copy_attention(block.self_attn, layer.self_attn)
    layer.linear1, layer.linear2, layer.norm1 = block.mlp.up_proj, block.mlp.down_proj, block.input_layernorm
    if block.cross_attn:
        copy_attention(block.cross_attn, layer.multihead_attn)
        layer.norm2, layer.norm3 = block.cross_attn_layernorm, block.post_attention_layernorm
    else:
        layer.norm2 = block.post_attention_layernorm
    return layer


def embed(stack, ids):
    return stack.embed_tokens(ids) + stack.positions.table.weight[: ids.shape[1]]


@pytest.mark.parametrize("cross", [False, True])
def test_attention_and_its_weights_agree_with_multihead_attention(cross):
    ours = tiny_model("translator", attn_implementation="eager", **TORCH_LIKE).decoder.layers[0].cross_attn
    theirs = nn.MultiheadAttention(32, 4, batch_first=True)
    copy_attention(ours, theirs)
    hidden, memory = torch.randn(2, 5, 32), torch.randn(2, 7, 32) if cross else None
    seen = memory if cross else hidden
    expected = theirs(hidden, seen, seen, average_attn_weights=False)
    assert_close(ours(hidden, Context(mask=torch.zeros(())), memory), expected, **CLOSE)


@pytest.mark.parametrize("activation", ["relu", "gelu"])
@pytest.mark.parametrize("placement", ["pre", "post"])
def test_both_block_orders_agree_with_torchs_transformer_layers(form, placement, activation):
    model = tiny_model(form, norm_placement=placement, activation=activation, **TORCH_LIKE)
    source, target = tokens(2, 7), tokens(2, 5, seed=1)
    causal = nn.Transformer.generate_square_subsequent_mask(5)
    if form == "lm":
        hidden = embed(model.model, target)
        for block in model.model.layers:
            hidden = torch_layer(block, activation)(hidden, causal)
        assert_close(model(target).logits, model.lm_head(model.model.norm(hidden)), **CLOSE)
        return
    padding = torch.arange(7) >= torch.tensor([[7], [4]])
    memory, hidden = embed(model.encoder, source), embed(model.decoder, target)
    for block in model.encoder.layers:
        memory = torch_layer(block, activation)(memory, src_key_padding_mask=padding)
    for block in model.decoder.layers:
        layer = torch_layer(block, activation)
        hidden = layer(hidden, model.encoder.norm(memory), causal, memory_key_padding_mask=padding)
    assert_close(model(source, ~padding, target).logits, model.lm_head(model.decoder.norm(hidden)), **CLOSE)


@pytest.mark.parametrize(
    ("config_class", "model_class", "options"),
    [(LlamaConfig, LlamaForCausalLM, {}), (MistralConfig, MistralForCausalLM, {"sliding_window": 3})],
)
def test_the_language_model_has_llamas_weight_names_and_logits(config_class, model_class, options):
    ours = tiny_model("lm", num_key_value_heads=2, tie_word_embeddings=False, **options)
    shape = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    theirs = model_class(config_class(vocab_size=VOCAB, num_hidden_layers=2, rms_norm_eps=1e-5, **shape, **options))
    theirs.load_state_dict(ours.state_dict(), strict=True)
    ids = tokens(2, 12)
    expected, found = theirs.eval()(ids, labels=ids), ours(ids, labels=ids)
    assert_close((found.logits, found.loss), (expected.logits, expected.loss), **CLOSE)


def test_sinusoidal_positions_follow_the_formula():
    added, _ = SinusoidalPositions(None)(torch.zeros(1, 1, 8), torch.tensor([[5]]))
    angles = [5 / 10000 ** (2 * i / 8) for i in range(4)]
    assert_close(added[0, 0], torch.tensor([*map(math.sin, angles), *map(math.cos, angles)]))


def test_a_rotary_score_depends_on_distance_and_not_on_place():
    positions = RotaryPositions(tiny_model("lm").config)
    query, key = torch.randn(2, 1, 1, 1, 8)

    def score(query_place, key_place):
        rotations = [positions(query, torch.tensor([[place]]))[1] for place in (query_place, key_place)]
        return (rotate(query, rotations[0]) * rotate(key, rotations[1])).sum().item()

    assert score(5, 2) == pytest.approx(score(23, 20), abs=1e-4)
    assert score(5, 2) != pytest.approx(score(5, 3), abs=1e-2)
