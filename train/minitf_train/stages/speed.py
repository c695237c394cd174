"""Running a model as fast as this machine can, and measuring how fast that is."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from statistics import median

import numpy as np
import torch
from accelerate import Accelerator
from torch._dynamo.exc import TorchDynamoException
from transformers import PreTrainedModel

from minitf_hub.console import say
from minitf_hub.errors import first_line
from minitf_train.data.batches import Dataset, fixed_batches, model_inputs
from minitf_train.optim import make_optimizer
from minitf_train.recipes.schema import ResolvedRecipe

SHORT = 64  # tokens


TIMED_STEPS = 3
PROBED_EXAMPLES = 20_000


def use_fastest_attention(model: PreTrainedModel, dataset: Dataset) -> None:
    """On a CPU the fused kernel works head by head, and for short sentences one batched product is faster."""
    if model.device.type == "cpu" and dataset.mean_length() < SHORT:
        model.set_attn_implementation("eager")


def tokens_per_second(
    accelerator: Accelerator, model: PreTrainedModel, dataset: Dataset, recipe: ResolvedRecipe
) -> float:
    """Time a few real steps of a model that is then thrown away. Other processes are taken to be as fast."""
    use_fastest_attention(model.to(accelerator.device).train(), dataset)
    optimizer = make_optimizer(model, recipe.optim, accelerator.mixed_precision)
    processes = accelerator.num_processes
    share = min(recipe.batch.tokens // processes + 1, recipe.batch.micro_tokens)
    batches = dataset.sample(PROBED_EXAMPLES).batches(replace(recipe.batch, tokens=share), np.random.default_rng(0))

    def rate(rows: np.ndarray) -> float:
        started = time.perf_counter()
        with accelerator.autocast():
            loss = model(**model_inputs(dataset, rows, accelerator.device)).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()  # waits for a GPU
        return dataset.tokens(rows) / (time.perf_counter() - started)

    rates = [rate(rows) for rows in batches[:TIMED_STEPS] * 2]  # the first pass pays for planning each shape's kernels
    return processes * float(median(rates[len(rates) // 2 :]))


@contextmanager
def compiled(
    accelerator: Accelerator, model: PreTrainedModel, dataset: Dataset, recipe: ResolvedRecipe
) -> Iterator[None]:
    """Fuse each block's elementwise operations. Blocks of one kind share their code, so this beats compiling the model.

    It always starts from the same batch, so that a resumed run gets the same kernels.
    """
    if not recipe.compile:
        yield
        return
    say("Compiling the model, which takes a minute or two. --no-compile leaves this out.")
    blocks = [module for module in model.modules() if type(module).__name__ == "Block"]
    # The compiler takes two sizes that are equal in its example to be always equal, and a size of 1 to be always 1.
    examples = (model_inputs(dataset, rows, accelerator.device) for rows in fixed_batches(dataset.sample(2000)))
    example = max(examples, key=lambda batch: len({size for each in batch.values() for size in each.shape} - {1}))
    for block in blocks:
        block.forward = torch.compile(block.forward, dynamic=True)
    try:
        with accelerator.autocast():
            loss = model(**example).loss
        loss.backward()
    except TorchDynamoException as error:
        say(f"Going on without compiling, which needs a C++ compiler: {first_line(error)}.")
        for block in blocks:
            del block.forward
    model.zero_grad()
    with torch.compiler.set_stance("eager_on_recompile"):  # validating and generating aren't worth compiling for
        yield
