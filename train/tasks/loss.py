"""The loss of a batch: cross-entropy with label smoothing, and its gradient written out."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from minitf_train.data.batches import Examples
from minitf_train.recipe import Batch, Optim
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


def loss_of(
    model: nn.Module, examples: Examples, rows: np.ndarray, device: torch.device, optim: Optim | None = None
) -> Tensor:
    """Summed over the rows' tokens. With `optim` it is the training loss, with smoothing and word dropout."""
    inputs, labels = examples.collate(rows)
    if optim and optim.word_dropout:
        for name in sorted(inputs.keys() - {"attention_mask"}):
            inputs[name] = inputs[name] * (torch.rand(inputs[name].shape) >= optim.word_dropout)  # token 0 is <pad>
    logits = model(**{name: tensor.to(device) for name, tensor in inputs.items()}, use_cache=False).logits
    return summed_loss(logits, labels.to(device), optim.label_smoothing if optim else 0.0)


@torch.no_grad()
def total_loss(model: Any, examples: Examples) -> tuple[float, int]:
    """The loss summed over all the examples, in nats, and the number of tokens that it covers."""
    batches = examples.batches(Batch(), np.random.default_rng(0))
    total = sum(loss_of(model.eval(), examples, rows, model.device).item() for rows in batches)
    return total, sum(map(examples.labels, batches))
