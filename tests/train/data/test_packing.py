import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from minitf_train.data.packing import EMPTY, Packing


def epoch(lengths, tokens):
    packing, rng = Packing(np.array(lengths)), np.random.default_rng(0)
    return packing, packing.batches(rng.permutation(len(lengths)), tokens, rng)


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(1, 300)), min_size=1, max_size=200), st.integers(1, 2000))
def test_an_epoch_has_every_token_once_and_in_order_and_a_batch_is_within_its_budget(lengths, tokens):
    packing, batches = epoch(lengths, tokens)
    assert all(len(batch) == 1 or packing.tokens(batch) <= tokens for batch in batches)
    for side in (0, 1):
        seen = [[] for _ in lengths]
        for batch in batches:
            examples, positions = packing.places(batch, side)
            for example, position in zip(examples[examples != EMPTY], positions[examples != EMPTY], strict=True):
                seen[example].append(position)
        assert seen == [list(range(each[side])) for each in lengths]


def test_sentences_fill_their_rows_and_nearly_every_step_has_one_shape_whatever_the_longest_is():
    rng = np.random.default_rng(0)
    source = rng.gamma(5, 2, 20_000).astype(int) + 1
    lengths = np.stack([source, (source * rng.uniform(0.9, 1.5, len(source))).astype(int) + 1], axis=1)
    lengths[0] = 500
    packing, batches = epoch(lengths, 3000)
    shapes = [(len(batch), *packing.widths(batch)) for batch in batches]
    assert max(map(shapes.count, set(shapes))) > 0.95 * len(shapes)
    assert lengths.sum() > 0.9 * sum(map(packing.tokens, batches))
