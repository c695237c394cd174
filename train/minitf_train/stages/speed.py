"""Running a model as fast as this machine can, and measuring how fast that is."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from accelerate import Accelerator
from torch._dynamo.exc import TorchDynamoException
from transformers import PreTrainedModel

from minitf_hub.console import say
from minitf_hub.errors import first_line
from minitf_train.data.batches import Dataset, model_inputs
from minitf_train.distributed.cores import sharing_cores
from minitf_train.distributed.state import State
from minitf_train.optim import MuonAdamW, make_optimizer
from minitf_train.progress import Schedule
from minitf_train.recipes.schema import ResolvedRecipe
from minitf_train.speedups.composed_embeddings import ComposedEmbeddings, TokenParts
from minitf_train.speedups.sampled_softmax import SampledSoftmax

SHORT = 64  # tokens
SHORT_IN_BF16 = 256
TIMED_STEPS = 4
PROBED_EXAMPLES = 5000


def use_fastest_attention(model: PreTrainedModel, dataset: Dataset, precision: str) -> None:
    """On a CPU the fused kernel works head by head, and for short texts one batched product is faster."""
    short = SHORT_IN_BF16 if precision == "bf16" else SHORT
    if model.device.type == "cpu" and dataset.mean_length() <= short:
        model.set_attn_implementation("eager")


def compose_embeddings(state: State, optimizer: MuonAdamW, parts: TokenParts, seed: int) -> None:
    if parts:
        composed = ComposedEmbeddings([state.trained[name] for name in parts], list(parts.values()), optimizer)
        composed.start_alike(state.model.config.initializer_range, seed)


def sample_softmax(model: PreTrainedModel, schedule: Schedule) -> None:
    if schedule.recipe.optim.sampled_softmax:
        SampledSoftmax(model, schedule.sampler.dataset, schedule.midpoint)


def tokens_per_second(
    accelerator: Accelerator, model: PreTrainedModel, dataset: Dataset, recipe: ResolvedRecipe
) -> float:
    """Time a few real steps of a model that is then thrown away. Other processes are taken to be as fast."""
    use_fastest_attention(model.to(accelerator.device).train(), dataset, accelerator.mixed_precision)
    optimizer = make_optimizer(model, recipe.optim, accelerator.mixed_precision)
    if recipe.optim.sampled_softmax:
        SampledSoftmax(model, dataset.sample(PROBED_EXAMPLES), budget_fraction=lambda: 0)
    rows = usual_batch(accelerator, dataset, recipe)
    inputs = model_inputs(dataset, rows, accelerator.device)

    def step_seconds() -> float:
        started = time.perf_counter()
        with accelerator.autocast():
            loss = model(**inputs).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()  # waits for a GPU
        return time.perf_counter() - started

    with sharing_cores(accelerator, optimizer, recipe):
        fastest = min(step_seconds() for _ in range(TIMED_STEPS))  # the first pays for planning the kernels
    return accelerator.num_processes * dataset.tokens(rows) / fastest


def usual_batch(accelerator: Accelerator, dataset: Dataset, recipe: ResolvedRecipe) -> np.ndarray:
    """What one process has in memory at once, in the shape that nearly every step has."""
    share = min(math.ceil(recipe.batch.tokens / accelerator.num_processes), recipe.batch.micro_tokens)
    batches = dataset.sample(PROBED_EXAMPLES).batches(replace(recipe.batch, tokens=share), np.random.default_rng(0))
    return max(batches, key=len)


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
    example = model_inputs(dataset, usual_batch(accelerator, dataset, recipe), accelerator.device)
    options = {"fallback_random": accelerator.device.type == "cpu"}  # there, compiled dropout is slower than torch's
    for block in blocks:
        block.forward = torch.compile(block.forward, dynamic=bool(recipe.batch.pairs), options=options)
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
