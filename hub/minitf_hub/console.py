"""Words for the person at the terminal. Results go to stdout, and progress to stderr."""

import os
import re
import sys

from tqdm import tqdm

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def say(message: object) -> None:
    """Print once, however many processes there are, and above the progress bar."""
    if is_main_process():
        tqdm.write(str(message), file=sys.stderr)


def show(piece: str) -> None:
    """A model can generate any byte, and a terminal would obey the control characters among them."""
    print(CONTROL.sub("", piece), end="", flush=True)
