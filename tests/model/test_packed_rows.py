"""A packed batch against its examples, each given to the model alone."""

import pytest
import torch
from torch.nn.functional import pad
from torch.testing import assert_close

from toy import OPTIONS, tiny_model, tokens

ROWS = [[(5, 7), (1, 1), (14, 20), (16, 9)], [(9, 3), (4, 6)]]  # source and target lengths. A row exceeds 32 positions.


def packed(rows, filler):
    """The tokens and their positions."""
    ids = [pad(torch.cat(row), (0, 40 - sum(map(len, row))), value=filler) for row in rows]
    places = [torch.cat([torch.arange(len(text)) for text in row]) for row in rows]
    return torch.stack(ids), torch.stack([pad(row, (0, 40 - len(row))) for row in places])


def loss_and_gradients(model, batches, use_cache=False):
    model.zero_grad()
    loss = sum(model(**batch, num_items_in_batch=1, use_cache=use_cache).loss for batch in batches)
    loss.backward()
    return loss.detach(), {name: weight.grad.clone() for name, weight in model.named_parameters()}


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("form", ["translator", "lm"])
def test_a_packed_batch_gives_each_examples_own_loss_and_gradient(form, options, attention):
    model = tiny_model(form, **OPTIONS[options], attn_implementation=attention)
    sources = [[tokens(length, seed=length) for length, _ in row] for row in ROWS]
    targets = [[tokens(length, seed=100 + length) for _, length in row] for row in ROWS]
    input_ids, position_ids = packed(sources, filler=0)
    if form == "translator":
        labels, target_positions = packed(targets, filler=-100)
        together = dict(labels=labels, decoder_position_ids=target_positions)
        pairs = zip(sources[0] + sources[1], targets[0] + targets[1], strict=True)
        alone = [dict(input_ids=source[None], labels=target[None]) for source, target in pairs]
    else:
        together = dict(labels=input_ids.masked_fill(position_ids == 0, -100))
        alone = [dict(input_ids=text[None], labels=text[None]) for text in sources[0] + sources[1]]
    expected = loss_and_gradients(model, alone)
    for use_cache in (False, True):
        found = loss_and_gradients(model, [dict(input_ids=input_ids, position_ids=position_ids, **together)], use_cache)
        assert_close(found, expected, atol=2e-3, rtol=1e-4)
