"""`minitf translate`."""

import json
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import chain

from minitf_hub.console import say
from minitf_hub.errors import UserError
from minitf_hub.files.formats import unpacked_name
from minitf_hub.files.output import create, write_new
from minitf_hub.files.text import arriving_lines, check_lines, read_bytes, read_text, split_lines
from minitf_hub.generating.sampling import beam_options
from minitf_hub.translating.document import Document, is_doubtful
from minitf_hub.translating.formats import refuse_structure, translator_for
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
    beam_options(options.beams)  # fail now, and not after loading
    translate_file = translator_for(options.input, options.output)
    if translate_file and options.json:
        raise UserError(
            f"--json is for plain lines. {options.input} gets the scores as notes, where its format has any."
        )
    translator, done = load_translator(options.model, **options.loading()), list[Translation]()
    glossary = translator.read_glossary(options.glossary) if options.glossary else None
    memory = translator.read_memory(options.memory)

    def translate(texts: list[str]) -> list[Translation]:
        with warnings.catch_warnings(action="ignore", category=WrongWayRound):  # it is said once, at the end
            translations = translator.translate(texts, beams=options.beams, glossary=glossary, memory=memory)
        for number, (text, translation) in enumerate(zip(texts, translations, strict=True), len(done) + 1):
            for warning in translation.warnings:
                say(f"{repr(text[:40]) if translate_file else f'line {number}'}: {warning}")
        done.extend(translations)
        return translations

    if translate_file and options.input:
        name, data = str(unpacked_name(options.input)), read_bytes(options.input)
        result = translate_file(
            Document(name, data, translator.languages, translate, options.encoding, options.columns or ())
        )
        write_new(options.output, result) if options.output else print(result.decode(errors="replace"), end="")
    else:
        translate_lines(read_input(options), translate, options)
    if advice := direction_warning(done, translator.tokenizer):
        say(advice)
    doubtful = sum(map(is_doubtful, done))
    approved, made = sum(each.from_memory for each in done), sum(bool(each.text.strip()) for each in done)
    say(f"{approved:,} from the memory, {made - approved:,} by the model, {doubtful:,} to check first.")


def translate_lines(
    chunks: Iterator[list[str]], translate: Callable[[list[str]], list[Translation]], options: Translate
) -> None:
    def as_line(each: Translation) -> str:
        record = {
            "text": each.text,
            "score": round(each.score, 4),
            "warnings": each.warnings,
            "memory": each.from_memory,
        }
        return (json.dumps(record, ensure_ascii=False) if options.json else " ".join(each.text.split("\n"))) + "\n"

    count, first = 0, next(chunks, [])
    refuse_structure("\n".join(first[:50]) * (not options.texts), options.input or "The input")
    with create(options.output) if options.output else nullcontext() as file:
        try:
            for lines in chain([first], chunks):
                text = "".join(map(as_line, translate(lines)))
                print(text, end="", flush=True) if file is None else file.write(text.encode())
                count += len(lines)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(
                f"Interrupted. {file.name} has the first {count:,} lines." if file else ""
            ) from None


def read_input(options: Translate) -> Iterator[list[str]]:
    if options.input:
        lines = split_lines(read_text(options.input, options.encoding))
    elif options.texts:
        lines = [line for text in options.texts for line in split_lines(from_argument(text)) or [""]]
    elif sys.stdin.isatty():
        say("Type a sentence and press Enter. Ctrl-C leaves.")
        return ([line.rstrip("\n")] for line in sys.stdin)
    else:
        return arriving_lines(sys.stdin.buffer, "the input", options.encoding, MAX_LINE)  # type: ignore[arg-type]
    check_lines(lines, options.input or "the input", MAX_LINE)
    return (lines[start : start + CHUNK] for start in range(0, len(lines), CHUNK))
