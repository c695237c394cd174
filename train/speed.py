"""How fast a model trains on this machine."""

import time
from statistics import median
from typing import Any

import numpy as np
from accelerate import Accelerator

from minitf_train.data.batches import Examples
from minitf_train.optim import make_optimizer
from minitf_train.recipe import Batch, Recipe
from minitf_train.tasks.loss import loss_of

SHORT = 64  # tokens
TIMED_STEPS = 5


def use_fastest_attention(model: Any, examples: Examples) -> None:
    """On a CPU the fused kernel works head by head, and for short sentences one batched product is faster."""
    if model.device.type == "cpu" and examples.mean_length() < SHORT:
        model.set_attn_implementation("eager")


def tokens_per_second(accelerator: Accelerator, model: Any, examples: Examples, recipe: Recipe) -> float:
    """Time a few real steps of a model that is then thrown away. Other processes are taken to be as fast."""
    use_fastest_attention(model.to(accelerator.device).train(), examples)
    optimizer = make_optimizer(model, recipe.optim, accelerator.mixed_precision)
    own_share = min(recipe.batch.size() // accelerator.num_processes + 1, recipe.batch.micro_tokens)
    batches = examples.batches(Batch(own_share, recipe.batch.pairs), np.random.default_rng(0))

    rates = []
    for step in range(1 + TIMED_STEPS):
        rows, started = batches[step % len(batches)], time.perf_counter()
        with accelerator.autocast():
            loss = loss_of(model, examples, rows, accelerator.device, recipe.optim)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()  # waits for a GPU
        rates.append(examples.tokens(rows) / (time.perf_counter() - started))
    return accelerator.num_processes * float(median(rates[1:]))  # the first step pays for setting up
