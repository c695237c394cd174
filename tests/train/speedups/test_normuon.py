import pytest
import torch

from minitf_train.optim import MuonAdamW
from minitf_train.speedups.normuon import NorMuon


def test_every_neuron_moves_as_far_and_the_matrix_as_far_as_with_muon():
    gradient = torch.randn(64, 16, generator=torch.Generator().manual_seed(0)) * torch.linspace(0.1, 1, 64)[:, None]
    moves = {}
    for kind in (MuonAdamW, NorMuon):
        weight = torch.zeros(64, 16, requires_grad=True)
        weight.grad = gradient.clone()
        kind([{"params": [weight], "muon": True}], lr=0.1).step()
        moves[kind] = weight.detach().norm(dim=1)
    assert moves[MuonAdamW].max() > 3 * moves[MuonAdamW].min()
    assert moves[NorMuon].max().item() == pytest.approx(moves[NorMuon].min().item(), rel=1e-3)
    assert moves[NorMuon].norm().item() == pytest.approx(moves[MuonAdamW].norm().item(), rel=0.15)
