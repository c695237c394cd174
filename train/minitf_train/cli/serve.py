"""`minitf serve`."""

import os
import socket
import warnings
from collections import ChainMap
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from minitf_hub.console import say
from minitf_hub.errors import UserError, require
from minitf_hub.inference.loading import load_translator
from minitf_hub.inference.memory import Memory
from minitf_hub.inference.sampling import beam_options
from minitf_hub.inference.translator import Translator, WrongWayRound
from minitf_train.cli.flags import Serve

T = TypeVar("T")

SHUTDOWN_SECONDS = 5  # for the requests that are under way when the server is told to stop


def run(options: Serve) -> None:
    api_key = options.api_key or os.environ.get("MINITF_API_KEY")
    if not options.models or not 0 <= options.port < 2**16:
        raise UserError("Name at least one model, and a --port up to 65535: minitf serve runs/translate --port 5000")
    uvicorn, _, _ = (require(name, "serve") for name in ("uvicorn", "fastapi", "python_multipart"))
    from minitf_hub.apps.server import LOOPBACK, make_app

    if options.host not in LOOPBACK and not api_key:
        raise UserError(f"Other machines can reach --host {options.host}, so it needs a key. Set MINITF_API_KEY.")
    beam_options(options.beams)
    models = [
        load_translator(name, device=options.device, trust_remote_code=options.trust_remote_code)
        for name in options.models
    ]
    if len({model.languages for model in models}) < len(models):
        raise UserError("Two of the models translate in the same direction. Serve one for each.")
    read_glossary = partial(Translator.read_glossary, encoding=options.encoding)
    glossaries = read_for_each(models, read_glossary, [options.glossary] if options.glossary else [])
    memories = read_for_each(models, partial(Translator.read_memory, encoding=options.encoding), options.memory)
    served = [
        (
            model,
            partial(
                model.translate,
                beams=options.beams,
                glossary=dict(ChainMap(*terms)),
                memory=Memory.joined(approved),
            ),
        )
        for model, terms, approved in zip(models, glossaries, memories, strict=True)
    ]
    warnings.simplefilter("ignore", WrongWayRound)
    try:
        family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
        listener = socket.create_server((options.host, options.port), family=family, backlog=1024)
    except OSError as error:
        raise UserError(
            f"Can't listen on {options.host}, port {options.port}: {error.strerror}. Try another --port."
        ) from None
    directions = ", ".join(" to ".join(model.languages) for model in models)
    print(
        f"Translating {directions} at http://{options.host}:{listener.getsockname()[1]}. Ctrl-C stops it.", flush=True
    )
    config = uvicorn.Config(
        make_app(served, api_key, options.allow_origins),
        access_log=False,  # a URL can hold text
        log_level="warning",
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    uvicorn.Server(config).run([listener])


def read_for_each(
    models: Sequence[Translator], read: Callable[[Translator, Any], T], files: Sequence[Any]
) -> list[list[T]]:
    """Each model gets the files that suit its languages. A file that suits none is an error."""
    found: list[list[T]] = [[] for _ in models]
    for file in files:
        errors = []
        for model, own in zip(models, found, strict=True):
            try:
                own.append(read(model, file))
            except UserError as error:
                errors.append(f"{file} isn't used for {' to '.join(model.languages)}. {error}")
        if len(errors) == len(models):
            raise UserError(errors[0])
        for message in errors:
            say(message)
    return found
