"""The order in which a server's requests reach its models."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from minitf_hub.console import say
from modeling_minitf.text_translation import Translation

MOST_WAITING, MOST_WAITING_BYTES = 256, 1_000_000  # requests for one model, and their size together
GROUP_BYTES = 4000  # requests are translated together while they come to less than this: a few batches
GATHERING = 0.002  # seconds, for the clients that have just been answered and are asking again

Translate = Callable[..., list[Translation]]  # `Translator.translate`, with its options settled


class Overloaded(Exception):
    """Too many requests are waiting."""


class Abandoned(Exception):
    """Nobody is waiting for these translations any more."""


@dataclass(eq=False)
class Ticket:
    translate: Translate
    texts: list[str]
    size: int  # in bytes
    answer: Future[list[Translation]] = field(default_factory=Future)  # cancelled if the client leaves


class Scheduler:
    """One thread runs every model, since each uses every core.

    Requests go in the order of their arrival, and small ones for the same model go together. Between the batches of
    a large one, any that is less than half its size goes first.
    """

    def __init__(self) -> None:
        self.waiting: list[Ticket] = []
        self.lock = threading.Lock()
        self.worker = ThreadPoolExecutor(1)

    def submit(self, translate: Translate, texts: list[str]) -> Future[list[Translation]]:
        ticket = Ticket(translate, texts, sum(len(text.encode()) for text in texts))
        with self.lock:
            ahead = [each.size for each in self.waiting if each.translate is translate and not each.answer.cancelled()]
            if len(ahead) >= MOST_WAITING or sum(ahead) >= MOST_WAITING_BYTES:
                raise Overloaded
            self.waiting.append(ticket)
        self.worker.submit(self.work)
        return ticket.answer

    def work(self) -> None:
        while self.waiting:
            time.sleep(GATHERING)
            self.run(self.next_group(list(self.waiting)))

    def next_group(self, candidates: list[Ticket]) -> list[Ticket]:
        """Take the first that still waits, and those that can go with it."""
        group: list[Ticket] = []
        size = 0
        with self.lock:
            self.waiting = [ticket for ticket in self.waiting if not ticket.answer.cancelled()]
            for ticket in candidates:
                fits = not group or (ticket.translate is group[0].translate and size + ticket.size <= GROUP_BYTES)
                if fits and ticket in self.waiting:
                    self.waiting.remove(ticket)
                    group.append(ticket)
                    size += ticket.size
        return group

    def run(self, group: list[Ticket]) -> None:
        if not group:
            return
        size = sum(ticket.size for ticket in group)

        def before_batch() -> None:
            if size > GROUP_BYTES:
                smaller = [ticket for ticket in list(self.waiting) if 2 * ticket.size < size]
                while others := self.next_group(smaller):
                    self.run(others)
            if all(ticket.answer.cancelled() for ticket in group):
                raise Abandoned

        texts = [text for ticket in group for text in ticket.texts]
        try:
            translations = iter(group[0].translate(texts, before_batch=before_batch))
        except Abandoned:
            return
        except Exception as error:
            say(f"A batch failed with {type(error).__name__}.")  # its message could quote a text
            for ticket in group:
                with suppress(InvalidStateError):  # its client has left
                    ticket.answer.set_exception(error)
            return
        for ticket in group:
            own = list(islice(translations, len(ticket.texts)))
            with suppress(InvalidStateError):
                ticket.answer.set_result(own)
