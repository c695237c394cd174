"""The loss: how surprised the model is by the right tokens."""

import torch
from torch import Tensor, nn

IGNORE = -100  # a label that the loss skips


def cross_entropy(
    logits: Tensor,  # [batch, time, vocab]
    labels: Tensor,  # [batch, time]
    num_items_in_batch: Tensor | int | None = None,  # the count of labels, when a batch comes in several parts
    label_smoothing: float = 0.0,  # the share of each label that is spread over all tokens
) -> Tensor:
    """The mean of -log p(right token)."""
    labels = labels.to(logits.device)
    log_probabilities = logits.float().log_softmax(dim=-1)
    right_tokens = labels.clamp(min=0)[..., None]
    losses = -log_probabilities.gather(-1, right_tokens)[..., 0]  # [batch, time]
    if label_smoothing:
        all_tokens = -log_probabilities.sum(dim=-1) / logits.shape[-1]
        losses = (1 - label_smoothing) * losses + label_smoothing * all_tokens

    counted = labels != IGNORE
    if num_items_in_batch is None:
        num_items_in_batch = counted.sum().clamp(min=1)
    return (losses * counted).sum() / torch.as_tensor(num_items_in_batch, device=losses.device)


def training_loss(
    model: nn.Module, logits: Tensor, labels: Tensor, num_items_in_batch: Tensor | int | None, smoothing: float
) -> Tensor:
    """A layer adds a loss of its own by setting `self.auxiliary_loss` in `forward`. It counts only in training."""
    loss = cross_entropy(logits, labels, num_items_in_batch, smoothing)
    extras = [vars(layer).pop("auxiliary_loss") for layer in model.modules() if "auxiliary_loss" in vars(layer)]
    if not extras or not model.training:
        return loss
    if num_items_in_batch is None:
        return loss + sum(extras)
    share_of_batch = (labels != IGNORE).sum() / num_items_in_batch
    return loss + share_of_batch * sum(extras)
