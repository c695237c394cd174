"""The training loop. It knows nothing of languages or LoRA: only examples, a model and a budget."""

import math
import signal
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from threading import Event

import numpy as np
import torch
from accelerate import Accelerator

from minitf_train.checkpoint import State
from minitf_train.console import say
from minitf_train.data.batches import Examples
from minitf_train.folder import METRICS_FILE, STATE_FILE
from minitf_train.monitor import Monitor, Sample
from minitf_train.optim import rate_at
from minitf_train.parallel import agree, backward, mean_loss
from minitf_train.recipe import Batch, Recipe
from minitf_train.shards import whole


class Diverged(Exception):
    """The loss or its gradient is no longer a number."""


def fit(
    accelerator: Accelerator,
    state: State,
    train: Examples,
    valid: Examples,
    recipe: Recipe,
    folder: Path,
    sample: Sample = list,
) -> None:
    """Train until the budget is spent or the model overfits. `state.best` then holds the weights to keep."""
    model, optimizer = state.wrapped, state.optimizer
    progress, optim, checks, micro_tokens = state.progress, recipe.optim, recipe.checks, recipe.batch.micro_tokens
    valid_batches = valid.batches(Batch(), np.random.default_rng(0))

    # Batches and dropout follow from the seed and the step, so a resumed run repeats an unbroken one.
    @lru_cache(maxsize=1)
    def batches_of(epoch: int) -> list[np.ndarray]:
        return train.batches(recipe.batch, np.random.default_rng([recipe.seed, epoch]))

    def save() -> float:
        state.save(folder / STATE_FILE)
        return progress.seconds  # the clock that all processes agree on

    spent = progress.spent(recipe, len(batches_of(progress.epoch)))
    monitor = Monitor(folder / METRICS_FILE, progress, spent, sample, accelerator.log)
    with stop_requests() as stop, closing(monitor):
        saved_at, clock = save(), time.perf_counter()
        while spent < 1 and not 0 < checks.patience <= progress.overfitted:
            batches = batches_of(progress.epoch)
            rows = batches[progress.batch]
            torch.manual_seed(hash((recipe.seed, progress.step, accelerator.process_index)))
            rate = optim.peak_rate() * rate_at(progress.spent(recipe, len(batches), 0.5), optim.warmup, optim.decay)
            for group in optimizer.param_groups:
                group["lr"] = rate

            own_loss = backward(accelerator, model, train, rows, micro_tokens, optim)
            norm = float(whole(accelerator.clip_grad_norm_(model.parameters(), optim.clip_norm)))
            optimizer.step()
            optimizer.zero_grad()

            started, clock = clock, time.perf_counter()
            loss, seconds, stopping = agree(accelerator, own_loss, clock - started, stop.is_set())
            # In fp16 a gradient overflows now and then by design, and the scaler skips that step.
            if not math.isfinite(loss) or not (math.isfinite(norm) or state.scaler):
                monitor.diverged()
                raise Diverged(f"The loss or its gradient became NaN or infinite at step {progress.step + 1:,}")
            progress.advance(len(rows), loss, seconds, len(batches))
            spent_before, spent = spent, progress.spent(recipe, len(batches))

            valid_loss = None
            if progress.validation_due(spent_before, spent, checks.validations, len(batches)):
                valid_loss = mean_loss(accelerator, model, valid, valid_batches, micro_tokens)
                if not math.isfinite(valid_loss):
                    monitor.diverged()
                    raise Diverged(f"The validation loss became NaN or infinite at step {progress.step:,}")
                if progress.record_validation(valid_loss):
                    state.best = state.weights()
            grad_norm = norm if math.isfinite(norm) else None
            monitor.step(spent, loss=loss, learning_rate=rate, grad_norm=grad_norm, valid_loss=valid_loss)

            if stopping or progress.seconds - saved_at >= checks.checkpoint_seconds:
                saved_at = save()
            if stopping:
                raise KeyboardInterrupt
        save()
    if spent < 1:
        say(f"Stopped early: the model has been overfitting since step {progress.best_step:,}, whose weights are kept.")


@contextmanager
def stop_requests() -> Iterator[Event]:
    """Ctrl-C and SIGTERM let the step finish, so that what is saved is consistent."""
    stop = Event()
    previous = {number: signal.signal(number, lambda *_: stop.set()) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
