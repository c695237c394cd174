from pathlib import Path

import numpy as np
import pytest

from minitf_hub.corpus.pairs import Pair
from minitf_train.data.batches import with_round_shape
from minitf_train.data.vocabulary import train_tokenizer
from minitf_train.recipes.schema import ResolvedBatch
from minitf_train.tasks.translation.pair_dataset import PairDataset

from toy import tiny_model, toy_pairs

FILE = Path("pairs.tokens")
PAIRS = [Pair(source * (1 + n % 3), target * (1 + n % 3), "", n) for n, (source, target) in enumerate(toy_pairs())]


@pytest.fixture(scope="module")
def tokenizer():
    return train_tokenizer(*zip(*toy_pairs(), strict=True), ("zh", "en"), (400, 400))


def test_an_epoch_has_each_pair_once_within_the_token_budget_and_with_little_padding(tokenizer):
    examples = PairDataset.encode(PAIRS, tokenizer, FILE)
    batches = examples.batches(ResolvedBatch(tokens=300), np.random.default_rng(0))
    assert sorted(np.concatenate(batches)) == list(range(len(PAIRS)))
    sizes = [batch["input_ids"].numel() + batch["labels"].numel() for batch in map(examples.collate, batches)]
    assert max(sizes) <= 300
    assert sum(sizes) < 1.1 * examples.lengths.sum()


def test_batches_of_pairs_have_that_many(tokenizer):
    batches = PairDataset.encode(PAIRS, tokenizer, FILE).batches(
        ResolvedBatch(tokens=1, pairs=32), np.random.default_rng(0)
    )
    assert [len(batch) for batch in batches] == [32] * 22 + [16]


def test_a_batch_is_what_the_tokenizer_and_the_model_would_make(tokenizer):
    rows = [5, 0, 1]
    inputs = PairDataset.encode(PAIRS, tokenizer, FILE).collate(np.array(rows))
    labels = inputs["labels"]
    sources, targets = [PAIRS[row].source for row in rows], [PAIRS[row].target for row in rows]
    expected = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
    assert inputs["input_ids"].tolist() == expected["input_ids"].tolist()
    assert inputs["attention_mask"].tolist() == expected["attention_mask"].tolist()
    assert labels.tolist() == expected["labels"].masked_fill(expected["labels"] == 0, -100).tolist()
    assert inputs["decoder_input_ids"].equal(tiny_model("translator").prepare_decoder_input_ids_from_labels(labels))


def test_an_epoch_shows_one_form_of_each_pair_as_often_as_it_is_meant_to(tokenizer):
    plain = PairDataset.encode(PAIRS[:100], tokenizer, FILE)
    plain.sampling_weights[:10], plain.sampling_weights[50:] = 3, 0.2
    dataset = plain.with_variants(PairDataset.encode(PAIRS[:10], tokenizer, FILE), np.arange(10), np.ones(10, int))
    epochs = [np.concatenate(dataset.batches(ResolvedBatch(tokens=300), np.random.default_rng(n))) for n in (0, 1)]
    for rows in epochs:
        counts = np.bincount(rows % 100, minlength=100)
        assert counts[:50].tolist() == [3] * 10 + [1] * 40 and counts[50:].sum() == 10 and (rows >= 100).any()
    assert set(epochs[0]) != set(epochs[1])


def test_a_gpu_gets_few_shapes_and_the_same_loss(tokenizer):
    dataset, model = (
        PairDataset.encode(PAIRS, tokenizer, FILE),
        tiny_model("translator", vocab_size=400, source_vocab_size=400, max_position_embeddings=48),
    )
    batches = [
        dataset.collate(rows)
        for size in range(200, 400, 10)
        for rows in dataset.batches(ResolvedBatch(tokens=size), np.random.default_rng(0))
    ]
    rounded = [with_round_shape(batch, 48) for batch in batches]
    before, after = (
        {(batch["input_ids"].shape, batch["labels"].shape) for batch in each} for each in (batches, rounded)
    )
    assert len(after) < 40 < len(before) / 3
    for batch, padded in zip(batches[:10], rounded, strict=False):
        assert model(**padded).loss.item() == pytest.approx(model(**batch).loss.item(), abs=1e-5)
