"""`minitf translate`."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import nullcontext

from minitf_hub.console import say
from minitf_hub.errors import UserError
from minitf_hub.files.output import check_output, create
from minitf_hub.files.text import decode, read_bytes, read_stream, split_lines
from minitf_hub.generating.sampling import beam_options
from minitf_hub.translating.translator import WrongWayRound, load_translator
from minitf_train.cli import from_argument, refuse_file_names
from minitf_train.cli.flags import Translate
from modeling_minitf.translation import Translation, direction_warning

CHUNK = 1000  # lines; enough to sort into even batches, and few enough that output starts soon
MAX_LINE = 100_000  # characters


def run(options: Translate) -> None:
    if options.texts and options.input:
        raise UserError("Give either texts or --input, and not both.")
    refuse_file_names(options.texts)
    check_output(options.output)
    beam_options(options.beams)  # fail now, and not after loading
    translator, done = load_translator(options.model, **options.loading()), list[Translation]()
    glossary = translator.read_glossary(options.glossary) if options.glossary else None
    chunks = read_input(options)
    with create(options.output) if options.output else nullcontext() as file:
        try:
            for lines in chunks:
                with warnings.catch_warnings(action="ignore", category=WrongWayRound):  # it is said once, at the end
                    translations = translator.translate(lines, beams=options.beams, glossary=glossary)
                text = "".join(f"{each.text}\n" for each in translations)
                print(text, end="", flush=True) if file is None else file.write(text.encode())
                for number, translation in enumerate(translations, len(done) + 1):
                    for warning in translation.warnings:
                        say(f"line {number}: {warning}")
                done += translations
        except KeyboardInterrupt:
            raise KeyboardInterrupt(
                f"Interrupted. {file.name} has the first {len(done):,} lines." if file else ""
            ) from None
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
        return ([line.rstrip("\n")] for line in sys.stdin)
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE:
            raise UserError(f"{name}, line {number}: more than {MAX_LINE:,} characters, which is the limit. Split it.")
    return (lines[start : start + CHUNK] for start in range(0, len(lines), CHUNK))
