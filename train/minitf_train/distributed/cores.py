"""How many of the processor's cores a run uses.

torch's threads wait for each other after every operation. If another program takes one of their cores, they all keep
waiting for the thread that has none, and two threads become three times slower than one. OpenMP can put waiting threads
to sleep instead, but waking them can halve the speed on a quiet machine. So a run uses only the cores that are free.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import psutil
import torch
from accelerate import Accelerator

from minitf_hub.devices import count_cores
from minitf_train.recipes.schema import Recipe

LOOK_EVERY = 1.0  # seconds
FREE_ENOUGH = 0.6  # of a core's time


@contextmanager
def threads(workers: int | None) -> Iterator[None]:
    """Without a number, or with 1, torch keeps the threads that it has: by default one for each core."""
    before = torch.get_num_threads()
    if workers and workers > 1:
        torch.set_num_threads(min(workers, count_cores()))  # a recipe may come from a larger machine
    try:
        yield
    finally:
        torch.set_num_threads(before)


class Clocks(NamedTuple):
    wall: float
    free: float  # the seconds that all the cores have spent on this process, or on nothing


def read_clocks() -> Clocks:
    return Clocks(time.perf_counter(), time.process_time() + psutil.cpu_times().idle)


def free_cores(before: Clocks, after: Clocks) -> int:
    cores = (after.free - before.free) / (after.wall - before.wall)
    return max(1, math.floor(cores + 1 - FREE_ENOUGH))


@contextmanager
def sharing_cores(accelerator: Accelerator, optimizer: Any, recipe: Recipe) -> Iterator[None]:
    """The number of threads changes how sums are rounded, so a run that can be repeated bit for bit keeps its own."""
    most = torch.get_num_threads()
    if not recipe.minutes or recipe.compile or accelerator.device.type != "cpu" or accelerator.num_processes > 1:
        yield
        return
    before = read_clocks()

    def follow_free_cores(*_: Any) -> None:
        nonlocal before
        now = read_clocks()
        if now.wall - before.wall >= LOOK_EVERY:
            torch.set_num_threads(min(most, free_cores(before, now)))
            before = now

    unwrapped = getattr(optimizer, "optimizer", optimizer)  # Accelerate's wrapper takes no hooks
    hook = unwrapped.register_step_post_hook(follow_free_cores)
    try:
        yield
    finally:
        hook.remove()
        torch.set_num_threads(most)
