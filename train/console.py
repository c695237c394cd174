"""Words for the person at the terminal. Results go to stdout; everything here goes to stderr."""

import os
import sys

from tqdm import tqdm


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def say(message: object) -> None:
    """Print once, however many processes there are, and above the progress bar."""
    if is_main_process():
        tqdm.write(str(message), file=sys.stderr)
