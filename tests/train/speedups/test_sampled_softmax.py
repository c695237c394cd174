import numpy as np
import pytest
import torch
from torch.testing import assert_close

from minitf_train.speedups.sampled_softmax import SampledSoftmax, draw
from minitf_train.tasks.language_model.window_dataset import WindowDataset
from modeling_minitf import loss

from toy import tiny_model

VOCABULARY = 3000


@pytest.fixture
def text(tmp_path):
    path = tmp_path / "tokens"
    path.write_bytes(np.random.default_rng(0).zipf(1.2, 2000).clip(max=VOCABULARY - 1).astype("<i4").tobytes())
    return WindowDataset(path, context=32)


def test_each_token_is_drawn_as_often_as_its_chance_says_and_the_wanted_ones_always():
    torch.manual_seed(0)
    popularity, weighted = torch.linspace(1, 4, 40), torch.zeros(40)
    for _ in range(3000):
        tokens, chances = draw(popularity, wanted=torch.tensor([0, 7]), size=20)
        assert len(set(tokens.tolist()) - {0, 7}) == 18
        weighted[tokens] += 1 / chances
    assert_close(weighted / 3000, torch.ones(40), atol=0.12, rtol=0)


def test_a_step_scores_few_tokens_and_gets_about_the_whole_loss_and_gradient(text):
    model = tiny_model("lm", vocab_size=VOCABULARY, initializer_range=0.1).train()
    inputs = text.collate(np.arange(4) * 32)
    whole = model(**inputs).loss
    [gradient] = torch.autograd.grad(whole, model.lm_head.weight)
    SampledSoftmax(model, text, budget_fraction=lambda: 0.5)
    outputs = [model(**inputs) for _ in range(20)]
    sampled = sum(output.loss for output in outputs) / 20
    assert outputs[0].logits.shape[-1] < VOCABULARY / 4
    assert sampled.item() == pytest.approx(whole.item(), abs=0.03)
    assert (torch.autograd.grad(sampled, model.lm_head.weight)[0] - gradient).norm() < 0.05 * gradient.norm()


def test_validation_and_the_runs_end_score_every_token_and_an_edited_loss_counts(text, monkeypatch):
    model, fraction = tiny_model("lm", vocab_size=VOCABULARY), [0.5]
    inputs = text.collate(np.arange(4) * 32)
    whole = model(**inputs).loss
    SampledSoftmax(model, text, budget_fraction=lambda: fraction[0])
    with monkeypatch.context() as edited:
        edited.setattr(loss, "cross_entropy", lambda logits, *_: logits.new_tensor(logits.shape[-1]))
        assert model.train()(**inputs).loss == 512
    assert model.eval()(**inputs).loss == whole
    fraction[0] = 0.99
    assert model.train()(**inputs).loss == whole
