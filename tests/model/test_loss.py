import pytest
import torch
from torch.testing import assert_close

from modeling_minitf.loss import cross_entropy

from toy import tokens


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_loss_and_its_gradient_are_torchs(smoothing):
    logits, labels = torch.randn(3, 5, 40, requires_grad=True), tokens(3, 5)
    labels[0, 2:] = -100
    ours = cross_entropy(logits, labels, label_smoothing=smoothing)
    theirs = torch.nn.functional.cross_entropy(logits.mT, labels, label_smoothing=smoothing)
    assert_close(ours, theirs)
    assert_close(torch.autograd.grad(0.3 * ours, logits), torch.autograd.grad(0.3 * theirs, logits))
