"""What a command does before its slow imports: check the paths, and choose what to import and how to allocate."""

import ctypes
import os
import platform
import sys
from pathlib import Path
from typing import Any

from minitf_hub.corpus.sources import check_sources
from minitf_hub.errors import UserError
from minitf_hub.formats.output import check_output
from minitf_hub.store.layout import check_model_name, is_export

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
RUN_EXPORTS = ("translate", "generate", "chat", "serve")


def start(command: str, flags: dict[str, Any]) -> None:
    """`train()` and `load()` do their own checks, and leave the rest alone, since the process is their caller's."""

    def given(*names: str) -> list[Any]:
        values = [flags[name] for name in names if flags.get(name)]
        return [each for value in values for each in (value if isinstance(value, tuple) else [value])]

    reuse_memory()
    if command in ("train", "sweep"):
        return keep_few_kernels()
    for name in (models := given("model", "models")):
        check_model_name(name)
    check_sources(given("data", "sources", "memory"))
    for path in given("input", "glossary", "docs", "run", "runs"):
        if not Path(path).expanduser().exists():
            raise UserError(f"{path}: no such file or folder.")
    check_output(flags.get("output"))
    only_exports = command in RUN_EXPORTS and models and all(map(is_export, models)) and not flags.get("base")
    if only_exports and "modeling_minitf" not in sys.modules:
        os.environ["MINITF_TEXT_ONLY"] = "1"  # or our model's package would import torch, which takes five seconds


def reuse_memory() -> None:
    """Each step of training or decoding allocates large tensors, and by default gets new pages for them."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages; torch reads this at its first allocation
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(M_MMAP_THRESHOLD, 2**28):
            mallopt(M_TRIM_THRESHOLD, 2**30)


def keep_few_kernels() -> None:
    """oneDNN makes a bf16 kernel for each shape. Unpacked batches seldom repeat one, and 1,024 kernels take 800 MB."""
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "128")
