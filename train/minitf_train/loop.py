"""The training loop. It knows nothing of languages or LoRA: only examples, a model and a budget."""

import math
import time
from contextlib import closing, nullcontext
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from minitf_hub.console import say, stop_requests
from minitf_train.checkpoint import State
from minitf_train.data.batches import Dataset, fixed_batches, model_inputs
from minitf_train.distributed.fsdp import gather_full
from minitf_train.distributed.processes import micro_batches, sync_step
from minitf_train.folder import METRICS_FILE, STATE_FILE
from minitf_train.monitor import Monitor, Sample
from minitf_train.optim import lr_multiplier
from minitf_train.recipes.schema import ResolvedRecipe

ENDING_FROM = 0.7  # of the budget


class Diverged(Exception):
    """The loss or its gradient is no longer a number."""


def train_step(
    accelerator: Accelerator, state: State, dataset: Dataset, rows: np.ndarray, recipe: ResolvedRecipe, rate: float
) -> tuple[Tensor, float]:
    """One update from one batch. Returns this process's part of the loss, and the gradient's norm."""
    model, optimizer, optim = state.wrapped, state.optimizer, recipe.optim
    tokens, total = dataset.labels(rows), torch.zeros((), device=accelerator.device)
    for group in optimizer.param_groups:  # first, since DeepSpeed steps inside `backward`
        group["lr"] = rate

    parts = micro_batches(accelerator, dataset, rows, recipe.batch.micro_tokens)
    for number, part in enumerate(parts, 1):
        # A process with nothing to do still has to join the exchange of gradients, so it adds zeros.
        batch = model_inputs(dataset, part if len(part) else rows[:1], accelerator.device)
        batch = drop_words(batch, optim.word_dropout, state.model.config.pad_token_id or 0)
        accelerator.sync_gradients = number == len(parts)
        with nullcontext() if accelerator.sync_gradients else accelerator.no_sync(model):
            with accelerator.autocast():
                loss = model(**batch, num_items_in_batch=tokens, smoothing=optim.label_smoothing).loss
            loss = loss * bool(len(part))
            # Accelerate averages over processes and over its own accumulation setting, where a sum is wanted.
            accelerator.backward(loss * accelerator.num_processes * accelerator.gradient_accumulation_steps)
        total += loss.detach()

    norm = accelerator.clip_grad_norm_(model.parameters(), optim.clip_norm)
    optimizer.step()
    optimizer.zero_grad()
    return total, float(gather_full(norm))


def drop_words(batch: dict[str, Tensor], share: float, pad: int) -> dict[str, Tensor]:
    """Blank some input tokens, so that the model can't lean on any one."""
    names = sorted(name for name in batch if name.endswith("input_ids")) if share else []
    return batch | {
        name: batch[name].where(torch.rand_like(batch[name], dtype=torch.float32) >= share, pad) for name in names
    }


@torch.no_grad()
def validation_loss(accelerator: Accelerator, model: nn.Module, dataset: Dataset, recipe: ResolvedRecipe) -> float:
    """The loss for each token, without smoothing or dropout. Each example is counted once, by one process."""
    model, batches = accelerator.unwrap_model(model).eval(), fixed_batches(dataset, recipe.checks.validation_tokens)
    total = torch.zeros((), device=accelerator.device)
    for rows in batches:
        for part in micro_batches(accelerator, dataset, rows, recipe.batch.micro_tokens):
            # Where the weights are split, a process with nothing to do still has to send its share of them.
            batch = model_inputs(dataset, part if len(part) else rows[:1], accelerator.device)
            with accelerator.autocast():
                total += bool(len(part)) * model(**batch, num_items_in_batch=1, use_cache=False).loss
    model.train()
    return accelerator.reduce(total, "sum").item() / sum(map(dataset.labels, batches))


def fit(
    accelerator: Accelerator,
    state: State,
    train: Dataset,
    valid: Dataset,
    recipe: ResolvedRecipe,
    folder: Path,
    sample: Sample = list,
    ending: Dataset | None = None,  # `train` in other proportions, for the last part of the budget
) -> None:
    """Train until the budget is spent or the model overfits. `state.best` then holds the weights to keep."""
    progress, optim, checks = state.progress, recipe.optim, recipe.checks

    # Batches and dropout follow from the seed and the step, so a resumed run repeats an unbroken one.
    @lru_cache(maxsize=2)
    def batches_of(epoch: int, last_part: bool = False) -> list[np.ndarray]:
        return (ending if last_part and ending is not None else train).batches(
            recipe.batch, np.random.default_rng([recipe.seed, epoch])
        )

    def save() -> float:
        state.save(folder / STATE_FILE)
        return progress.seconds  # the clock that all processes agree on

    fraction = progress.budget_fraction(recipe, len(batches_of(progress.epoch)))
    monitor = Monitor(folder / METRICS_FILE, progress, fraction, sample, accelerator.log)
    with stop_requests() as stop, closing(monitor):
        saved_at, clock = save(), time.perf_counter()
        while fraction < 1 and not progress.stopped_early:
            batches = batches_of(progress.epoch)
            midpoint = progress.budget_fraction(recipe, len(batches), ahead=0.5)
            shown = batches_of(progress.epoch, True) if ending is not None and midpoint > ENDING_FROM else batches
            rows = shown[progress.batch % len(shown)]
            rate = optim.learning_rate * lr_multiplier(midpoint, optim.warmup, optim.decay)
            rate *= progress.cooldown_multiplier()
            torch.manual_seed(hash((recipe.seed, progress.step, accelerator.process_index)))
            local_loss, norm = train_step(accelerator, state, train, rows, recipe, rate)

            started, clock = clock, time.perf_counter()
            loss, seconds, stopping = sync_step(accelerator, local_loss, clock - started, stop.is_set())
            # In fp16 a gradient overflows now and then by design, and the scaler skips that step.
            if not math.isfinite(loss) or not (math.isfinite(norm) or state.scaler):
                monitor.diverged()
                raise Diverged(f"The loss or its gradient became NaN or infinite at step {progress.step + 1:,}")
            progress.advance(len(rows), loss, seconds, len(batches))
            fraction_before, fraction = fraction, progress.budget_fraction(recipe, len(batches))

            valid_loss = None
            if progress.validation_due(fraction_before, fraction, recipe, len(batches)):
                valid_loss = validation_loss(accelerator, state.wrapped, valid, recipe)
                if not math.isfinite(valid_loss):
                    monitor.diverged()
                    raise Diverged(f"The validation loss became NaN or infinite at step {progress.step:,}")
                if progress.record_validation(valid_loss):
                    state.best = state.weights()
                progress.plan_stop(checks.patience)
            if ending is not None and fraction_before <= ENDING_FROM < fraction:
                progress.best_valid_loss = None  # the ending trades the other sources' loss for its own on purpose
            grad_norm = norm if math.isfinite(norm) else None
            monitor.step(fraction, loss=loss, learning_rate=rate, grad_norm=grad_norm, valid_loss=valid_loss)

            if stopping or progress.seconds - saved_at >= checks.checkpoint_seconds:
                saved_at = save()
            if stopping:
                raise KeyboardInterrupt
        save()
    if fraction < 1:
        say(f"Stopped early, since the model was overfitting. The weights of step {progress.best_step:,} are kept.")
