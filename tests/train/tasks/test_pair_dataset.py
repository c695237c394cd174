from pathlib import Path

import numpy as np
import pytest

from minitf_hub.corpus.pairs import Pair
from minitf_train.data.vocabulary import train_tokenizer
from minitf_train.recipes.schema import ResolvedBatch
from minitf_train.tasks.translation.pair_dataset import PairDataset

from toy import tiny_model, toy_pairs

FILE = Path("pairs.tokens")
PAIRS = [Pair(source * (1 + n % 3), target * (1 + n % 3), "", n) for n, (source, target) in enumerate(toy_pairs())]


@pytest.fixture(scope="module")
def tokenizer():
    return train_tokenizer(*zip(*toy_pairs(), strict=True), ("zh", "en"), (400, 400))


def examples_in(batches):
    return np.concatenate([batch[batch >= 0] for batch in batches])


def test_an_epoch_has_each_pair_once_within_the_token_budget_and_with_little_padding(tokenizer):
    examples = PairDataset.encode(PAIRS, tokenizer, FILE)
    batches = examples.batches(ResolvedBatch(tokens=300), np.random.default_rng(0))
    assert sorted(examples_in(batches)) == list(range(len(PAIRS)))
    sizes = [batch["input_ids"].numel() + batch["labels"].numel() for batch in map(examples.collate, batches)]
    assert max(sizes) <= 300
    assert sum(sizes) < 1.1 * examples.lengths.sum()


def test_batches_of_pairs_have_that_many(tokenizer):
    batches = PairDataset.encode(PAIRS, tokenizer, FILE).batches(
        ResolvedBatch(tokens=1, pairs=32), np.random.default_rng(0)
    )
    assert [len(batch) for batch in batches] == [32] * 22 + [16]


@pytest.mark.parametrize("rows", [[5, 0, 1], [[5, 0], [1, -1]]], ids=["padded", "packed"])
def test_a_batch_has_the_loss_of_what_the_tokenizer_would_make(tokenizer, rows):
    dataset = PairDataset.encode(PAIRS, tokenizer, FILE)
    model = tiny_model("translator", vocab_size=400, source_vocab_size=400)
    sources, targets = [PAIRS[at].source for at in (5, 0, 1)], [PAIRS[at].target for at in (5, 0, 1)]
    expected = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
    expected["labels"][expected["labels"] == 0] = -100
    inputs = dataset.collate(np.array(rows))
    for name in ("input_ids", "labels"):
        assert inputs[name][inputs[name] > 0].equal(expected[name][expected[name] > 0])
    assert dataset.labels(np.array(rows)) == (expected["labels"] > 0).sum()
    assert model(**inputs).loss.item() == pytest.approx(model(**expected).loss.item(), abs=1e-5)


def test_an_epoch_shows_one_form_of_each_pair_as_often_as_it_is_meant_to(tokenizer):
    plain = PairDataset.encode(PAIRS[:100], tokenizer, FILE)
    plain.sampling_weights[:10], plain.sampling_weights[50:] = 3, 0.2
    dataset = plain.with_variants(PairDataset.encode(PAIRS[:10], tokenizer, FILE), np.arange(10), np.ones(10, int))
    epochs = [examples_in(dataset.batches(ResolvedBatch(tokens=300), np.random.default_rng(n))) for n in (0, 1)]
    for rows in epochs:
        counts = np.bincount(rows % 100, minlength=100)
        assert counts[:50].tolist() == [3] * 10 + [1] * 40 and counts[50:].sum() == 10 and (rows >= 100).any()
    assert set(epochs[0]) != set(epochs[1])
