"""One batch, spread over processes and micro-batches so that the result is the same as in one piece."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import TypeVar

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list
from torch import Tensor, nn

from minitf_hub.errors import UserError
from minitf_train.data.batches import Examples
from minitf_train.recipe import Optim
from minitf_train.tasks.loss import loss_of

T = TypeVar("T")


def on_main_process(accelerator: Accelerator, work: Callable[[], T]) -> T:
    """The first process does the work, and all get its result. If it fails, the others leave quietly."""
    if accelerator.num_processes == 1:
        return work()
    if not accelerator.is_main_process:
        failed, result = broadcast_object_list([None, None])
        if failed:
            raise SystemExit(0)  # a failure here would get the first process killed before it has said why
        return result
    try:
        result = work()
    except (UserError, OSError):
        broadcast_object_list([True, None])
        raise
    return broadcast_object_list([False, result])[1]


def own_parts(accelerator: Accelerator, examples: Examples, rows: np.ndarray, micro_tokens: int) -> list[np.ndarray]:
    """This process's micro-batches. Every process gets as many, so some may be empty."""
    processes = accelerator.num_processes
    rounds = max(math.ceil(examples.tokens(rows) / (micro_tokens * processes)), accelerator.gradient_accumulation_steps)
    rounds = min(rounds, math.ceil(len(rows) / processes))
    return np.array_split(rows, rounds * processes)[accelerator.process_index :: processes]


def backward(
    accelerator: Accelerator,
    model: nn.Module,
    examples: Examples,
    rows: np.ndarray,
    micro_tokens: int,
    optim: Optim,
) -> Tensor:
    """Leave the gradient of the whole batch's mean loss on the weights. Return this process's part of that loss."""
    # Accelerate averages over processes and over its own accumulation setting, where a sum is wanted.
    undo_averaging = accelerator.num_processes * accelerator.gradient_accumulation_steps
    total = torch.zeros((), device=accelerator.device)
    parts = own_parts(accelerator, examples, rows, micro_tokens)
    for number, part in enumerate(parts, 1):
        # A process with nothing to do still has to join the exchange of gradients, so it adds zeros.
        weight = 1 / examples.labels(rows) if len(part) else 0.0
        accelerator.sync_gradients = number == len(parts)
        with nullcontext() if accelerator.sync_gradients else accelerator.no_sync(model):
            loss = weight * loss_of(model, examples, part if len(part) else rows[:1], accelerator.device, optim)
            accelerator.backward(loss * undo_averaging)
        total += loss.detach()
    return total


@torch.no_grad()
def mean_loss(
    accelerator: Accelerator, model: nn.Module, examples: Examples, batches: list[np.ndarray], micro_tokens: int
) -> float:
    """Cross-entropy for each token, without smoothing or dropout. Each example is counted once, by one process."""
    model = accelerator.unwrap_model(model).eval()
    total = torch.zeros((), device=accelerator.device)
    for rows in batches:
        for part in own_parts(accelerator, examples, rows, micro_tokens):
            # Where the weights are split, a process with nothing to do still has to send its share of them.
            total += bool(len(part)) * loss_of(model, examples, part if len(part) else rows[:1], accelerator.device)
    model.train()
    return accelerator.reduce(total, "sum").item() / sum(map(examples.labels, batches))


def agree(accelerator: Accelerator, loss: Tensor, seconds: float, interrupted: bool) -> tuple[float, float, bool]:
    """The whole batch's loss, the first process's clock, and whether any process was asked to stop."""
    own = torch.tensor([loss.item(), seconds * accelerator.is_main_process, interrupted], device=accelerator.device)
    total_loss, seconds, interruptions = accelerator.reduce(own, "sum").tolist()
    return total_loss, seconds, interruptions > 0
