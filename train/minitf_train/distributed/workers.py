"""A single-threaded process for each CPU core, all training the same weights in shared memory.

A small model's operations are too short to split among threads, and each of them waits for its slowest thread, which
on a busy machine may not be running at all. Workers split the batch instead, and meet three times a step.
"""

import ctypes
import mmap
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

import psutil
import torch
from accelerate import Accelerator, DistributedType
from torch import Tensor

from minitf_hub.errors import UserError
from minitf_train.checkpoint import State
from minitf_train.recipes.schema import Recipe

WORKER_BYTES = 2**30  # about what each one adds


def can_fork(accelerator: Accelerator) -> bool:
    """Forking is unsafe on macOS and missing on Windows. Python's threads are no substitute: they take turns.

    Where torch sees a GPU, it forbids `backward` in a process that was forked after one.
    """
    alone = accelerator.distributed_type == DistributedType.NO
    return alone and not torch.accelerator.is_available() and sys.platform == "linux"


def most_workers(accelerator: Accelerator) -> int:
    """One in place of each of torch's threads, so OMP_NUM_THREADS limits them too."""
    affordable = max(1, psutil.virtual_memory().available // WORKER_BYTES)
    return min(torch.get_num_threads(), affordable) if can_fork(accelerator) else 1


def count_workers(accelerator: Accelerator, recipe: Recipe) -> int:
    """A recipe may come from another machine."""
    return (recipe.workers or 1) if can_fork(accelerator) else 1


@contextmanager
def one_thread(wanted: bool = True) -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1 if wanted else threads)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def on_workers(count: int, accelerator: Accelerator, state: State, work: Callable[[Accelerator, State], None]) -> None:
    """Every worker does the `work`, as each process of `accelerate launch` would. This process is the first."""
    if count == 1:
        return work(accelerator, state)
    weights = [weight for group in state.optimizer.param_groups for weight in group["params"]]
    for weight in weights:
        weight.data = shared(*weight.shape).copy_(weight.data)
    gradients = [shared(count, *weight.shape) for weight in weights]

    def run(index: int, pipes: list[Connection]) -> None:
        worker = Worker(accelerator, index, count, pipes, weights, gradients)
        work(worker, own := WorkerState(**vars(state), worker=worker))
        state.best = own.best

    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)  # or each worker would copy the freed pages that it reuses
    children, pipes = [], list[Connection]()
    with one_thread():
        try:
            for index in range(1, count):
                ours, theirs = Pipe()
                pipes.append(ours)
                if not (child := os.fork()):
                    try:
                        for pipe in pipes:  # so that a worker hears when the first one dies
                            pipe.close()
                        os.environ["RANK"] = str(index)
                        run(index, [theirs])
                    except BaseException as error:
                        theirs.send(error)
                    finally:
                        os._exit(0)
                children.append(child)
                theirs.close()
            run(0, pipes)
        finally:
            for child in children:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)


def shared(*shape: int) -> Tensor:
    """Unlike `share_memory_`, this needs no room in /dev/shm, which is tiny in a container."""
    return torch.frombuffer(mmap.mmap(-1, 4 * torch.Size(shape).numel()), dtype=torch.float32).view(shape)


class Worker(Accelerator):
    """What the loop asks of Accelerate. Each worker updates a share of the weights, with the gradients of all."""

    num_processes, process_index, is_main_process = 1, 0, True  # in place of Accelerate's read-only properties

    def __init__(
        self,
        accelerator: Accelerator,
        index: int,
        count: int,
        pipes: list[Connection],  # the first worker has one to each of the others
        weights: list[Tensor],
        gradients: list[Tensor],  # for each weight, [workers, *its shape]
    ) -> None:
        self.__dict__.update(vars(accelerator), num_processes=count, process_index=index, is_main_process=index == 0)
        self.pipes, self.weights, self.gradients = pipes, weights, gradients
        self.share = sorted(range(len(weights)), key=lambda number: weights[number].shape)[index::count]

    def collect(self, value: Any) -> list[Any]:
        """The first worker gets everyone's value, and the others nothing."""
        if not self.is_main_process:
            self.pipes[0].send(value)
            return []
        try:
            values = [value, *(pipe.recv() for pipe in self.pipes)]
        except (EOFError, ConnectionError):
            raise UserError(
                "A worker process was killed, most likely for lack of memory. The last checkpoint is kept: go on from "
                "it with --resume and fewer --workers."
            ) from None
        for error in (each for each in values if isinstance(each, BaseException)):
            raise error
        return values

    def reduce(self, tensor: Tensor, reduction: str = "sum", scale: float = 1.0) -> Tensor:
        values = self.collect(tensor.tolist())
        if not self.is_main_process:
            return torch.tensor(self.pipes[0].recv())
        total = torch.tensor(values).sum(dim=0)
        for pipe in self.pipes:
            with suppress(ConnectionError):  # the next `collect` reports it
                pipe.send(total.tolist())
        return total

    def clip_grad_norm_(self, parameters: Any, max_norm: float, norm_type: float = 2) -> Tensor:
        """This is also where the gradients are averaged. The optimizer passes over a weight that has none."""
        for weight, rows in zip(self.weights, self.gradients, strict=True):
            rows[self.process_index], weight.grad = 0 if weight.grad is None else weight.grad, None
        self.reduce(torch.zeros(()))  # waits until all have written theirs

        means = [self.gradients[number].mean(dim=0) for number in self.share]
        for number, mean in zip(self.share, means, strict=True):
            self.weights[number].grad = mean
        norm = self.reduce(torch.nn.utils.get_total_norm(means).square()).sqrt()
        torch.nn.utils.clip_grads_with_norm_(self.weights, max_norm, norm)
        return norm


@dataclass(kw_only=True)
class WorkerState(State):
    worker: Worker

    def optimizer_state(self) -> dict[int, dict[str, Tensor]]:
        states = super().optimizer_state()
        own = {at: {key: t.numpy() for key, t in states[at].items()} for at in self.worker.share if at in states}
        whole = sorted(item for share in self.worker.collect(own) for item in share.items())
        return {at: {key: torch.from_numpy(array) for key, array in arrays.items()} for at, arrays in whole}
