"""`minitf translate`."""

import sys
from collections.abc import Iterator

from minitf_hub.errors import UserError
from minitf_hub.load import beam_options, load_translator
from minitf_hub.placeholders import lost
from minitf_train.console import say
from minitf_train.data.files import decode, read_bytes, read_stream, split_lines
from minitf_train.data.pairs import tidy
from minitf_train.options import Translate
from minitf_train.storage import check_output, write_atomically
from minitf_train.terminal import from_argument
from modeling_minitf.translation import generate_with, translate

CHUNK = 2000  # lines; enough to sort into even batches, and few enough that output starts soon
MAX_LINE = 100_000  # characters


def run(options: Translate) -> None:
    if options.texts and options.input:
        raise UserError("Give either texts or --input, and not both.")
    check_output(options.output)
    decoding = beam_options(options.beams)
    loaded = load_translator(options.model, options.base)
    generate = generate_with(loaded.model, loaded.tokenizer, **decoding)

    written: list[str] = []
    for lines in read_input(options):
        sources = [tidy(line) for line in lines]
        for source, translation in zip(sources, translate(sources, loaded.tokenizer, generate), strict=True):
            written.append(f"{translation.text}\n")
            if not options.output:
                print(translation.text, flush=True)
            if not translation.finished:
                say(f"line {len(written)}: the translation reached the model's length limit before it ended.")
            if missing := lost(source, translation.text):
                say(f"line {len(written)}: the translation lost {'  '.join(missing)}")
    if options.output:
        write_atomically(options.output, "".join(written).encode())


def read_input(options: Translate) -> Iterator[list[str]]:
    name = options.input or "the input"
    if options.texts:
        lines = [line for text in options.texts for line in split_lines(from_argument(text)) or [""]]
    elif options.input or not sys.stdin.isatty():
        data = read_bytes(options.input) if options.input else read_stream(sys.stdin.buffer, name)
        lines = split_lines(decode(data, name, options.encoding)[0])
    else:
        say("Type a sentence and press Enter. Ctrl-C leaves.")
        yield from ([line] for line in sys.stdin)
        return
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE:
            raise UserError(f"{name}, line {number}: more than {MAX_LINE:,} characters, which is the limit. Split it.")
    for start in range(0, len(lines), CHUNK):
        yield lines[start : start + CHUNK]
