"""Handing a model and its optimizer to Accelerate, which copies them to each process or splits them among all."""

from typing import Any

from accelerate import Accelerator, DistributedType

from minitf_train import zero
from minitf_train.checkpoint import State
from minitf_train.optim import make_optimizer
from minitf_train.recipe import Optim


def spread(accelerator: Accelerator, model: Any, optim: Optim, identity: dict[str, str]) -> State:
    kind, optimizer = State, make_optimizer(model, optim, accelerator.mixed_precision)
    if accelerator.distributed_type == DistributedType.DEEPSPEED:
        zero.configure(accelerator, optimizer, optim)
        kind = zero.ZeroState
    names = [name for name, weight in model.named_parameters() if weight.requires_grad]  # wrappers may rename them
    wrapped, optimizer = accelerator.prepare(model.train(), optimizer)
    trained = dict(zip(names, (weight for weight in model.parameters() if weight.requires_grad), strict=True))
    return kind(model, wrapped, trained, optimizer, accelerator.scaler, identity)


def disband(accelerator: Accelerator, state: State) -> None:
    """The wrapper goes first. If it outlived the process group, freeing it could deadlock with gloo's threads."""
    if accelerator.num_processes > 1:
        state.wrapped = None
        accelerator.free_memory()
    accelerator.end_training()
