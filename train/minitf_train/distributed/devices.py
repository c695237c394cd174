"""The device, the precision and the processes that a run gets."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from datetime import timedelta
from itertools import pairwise
from pathlib import Path

import psutil
import torch
import transformers
from accelerate import Accelerator, InitProcessGroupKwargs, PartialState
from accelerate.state import AcceleratorState

from minitf_hub.console import say
from minitf_hub.devices import choose_device, count_cores
from minitf_hub.errors import UserError, command
from minitf_train.distributed.fsdp import shard_on_cpu

PATIENCE = timedelta(hours=24)  # for the other processes, while the first downloads and prepares the data


def start_accelerator(
    precision: str, trackers: Sequence[str] = (), folder: Path | None = None, device: str | None = None
) -> Accelerator:
    transformers.logging.disable_progress_bar()
    if not torch.distributed.is_initialized():  # Accelerate would keep the precision of the process's first run
        AcceleratorState._reset_state(reset_partial_state=True)
    cpu = choose_device(device or ("cpu" if launched_with_engine("CPU") else None)) == "cpu"
    fastest = fastest_precision(cpu)
    launched_with = os.environ.get("ACCELERATE_MIXED_PRECISION")
    if launched_with and (launcher := bare_launcher()):  # it has chosen fp32 and one thread, and the user has not
        launched_with = None
        if "OMP_NUM_THREADS" not in launcher.environ():
            torch.set_num_threads(count_cores())
    if launched_with not in (None, "no") and precision != "auto" and precision != launched_with:
        raise UserError(f"accelerate launch asks for {launched_with}, but the run has --precision {precision}.")
    mixed = (launched_with or fastest) if precision == "auto" else precision.replace("fp32", "no")
    if mixed == "fp16" and cpu:
        raise UserError("fp16 needs a GPU. On a CPU, use --precision fp32 or bf16.")
    if mixed == "bf16" and fastest != "bf16":
        say("This hardware has no bf16 arithmetic, so bf16 may be far slower than --precision fp32.")
    if mixed == "no" and fastest != "no" and precision == "auto":
        say(f"accelerate launch chose fp32. This hardware is faster with --mixed_precision {fastest}.")

    fsdp = launched_with_engine("FSDP")
    deepspeed = launched_with_engine("DEEPSPEED")
    if deepspeed and cpu:  # Accelerate starts DeepSpeed only if it isn't told that it has a CPU
        os.environ.update(DS_ACCELERATOR="cpu")
        PartialState(cpu=True, timeout=PATIENCE)
        os.environ.update(ACCELERATE_USE_CPU="false")
    accelerator = Accelerator(
        cpu=cpu and not deepspeed,
        mixed_precision=mixed,
        log_with=list(trackers) or None,
        project_dir=(folder or Path()) / "logs",
        kwargs_handlers=[InitProcessGroupKwargs(timeout=PATIENCE)],
    )
    if fsdp and cpu:
        shard_on_cpu(accelerator)
    if fsdp and not accelerator.is_fsdp2:
        raise UserError("FSDP needs two processes or more, and fsdp_version: 2. Start from train/launch/fsdp2.yaml.")
    advise(accelerator, fastest, launched=launched_with is not None)
    return accelerator


def bare_launcher() -> psutil.Process | None:
    """The `accelerate launch` that started this process, if it was given neither a flag nor a saved config."""
    from accelerate.commands.config import default_config_file  # its command line, which other runs don't need

    parent = psutil.Process().parent()
    words = parent.cmdline() if parent else []
    after = [following for word, following in pairwise(words) if re.search(r"(^|[.-])launch(\.exe)?$", word)]
    is_bare = after and not after[0].startswith("-")
    return parent if is_bare and not Path(default_config_file).exists() else None


def launched_with_engine(name: str) -> bool:
    return os.environ.get(f"ACCELERATE_USE_{name}", "").lower() in ("1", "true")


def fastest_precision(cpu: bool) -> str:
    """torch also emulates bf16, a hundred times slower, so the question is what the hardware itself has."""
    if cpu:
        return "bf16" if torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported() else "no"
    if torch.cuda.is_available():
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "no"


def describe_hardware(accelerator: Accelerator) -> str:
    device = accelerator.device
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()
    threads = f", {torch.get_num_threads()} thread(s)" if device.type == "cpu" else ""
    processes = f"{accelerator.num_processes} processes on " if accelerator.num_processes > 1 else ""
    engine = {"FSDP": ", FSDP2", "DEEPSPEED": ", DeepSpeed"}.get(accelerator.distributed_type.name, "")
    return f"{processes}{name}{engine}{threads}, {accelerator.mixed_precision.replace('no', 'fp32')}"


def advise(accelerator: Accelerator, fastest: str, launched: bool) -> None:
    """Say so when the machine has more than the run is using."""
    alone = accelerator.num_processes == 1
    if accelerator.device.type == "cpu":
        if torch.accelerator.is_available() and launched_with_engine("CPU"):
            say("A GPU is there but unused, because Accelerate was told to use the CPU.")
        elif shutil.which("nvidia-smi") and not torch.accelerator.is_available():
            say(
                f"An NVIDIA GPU seems to be there but is unused: torch {torch.__version__} can't reach it. "
                "Install a CUDA build of torch (https://pytorch.org/get-started/locally/), and check the driver."
            )
        if launched and alone and torch.get_num_threads() == 1 < count_cores():
            say("accelerate launch gave this run one thread. To use every core: accelerate launch --cpu ...")
    elif alone and (gpus := torch.cuda.device_count()) > 1:
        flags = sys.argv[2:] if sys.argv[1:2] == ["train"] else sys.argv[1:]
        launch = ("accelerate", "launch", "--multi_gpu", "--num_processes", gpus, "--mixed_precision", fastest)
        say(f"Using 1 of {gpus} GPUs. To use them all: {command(*launch, '-m', 'minitf_train', 'train', *flags)}")
