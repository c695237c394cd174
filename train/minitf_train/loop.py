"""The training loop. It knows nothing of languages or LoRA: only examples, a model and a budget."""

import math
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from minitf_hub.console import stop_requests
from minitf_train.checkpoint import save_checkpoint
from minitf_train.data.batches import Dataset, Inputs, fixed_batches
from minitf_train.distributed.fsdp import gather_full
from minitf_train.distributed.processes import accumulating, backward, micro_batches, sync_step
from minitf_train.distributed.state import State
from minitf_train.folder import METRICS_FILE, STATE_FILE
from minitf_train.monitor import Monitor, Sample
from minitf_train.optim import lr_multiplier
from minitf_train.progress import Diverged, Schedule
from minitf_train.recipes.schema import ResolvedRecipe


def fit(
    accelerator: Accelerator, state: State, schedule: Schedule, valid: Dataset, folder: Path, sample: Sample = list
) -> None:
    """Train until the budget is spent or the model overfits. `state.best` then holds the weights to keep."""
    recipe = schedule.recipe
    train = schedule.sampler.dataset
    with stop_requests() as stop, Monitor(folder / METRICS_FILE, schedule, sample, accelerator.log) as monitor:
        save_checkpoint(state, folder / STATE_FILE)
        clock = time.perf_counter()
        while not schedule.is_over():
            rows = schedule.next_batch()
            rate = learning_rate(recipe, schedule)
            torch.manual_seed(hash((recipe.seed, state.progress.step, accelerator.process_index)))  # for dropout
            loss_here, grad_norm = train_step(accelerator, state, train, rows, recipe, rate)

            now = time.perf_counter()
            loss, seconds, interrupted = sync_step(accelerator, loss_here, now - clock, stop.is_set())
            clock = now
            check_finite(state, loss, grad_norm)
            schedule.advance(rows, loss, seconds)

            valid_loss = None
            if schedule.validation_due():
                valid_loss = validation_loss(accelerator, state.wrapped, valid, recipe)
                if schedule.record_validation(valid_loss):
                    state.best = state.weights()
            monitor.step(loss=loss, learning_rate=rate, grad_norm=grad_norm, valid_loss=valid_loss)

            if interrupted or schedule.checkpoint_due() or schedule.is_over():
                save_checkpoint(state, folder / STATE_FILE)
            if interrupted:
                raise KeyboardInterrupt


def learning_rate(recipe: ResolvedRecipe, schedule: Schedule) -> float:
    optim = recipe.optim
    planned = optim.learning_rate * lr_multiplier(schedule.midpoint(), optim.warmup, optim.decay)
    return planned * schedule.progress.cooldown_multiplier()


def train_step(
    accelerator: Accelerator, state: State, dataset: Dataset, rows: np.ndarray, recipe: ResolvedRecipe, rate: float
) -> tuple[Tensor, float]:
    """One update from one batch. Returns this process's part of the loss, and the gradient's norm."""
    model = state.wrapped
    for group in state.optimizer.param_groups:
        group["lr"] = rate

    # A batch that doesn't fit in memory comes in parts, whose gradients add up.
    parts = micro_batches(accelerator, dataset, rows, recipe.batch.micro_tokens)
    labels_in_batch = dataset.labels(rows)
    total = torch.zeros((), device=accelerator.device)
    for inputs in parts:
        with accumulating(accelerator, model, is_last=inputs is parts[-1]):
            noisy = drop_words(inputs, recipe.optim.word_dropout, state.model.config.pad_token_id or 0)
            with accelerator.autocast():
                output = model(**noisy, num_items_in_batch=labels_in_batch, smoothing=recipe.optim.label_smoothing)
            backward(accelerator, output.loss)
        total += output.loss.detach()

    grad_norm = accelerator.clip_grad_norm_(model.parameters(), recipe.optim.clip_norm)
    state.optimizer.step()
    state.optimizer.zero_grad()
    return total, float(gather_full(grad_norm))


def drop_words(inputs: Inputs, share: float, pad: int) -> Inputs:
    """Blank some input tokens, so that the model can't lean on any one."""
    if not share:
        return inputs
    noisy = dict(inputs)
    for name in sorted(inputs):
        if name.endswith("input_ids"):
            dropped = torch.rand_like(inputs[name], dtype=torch.float32) < share
            noisy[name] = inputs[name].masked_fill(dropped, pad)
    return noisy


def check_finite(state: State, loss: float, grad_norm: float) -> None:
    """In fp16 a gradient overflows now and then by design, and the scaler skips that step."""
    if not math.isfinite(loss) or not (math.isfinite(grad_norm) or state.scaler):
        raise Diverged(f"The loss or its gradient became NaN or infinite at step {state.progress.step + 1:,}")


def validation_loss(accelerator: Accelerator, model: nn.Module, dataset: Dataset, recipe: ResolvedRecipe) -> float:
    """The loss for each token. Each example is counted once, by one process."""
    model = accelerator.unwrap_model(model)
    batches = fixed_batches(dataset, recipe.checks.validation_tokens)
    parts = (part for rows in batches for part in micro_batches(accelerator, dataset, rows, recipe.batch.micro_tokens))
    with accelerator.autocast():
        total = total_loss(model, parts)
    model.train()
    return accelerator.reduce(total, "sum").item() / sum(map(dataset.labels, batches))


@torch.no_grad()
def total_loss(model: nn.Module, batches: Iterable[Inputs]) -> Tensor:
    """The sum over all the tokens, without smoothing or dropout."""
    model.eval()
    losses = [model(**inputs, num_items_in_batch=1, use_cache=False).loss for inputs in batches]
    return torch.stack(losses).sum()
