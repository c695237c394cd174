import numpy as np
import pytest

from minitf_hub.files.pairs import Pair
from minitf_train.data.pairs import PairDataset
from minitf_train.data.tokenizer import train_tokenizer
from minitf_train.recipes.schema import ResolvedBatch

from toy import tiny_model, toy_pairs

PAIRS = [Pair(source * (1 + n % 3), target * (1 + n % 3), "", n) for n, (source, target) in enumerate(toy_pairs())]


@pytest.fixture(scope="module")
def tokenizer():
    return train_tokenizer(*zip(*toy_pairs(), strict=True), ("zh", "en"), (400, 400))


def test_an_epoch_has_each_pair_once_within_the_token_budget_and_with_little_padding(tokenizer):
    examples = PairDataset.encode(PAIRS, tokenizer)
    batches = examples.batches(ResolvedBatch(tokens=300), np.random.default_rng(0))
    assert sorted(np.concatenate(batches)) == list(range(len(PAIRS)))
    sizes = [batch["input_ids"].numel() + batch["labels"].numel() for batch in map(examples.collate, batches)]
    assert max(sizes) <= 300
    assert sum(sizes) < 1.1 * examples.lengths.sum()


def test_batches_of_pairs_have_that_many(tokenizer):
    batches = PairDataset.encode(PAIRS, tokenizer).batches(ResolvedBatch(tokens=1, pairs=32), np.random.default_rng(0))
    assert [len(batch) for batch in batches] == [32] * 22 + [16]


def test_a_batch_is_what_the_tokenizer_and_the_model_would_make(tokenizer):
    rows = [5, 0, 1]
    inputs = PairDataset.encode(PAIRS, tokenizer).collate(np.array(rows))
    labels = inputs["labels"]
    sources, targets = [PAIRS[row].source for row in rows], [PAIRS[row].target for row in rows]
    expected = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
    assert inputs["input_ids"].tolist() == expected["input_ids"].tolist()
    assert inputs["attention_mask"].tolist() == expected["attention_mask"].tolist()
    assert labels.tolist() == expected["labels"].masked_fill(expected["labels"] == 0, -100).tolist()
    assert inputs["decoder_input_ids"].equal(tiny_model("translator").prepare_decoder_input_ids_from_labels(labels))
