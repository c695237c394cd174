"""The device that a model runs on."""

import os
import re
import sys

import psutil

from minitf_hub.console import say
from minitf_hub.errors import UserError


def choose_device(wanted: str | None = None) -> str:
    """The one that is wanted, or else a GPU that works, or else the CPU."""
    if wanted == "cpu":
        return "cpu"
    import torch  # not at the top, since a CTranslate2 export runs without it

    found = getattr(torch.accelerator.current_accelerator(check_available=True), "type", "cpu")
    if wanted and wanted != found:
        usable = " or ".join(dict.fromkeys((found, "cpu")))
        raise UserError(f"--device {wanted}: torch {torch.__version__} finds no such device here. Use {usable}.")
    if found == "cuda" and not has_kernels():
        why = f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name()}"
        fix = "Install a build for an older CUDA (https://pytorch.org/get-started/locally/)."
        if wanted:
            raise UserError(f"--device cuda: {why}. {fix}")
        say(f"Using the CPU, because {why}. {fix}")
        return "cpu"
    return found


def has_kernels() -> bool:
    """sm_86 runs on later GPUs of its generation, and compute_86 on all later ones. AMD's builds list neither."""
    import torch

    major, minor = torch.cuda.get_device_capability()
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    fitting = [(kind, int(first)) for kind, first, second in built if (int(first), int(second)) <= (major, minor)]
    return not built or any(kind == "compute" or first == major for kind, first in fitting)


def count_cores() -> int:
    """Physical ones, as far as this process may use them."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else sys.maxsize
    return min(allowed, psutil.cpu_count(logical=False) or 1)
