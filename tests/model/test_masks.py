import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from transformers import DynamicCache

from modeling_minitf import masks
from modeling_minitf.kernels import transformers_causal_mask

from toy import tiny_model, tokens

CPU = torch.device("cpu")


def test_the_triangle_the_window_and_the_packed_texts():
    assert masks.causal_mask(2, 3, CPU).tolist() == [[1, 1, 0], [1, 1, 1]]
    assert masks.window_mask(3, 3, 2, CPU).tolist() == [[1, 1, 1], [1, 1, 1], [0, 1, 1]]
    assert masks.text_numbers(torch.tensor([[0, 1, 2, 0, 0, 1]])).tolist() == [[0, 0, 0, 1, 2, 2]]


@pytest.mark.parametrize("window", [None, 3])
@given(st.integers(0, 12), st.integers(1, 12), st.sampled_from(["plain", "padded", "packed"]))
def test_our_masks_are_those_that_transformers_makes_for_other_kernels(window, past, time, layout):
    stack = tiny_model("lm", sliding_window=window, max_position_embeddings=8, attn_implementation="eager").model
    padding, positions, cache = None, torch.arange(past, past + time)[None], None
    if layout == "packed":
        positions = torch.arange(time)[None] % 4
    elif past:
        stack(tokens(1, past), cache=(cache := DynamicCache(config=stack.config)))
    if layout == "padded":
        padding = torch.arange(past + time)[None] >= 2
    hidden = torch.zeros(1, time, 32)
    ours = stack.self_context(hidden, padding, positions, None, cache).mask
    assert_close(ours, transformers_causal_mask(stack, hidden, padding, positions, cache), atol=0, rtol=0)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_a_static_cache_gives_the_same_tokens(attention):
    model, options = tiny_model("lm", attn_implementation=attention), dict(min_new_tokens=6, max_new_tokens=6)
    expected = model.generate(tokens(2, 5), **options)
    assert model.generate(tokens(2, 5), cache_implementation="static", **options).equal(expected)
