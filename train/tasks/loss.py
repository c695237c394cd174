"""Cross-entropy with label smoothing, and its gradient written out."""

from typing import Any

import torch
from torch import Tensor

from modeling_minitf.modeling_minitf import IGNORE


class SmoothedCrossEntropy(torch.autograd.Function):
    """The gradient is just (predicted - wanted) probabilities. Left to autograd, it is twice the work."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        counted, labels = (labels != IGNORE)[:, None], labels.clamp(min=0)[:, None]  # [tokens, 1]
        log_probs = logits.log_softmax(dim=-1, dtype=torch.float32)  # [tokens, vocab]
        ctx.save_for_backward(log_probs, labels, counted)
        ctx.smoothing = smoothing
        losses = (1 - smoothing) * log_probs.gather(1, labels) + smoothing * log_probs.mean(dim=1, keepdim=True)
        return -(losses * counted).sum()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        log_probs, labels, counted = ctx.saved_tensors
        gradient = log_probs.exp_().sub_(ctx.smoothing / log_probs.shape[1])
        gradient.scatter_(1, labels, gradient.gather(1, labels) - (1 - ctx.smoothing))
        return gradient.mul_(counted * upstream), None, None


def summed_loss(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    """The loss summed over tokens. The target is the label, with `smoothing` of its weight spread over all tokens."""
    return SmoothedCrossEntropy.apply(logits.flatten(0, 1), labels.flatten(), smoothing)
