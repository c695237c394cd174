"""Several processes that train one model, with the same result as one."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

import numpy as np
import torch
from accelerate import Accelerator, DistributedType
from accelerate.utils import broadcast_object_list
from torch import Tensor, nn
from transformers import PreTrainedModel

from minitf_hub.errors import MainProcessFailed, UserError
from minitf_train.data.batches import Dataset, Inputs, model_inputs
from minitf_train.distributed import zero
from minitf_train.distributed.state import State, trained_parameters
from modeling_minitf.loss import IGNORE

T = TypeVar("T")


def on_main_process(accelerator: Accelerator, work: Callable[[], T]) -> T:
    """The first process does the work, and all get its result. If it fails, the others leave quietly."""
    if accelerator.num_processes == 1:
        return work()
    if not accelerator.is_main_process:
        failed, result = broadcast_object_list([None, None])
        if failed:
            raise MainProcessFailed
        return result
    try:
        result = work()
    except (UserError, OSError):
        broadcast_object_list([True, None])
        raise
    return broadcast_object_list([False, result])[1]


def micro_batches(accelerator: Accelerator, dataset: Dataset, rows: np.ndarray, micro_tokens: int) -> list[Inputs]:
    """This process's part of a batch, in pieces that fit in memory. Every process gets as many."""
    processes = accelerator.num_processes
    rounds = max(math.ceil(dataset.tokens(rows) / (micro_tokens * processes)), accelerator.gradient_accumulation_steps)
    rounds = min(rounds, math.ceil(len(rows) / processes))
    parts = []
    for part in np.array_split(rows, rounds * processes)[accelerator.process_index :: processes]:
        if len(part):
            parts.append(model_inputs(dataset, part, accelerator.device))
        else:  # A process with nothing to do still has to join the exchange of gradients and weights.
            parts.append(without_labels(model_inputs(dataset, rows[:1], accelerator.device)))
    return parts


def without_labels(inputs: Inputs) -> Inputs:
    """Its loss is 0."""
    return inputs | {name: torch.full_like(inputs[name], IGNORE) for name in inputs if name.endswith("labels")}


def accumulating(accelerator: Accelerator, model: nn.Module, is_last: bool) -> AbstractContextManager[None]:
    """The processes exchange their gradients only after a batch's last part."""
    accelerator.sync_gradients = is_last
    return nullcontext() if is_last else accelerator.no_sync(model)


def backward(accelerator: Accelerator, loss: Tensor) -> None:
    """Accelerate averages over processes and over its own accumulation setting, where a sum is wanted."""
    accelerator.backward(loss * accelerator.num_processes * accelerator.gradient_accumulation_steps)


def sync_step(accelerator: Accelerator, loss: Tensor, seconds: float, interrupted: bool) -> tuple[float, float, bool]:
    """The whole batch's loss, the first process's clock, and whether any process was asked to stop."""
    local = torch.tensor([loss.item(), seconds * accelerator.is_main_process, interrupted], device=accelerator.device)
    total_loss, seconds, interruptions = accelerator.reduce(local, "sum").tolist()
    return total_loss, seconds, interruptions > 0


def prepare_distributed(
    accelerator: Accelerator, model: PreTrainedModel, optimizer: torch.optim.Optimizer, clip_norm: float
) -> State:
    """Accelerate copies the model and its optimizer to each process, or splits them among all."""
    kind = State
    if accelerator.distributed_type == DistributedType.DEEPSPEED:
        zero.configure(accelerator, optimizer, clip_norm)
        kind = zero.ZeroState
    names = list(trained_parameters(model))  # wrappers may rename them
    wrapped, optimizer = accelerator.prepare(model.train(), optimizer)
    accelerator.unwrap_model(wrapped, keep_fp32_wrapper=False)  # the wrapper would copy the logits to fp32 for nothing
    trained = dict(zip(names, trained_parameters(model).values(), strict=True))
    return kind(model, wrapped, trained, optimizer, accelerator.scaler)


def teardown(accelerator: Accelerator, state: State) -> None:
    """The wrapper goes first. If it outlived the process group, freeing it could deadlock with gloo's threads."""
    if accelerator.num_processes > 1:
        state.wrapped = None
        accelerator.free_memory()
    accelerator.end_training()
