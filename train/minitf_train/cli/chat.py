"""`minitf chat`."""

import sys
from collections.abc import Iterator

from minitf_hub.console import say, show
from minitf_hub.errors import UserError
from minitf_hub.formats.text_files import decode, split_lines
from minitf_hub.inference.conversation import Conversation
from minitf_hub.inference.language_model import set_seed
from minitf_hub.inference.loading import load_language_model
from minitf_hub.inference.retrieval import index_folder
from minitf_train.cli import from_argument
from minitf_train.cli.flags import Chat


def run(options: Chat) -> None:
    sampling = options.sampling()
    conversation = Conversation(load_language_model(options.model, **options.loading()), think=options.think)
    set_seed(options.seed)
    index = index_folder(options.docs, options.encoding) if options.docs else None
    typing = options.message is None and sys.stdin.isatty()
    for message in filter(None, map(str.strip, typed() if typing else given(options))):
        try:
            reply = conversation.reply(message, sampling, index.search(message) if index else (), show)
        except UserError as error:
            if not typing:
                raise
            say(error)  # the conversation isn't lost over one message
            continue
        print(flush=True)
        if reply.sources:
            print("Sources:", *(f"  {passage.file}:{passage.line}" for passage in reply.sources), sep="\n", flush=True)
        elif index:
            say("No passage matched the question and fitted the context, so this answer isn't from the documents.")
        if reply.forgotten:
            say(f"The context was full, so the oldest {reply.forgotten} exchange(s) were dropped.")
        if not reply.finished:
            say("The reply was cut off at --max-new-tokens, or at the end of the model's context.")


def given(options: Chat) -> list[str]:
    if options.message is None:
        return split_lines(decode(sys.stdin.buffer.read(), "the input", options.encoding))
    if not options.message.strip():
        raise UserError("The message is empty. Leave it out to chat line by line.")
    return [from_argument(options.message)]


def typed() -> Iterator[str]:
    say("Type a message and press Enter. Ctrl-C leaves.")
    while print("> ", end="", file=sys.stderr, flush=True) or (line := sys.stdin.readline()):
        yield from_argument(line)
