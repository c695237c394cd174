"""The loss: how surprised the model is by the right tokens."""

from typing import Any

import torch
from torch import Tensor, nn

IGNORE = -100  # a label that the loss skips


def training_loss(
    model: nn.Module, logits: Tensor, labels: Tensor, num_items_in_batch: Tensor | int | None, smoothing: float
) -> Tensor:
    """A layer adds a loss of its own by setting `self.auxiliary_loss` in `forward`. It counts only in training."""
    loss = cross_entropy(logits, labels, num_items_in_batch, smoothing)
    extras = [vars(layer).pop("auxiliary_loss") for layer in model.modules() if "auxiliary_loss" in vars(layer)]
    if not (extras and model.training):
        return loss
    share = 1 if num_items_in_batch is None else (labels != IGNORE).sum() / num_items_in_batch  # of the whole batch
    return loss + share * sum(extras)


def cross_entropy(
    logits: Tensor,  # [batch, time, vocab]
    labels: Tensor,  # [batch, time]
    num_items_in_batch: Tensor | int | None = None,  # the count of labels, when a batch comes in several parts
    label_smoothing: float = 0.0,  # the share of each label that is spread over all tokens
) -> Tensor:
    """The mean of -log p(right token)."""
    labels = labels.to(logits.device).flatten()
    losses = TokenCrossEntropy.apply(logits.flatten(0, 1), labels, label_smoothing)  # [tokens]
    count = (labels != IGNORE).sum().clamp(min=1) if num_items_in_batch is None else num_items_in_batch
    return losses.sum() / torch.as_tensor(count, device=losses.device)


class TokenCrossEntropy(torch.autograd.Function):
    """torch's `cross_entropy(..., reduction="none")`, with its gradient written out: predicted - wanted probabilities.

    The logits are a step's largest tensor by far. Autograd would allocate several more of their size, and this one.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        counted, labels = (labels != IGNORE)[:, None], labels.clamp(min=0)[:, None]  # [tokens, 1]
        scores = logits.to(torch.float32, copy=True)  # [tokens, vocab]
        scores -= scores.amax(dim=1, keepdim=True)  # so that exp can't overflow
        wanted = scores.gather(1, labels)
        if smoothing:
            wanted = (1 - smoothing) * wanted + smoothing * scores.mean(dim=1, keepdim=True)
        totals = scores.exp_().sum(dim=1, keepdim=True)
        ctx.save_for_backward(scores, totals, labels, counted)
        ctx.smoothing = smoothing
        return ((totals.log() - wanted) * counted)[:, 0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        exponentials, totals, labels, counted = ctx.saved_tensors
        weight = upstream[:, None] * counted
        gradient = exponentials.mul_(weight / totals).sub_(weight * ctx.smoothing / exponentials.shape[1])
        return gradient.scatter_(1, labels, gradient.gather(1, labels) - weight * (1 - ctx.smoothing)), None, None
