"""The one kind of error that is shown to users as a message, with no traceback."""

import errno
import os
import re
import shlex
import subprocess
from importlib import import_module
from typing import Any


class UserError(Exception):
    """Something that the user can put right. The message says where, what, and what to do."""


def command(*words: object) -> str:
    """A command line for a message, quoted so that a path with spaces or a `$` can be pasted as it is."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([str(word) for word in words])


def require(module: str, extra: str) -> Any:
    """Import a library that only one of the extras installs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(f'{error.name} is missing. In your clone of MiniTF, run: pip install -e ".[{extra}]"') from None


def first_line(error: BaseException) -> str:
    """The gist of a library's error."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300].rstrip(".")


class MainProcessFailed(Exception):
    """Raised in the other processes of a run. The main one says why."""


def in_full(error: BaseException) -> str:
    """A Hub error, whose cause comes after its first line."""
    text = re.sub(r"\(Request ID: [^)]*\)|For more information check: \S+", "", str(error))
    return " ".join(text.split())[:700].rstrip(".") or type(error).__name__


def is_disk_full(error: BaseException) -> bool:
    """Libraries in Rust and C++ give only the system's words."""
    numbers = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return getattr(error, "errno", None) in numbers or any(os.strerror(number) in str(error) for number in numbers)


def is_out_of_memory(error: BaseException) -> bool:
    signs = ("out of memory", "can't allocate memory", "not enough memory")  # a GPU's, Linux's and Windows' words
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)
