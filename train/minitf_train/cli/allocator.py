"""How a command gets its memory. `train()` and `load()` leave this alone, since the process is their caller's."""

import ctypes
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def reuse_memory() -> None:
    """Each step of training or decoding allocates large tensors, and by default gets new pages for them."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages; torch reads this at its first allocation
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(M_MMAP_THRESHOLD, 2**28):
            mallopt(M_TRIM_THRESHOLD, 2**30)
