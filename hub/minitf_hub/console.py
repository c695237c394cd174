"""Words for the person at the terminal. Results go to stdout, and progress to stderr."""

import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, current_thread, main_thread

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


@contextmanager
def stop_requests(patient: bool = True) -> Iterator[Event]:
    """Ctrl-C and SIGTERM wait until what is being done is whole. Unless `patient`, a second one interrupts it."""
    stop = Event()

    def on_signal(*_: object) -> None:
        if stop.is_set() and not patient:
            raise KeyboardInterrupt
        stop.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if current_thread() is main_thread() else ()  # only it gets signals
    previous = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
