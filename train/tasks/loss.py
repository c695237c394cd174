"""Cross-entropy with label smoothing, and its gradient written out."""

from typing import Any

import torch
from torch import Tensor

from modeling_minitf.modeling_minitf import IGNORE


class SmoothedCrossEntropy(torch.autograd.Function):
    """The gradient is just (predicted - wanted) probabilities, and it is built in the logits' own memory.

    They are a step's largest tensor by far, and autograd would allocate several more of their size.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        counted, labels = (labels != IGNORE)[:, None], labels.clamp(min=0)[:, None]  # [tokens, 1]
        scores = logits.detach().float()  # [tokens, vocab]
        scores -= scores.amax(dim=1, keepdim=True)  # so that exp can't overflow
        wanted = (1 - smoothing) * scores.gather(1, labels) + smoothing * scores.mean(dim=1, keepdim=True)
        totals = scores.exp_().sum(dim=1, keepdim=True)
        ctx.save_for_backward(scores, totals, labels, counted)
        ctx.smoothing = smoothing
        return ((totals.log() - wanted) * counted).sum()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        exponentials, totals, labels, counted = ctx.saved_tensors
        weight = upstream * counted
        gradient = exponentials.mul_(weight / totals).sub_(weight * ctx.smoothing / exponentials.shape[1])
        return gradient.scatter_(1, labels, gradient.gather(1, labels) - weight * (1 - ctx.smoothing)), None, None


def summed_loss(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    """The loss summed over tokens, where `smoothing` of each label is spread over all tokens. Overwrites `logits`."""
    return SmoothedCrossEntropy.apply(logits.flatten(0, 1), labels.flatten(), smoothing)
