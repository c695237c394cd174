import copy

import pytest
import torch
from torch.testing import assert_close

from minitf_train.optim import MuonAdamW, lr_multiplier, make_optimizer, orthogonalize
from minitf_train.progress import Progress
from minitf_train.recipes.schema import ResolvedOptim

from toy import tiny_model, tokens


def test_the_schedule_warms_up_and_reaches_zero_with_the_budget():
    assert [lr_multiplier(p, 0.2, "linear") for p in (0, 0.1, 0.2, 0.6, 1, 1.1)] == pytest.approx(
        [0, 0.5, 1, 0.5, 0, 0]
    )
    assert [lr_multiplier(p, 0, "cosine") for p in (0, 1 / 3, 1)] == pytest.approx([1, 0.75, 0])


def test_orthogonalizing_evens_out_singular_values_and_keeps_directions():
    matrices = torch.randn(3, 16, 40, generator=torch.Generator().manual_seed(0))
    u, _, vh = torch.linalg.svd(matrices, full_matrices=False)
    values = u.mT @ orthogonalize(matrices) @ vh.mT
    assert_close(values, torch.eye(16).expand(3, -1, -1), atol=0.35, rtol=0)


@pytest.mark.parametrize("name", ["muon", "adamw"])
def test_updates_agree_with_torchs_optimizers(name):
    ours = tiny_model("lm")
    theirs, start = copy.deepcopy(ours), copy.deepcopy(ours)
    optimizer = make_optimizer(ours, ResolvedOptim(name, learning_rate=1e-3, weight_decay=0.1), precision="no")
    hidden = [w for w in theirs.model.layers.parameters() if w.ndim == 2]
    vectors = {"params": [w for w in theirs.parameters() if w.ndim == 1], "weight_decay": 0}
    adamw = {"lr": 1e-3, "betas": (0.9, 0.98), "weight_decay": 0.1}
    muon = {"lr": 1e-3, "momentum": 0.9, "weight_decay": 0.1, "adjust_lr_fn": "match_rms_adamw"}
    references = [
        torch.optim.AdamW([{"params": [theirs.lm_head.weight]}, vectors], **adamw),
        torch.optim.Muon(hidden, **muon) if name == "muon" else torch.optim.AdamW(hidden, **adamw),
    ]
    for _ in range(3):
        for one, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for each in (optimizer, *references):
            each.step()
    for one, other, before in zip(ours.parameters(), theirs.parameters(), start.parameters(), strict=True):
        assert (one - other).norm() < 0.05 * (other - before).norm()  # torch's Muon rounds to bf16


def test_a_step_that_overflows_under_loss_scaling_changes_no_weight():
    model = tiny_model("lm")
    before = copy.deepcopy(model.state_dict())
    optimizer, scaler = (
        make_optimizer(model, ResolvedOptim(learning_rate=1e-3, weight_decay=0.1), "fp16"),
        torch.amp.GradScaler("cpu"),
    )
    scaler.scale(model(tokens(2, 5), labels=tokens(2, 5)).loss * 1e38).backward()
    scaler.step(optimizer)
    assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_only_a_rising_validation_loss_beside_a_falling_training_loss_is_overfitting():
    progress, counts = Progress(), []
    for train_loss, valid_loss in [(3, 3), (2, 2), (1.5, 2.01), (1.2, 2.2), (1.0, 2.4), (2.5, 2.6), (0.5, 1.9)]:
        progress.train_loss = train_loss
        progress.record_validation(valid_loss)
        counts.append(progress.overfitted)
    assert counts == [0, 0, 0, 1, 2, 0, 0]


@pytest.mark.parametrize("shape", [(8, 20), (20, 8)])
def test_muon_treats_a_stacked_weight_as_its_matrices(shape):
    stacked = torch.nn.Parameter(torch.randn(3, *shape))
    single = [torch.nn.Parameter(matrix.clone()) for matrix in stacked.data]
    stacked.grad = torch.randn_like(stacked)
    for weight, gradient in zip(single, stacked.grad, strict=True):
        weight.grad = gradient.clone()
    for weights in ([stacked], single):
        MuonAdamW([{"params": weights, "muon": True}], lr=0.1).step()
    assert_close(stacked.data, torch.stack(single).data)
