"""Several processes that train one model, with the same result as one."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from accelerate import Accelerator, DistributedType
from accelerate.utils import broadcast_object_list
from torch import Tensor
from transformers import PreTrainedModel

from minitf_hub.errors import MainProcessFailed, UserError
from minitf_train.checkpoint import State
from minitf_train.data.batches import Dataset
from minitf_train.distributed import zero
from minitf_train.model import trained_parameters
from minitf_train.optim import make_optimizer
from minitf_train.recipes.schema import ResolvedOptim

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


def micro_batches(accelerator: Accelerator, dataset: Dataset, rows: np.ndarray, micro_tokens: int) -> list[np.ndarray]:
    """This process's micro-batches. Every process gets as many, so some may be empty."""
    processes = accelerator.num_processes
    rounds = max(math.ceil(dataset.tokens(rows) / (micro_tokens * processes)), accelerator.gradient_accumulation_steps)
    rounds = min(rounds, math.ceil(len(rows) / processes))
    return np.array_split(rows, rounds * processes)[accelerator.process_index :: processes]


def sync_step(accelerator: Accelerator, loss: Tensor, seconds: float, interrupted: bool) -> tuple[float, float, bool]:
    """The whole batch's loss, the first process's clock, and whether any process was asked to stop."""
    local = torch.tensor([loss.item(), seconds * accelerator.is_main_process, interrupted], device=accelerator.device)
    total_loss, seconds, interruptions = accelerator.reduce(local, "sum").tolist()
    return total_loss, seconds, interruptions > 0


def prepare_distributed(
    accelerator: Accelerator, model: PreTrainedModel, optim: ResolvedOptim, identity: dict[str, str]
) -> State:
    """Accelerate copies the model and its optimizer to each process, or splits them among all."""
    kind, optimizer = State, make_optimizer(model, optim, accelerator.mixed_precision)
    if accelerator.distributed_type == DistributedType.DEEPSPEED:
        zero.configure(accelerator, optimizer, optim)
        kind = zero.ZeroState
    names = list(trained_parameters(model))  # wrappers may rename them
    wrapped, optimizer = accelerator.prepare(model.train(), optimizer)
    accelerator.unwrap_model(wrapped, keep_fp32_wrapper=False)  # the wrapper would copy the logits to fp32 for nothing
    trained = dict(zip(names, trained_parameters(model).values(), strict=True))
    return kind(model, wrapped, trained, optimizer, accelerator.scaler, identity)


def teardown(accelerator: Accelerator, state: State) -> None:
    """The wrapper goes first. If it outlived the process group, freeing it could deadlock with gloo's threads."""
    if accelerator.num_processes > 1:
        state.wrapped = None
        accelerator.free_memory()
    accelerator.end_training()
