"""`minitf chat`."""

import sys
from collections.abc import Iterator
from pathlib import Path

from minitf_hub.chat import Conversation
from minitf_hub.errors import UserError
from minitf_hub.load import load_language_model
from minitf_hub.retrieval import Index, split_passages
from minitf_train.console import say
from minitf_train.data.files import decode, read_bytes, read_stream, split_lines, visible_files
from minitf_train.data.text import TEXT_SUFFIXES
from minitf_train.options import Chat
from minitf_train.terminal import from_argument, sampling_from, show

MAX_DOCUMENT_BYTES = 50_000_000


def run(options: Chat) -> None:
    sampling = sampling_from(options)
    conversation = Conversation(load_language_model(options.model, options.base))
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
        return split_lines(decode(read_stream(sys.stdin.buffer, "the input"), "the input", options.encoding)[0])
    if not options.message.strip():
        raise UserError("The message is empty. Leave it out to chat line by line.")
    return [from_argument(options.message)]


def typed() -> Iterator[str]:
    say("Type a message and press Enter. Ctrl-C leaves.")
    while print("> ", end="", file=sys.stderr, flush=True) or (line := sys.stdin.readline()):
        yield from_argument(line)


def index_folder(folder: Path, encoding: str | None) -> Index:
    if not folder.exists():
        raise UserError(f"--docs {folder}: no such folder.")
    found = visible_files(folder) if folder.is_dir() else [folder]
    files = [file for file in found if file.suffix.lower() in TEXT_SUFFIXES]
    if sum(file.stat().st_size for file in files) > MAX_DOCUMENT_BYTES:
        raise UserError(f"{folder} holds more than {MAX_DOCUMENT_BYTES // 10**6} MB of text, the limit for --docs.")
    texts = {str(file): split_lines(decode(read_bytes(file), file, encoding)[0]) for file in files}
    passages = [passage for file, lines in texts.items() for passage in split_passages(file, lines)]
    if not passages:
        raise UserError(f"{folder} holds no text. The files that are read end in {' '.join(TEXT_SUFFIXES)}.")
    others = f" {len(found) - len(files):,} other file(s) aren't text or Markdown." * (len(found) > len(files))
    say(f"{len(passages):,} passages from {len(files):,} file(s).{others}")
    return Index(passages)
