"""`minitf translate`."""

import sys
import warnings
from collections.abc import Iterator

from minitf_hub.console import say
from minitf_hub.errors import UserError
from minitf_hub.files.output import check_output, write_atomically
from minitf_hub.files.text import decode, read_bytes, read_stream, split_lines
from minitf_hub.generating.sampling import beam_options
from minitf_hub.translating.translator import WrongWayRound, load_translator
from minitf_train.cli import from_argument
from minitf_train.cli.flags import Translate
from modeling_minitf.translation import Translation, direction_warning

CHUNK = 2000  # lines; enough to sort into even batches, and few enough that output starts soon
MAX_LINE = 100_000  # characters


def run(options: Translate) -> None:
    if options.texts and options.input:
        raise UserError("Give either texts or --input, and not both.")
    check_output(options.output)
    beam_options(options.beams)  # fail now, and not after loading
    translator, done = load_translator(options.model, options.base), list[Translation]()
    glossary = translator.read_glossary(options.glossary) if options.glossary else None
    for lines in read_input(options):
        with warnings.catch_warnings(action="ignore", category=WrongWayRound):  # it is said once, for all the input
            translations = translator.translate(lines, beams=options.beams, glossary=glossary)
        for translation in translations:
            done.append(translation)
            if not options.output:
                print(translation.text, flush=True)
            for warning in translation.warnings:
                say(f"line {len(done)}: {warning}")
    if options.output:
        write_atomically(options.output, "".join(f"{each.text}\n" for each in done).encode())
    if advice := direction_warning(done, translator.tokenizer):
        say(advice)


def read_input(options: Translate) -> Iterator[list[str]]:
    name = options.input or "the input"
    if options.texts:
        lines = [line for text in options.texts for line in split_lines(from_argument(text)) or [""]]
    elif options.input or not sys.stdin.isatty():
        data = read_bytes(options.input) if options.input else read_stream(sys.stdin.buffer, name)
        lines = split_lines(decode(data, name, options.encoding)[0])
    else:
        say("Type a sentence and press Enter. Ctrl-C leaves.")
        yield from ([line.rstrip("\n")] for line in sys.stdin)
        return
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE:
            raise UserError(f"{name}, line {number}: more than {MAX_LINE:,} characters, which is the limit. Split it.")
    for start in range(0, len(lines), CHUNK):
        yield lines[start : start + CHUNK]
