"""`minitf translate`."""

import io
import json
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import chain

from minitf_hub.console import say, stop_requests
from minitf_hub.errors import UserError
from minitf_hub.formats.document import Document, Hidden
from minitf_hub.formats.output import create, write_new
from minitf_hub.formats.registry import refuse_structure, translator_for
from minitf_hub.formats.text_files import arriving_lines, check_lines, read_bytes, read_text, split_lines, unpacked_name
from minitf_hub.inference.loading import load_translator
from minitf_hub.inference.sampling import search_options, set_seed
from minitf_hub.inference.translator import Translator, WrongWayRound
from minitf_train.cli import from_argument, refuse_file_names
from minitf_train.cli.flags import Translate
from modeling_minitf.text_markup import strip_markup
from modeling_minitf.text_translation import Translation, direction_warning

# Enough to sort into even batches, and little enough that output starts soon, and that Ctrl-C needn't wait long.
CHUNK_TEXTS, CHUNK_CHARACTERS = 1000, 20_000
MAX_LINE = 100_000  # characters


def run(options: Translate) -> None:
    if options.texts and options.input:
        raise UserError("Give either texts or --input, and not both.")
    refuse_file_names(options.texts)
    search_options(options.beams, options.temperature, options.top_k, options.top_p)  # fail now, and not after loading
    translate_document = translator_for(options.input, options.output)
    if translate_document and options.json:
        raise UserError(
            f"--json is for plain lines. {options.input} gets the scores as notes, where its format has any."
        )
    session = Session(load_translator(options.model, **options.loading()), options, bool(translate_document))
    set_seed(options.seed)
    if translate_document:
        translate_file(session, translate_document, options)
    else:
        translate_lines(session, options)

    if advice := direction_warning(session.done, session.translator.tokenizer):
        say(advice)
    approved = sum(each.from_memory for each in session.done)
    left = sum(each.untouched for each in session.done) + session.taken_back
    made = sum(bool(each.text.strip()) for each in session.done) - approved - left
    doubtful = sum(each.to_check and not each.untouched for each in session.done)
    summary = f"{approved:,} from the memory, {made:,} by the model, {doubtful:,} to check first."
    say(f"{summary} {left:,} left untranslated." if left else summary)


class Session:
    """Translates a chunk at a time, so that Ctrl-C loses nothing that is finished."""

    def __init__(self, translator: Translator, options: Translate, in_document: bool) -> None:
        self.translator = translator
        self.search = {name: getattr(options, name) for name in ("beams", "temperature", "top_k", "top_p")}
        self.glossary = translator.read_glossary(options.glossary, options.encoding) if options.glossary else None
        self.memory = translator.read_memory(options.memory, options.encoding)
        self.in_document = in_document
        self.done: list[Translation] = []
        self.taken_back = 0
        self.interrupted = False

    def leave(self, text: str, reason: str) -> None:
        self.taken_back += 1
        say(f"{text[:40]!r}: {reason}")

    def translate(self, texts: list[str]) -> list[Translation]:
        """Ctrl-C stops this at the end of a chunk, and a second Ctrl-C at once. It returns what is finished by then."""
        first = len(self.done)
        try:
            with stop_requests(patient=False) as stop:
                for chunk in in_chunks(texts):
                    if self.interrupted:
                        break
                    self.translate_chunk(chunk)
                    self.interrupted = stop.is_set()
        except KeyboardInterrupt:
            self.interrupted = True
        return self.done[first:]

    def translate_chunk(self, texts: list[str]) -> None:
        with warnings.catch_warnings(action="ignore", category=WrongWayRound):  # it is said once, at the end
            translations = self.translator.translate(texts, **self.search, glossary=self.glossary, memory=self.memory)
        for text, translation in zip(texts, translations, strict=True):
            self.done.append(translation)
            place = repr(without_stand_ins(text)[:40]) if self.in_document else f"line {len(self.done)}"
            for warning in translation.warnings:
                say(f"{place}: {warning}")


def without_stand_ins(text: str) -> str:
    return Hidden.ANY_WORD.sub("…", strip_markup(text)[0])


def in_chunks(texts: list[str]) -> Iterator[list[str]]:
    chunk: list[str] = []
    characters = 0
    for text in texts:
        if len(chunk) == CHUNK_TEXTS or characters >= CHUNK_CHARACTERS:
            yield chunk
            chunk, characters = [], 0
        chunk.append(text)
        characters += len(text)
    if chunk:
        yield chunk


def translate_file(session: Session, translate_document: Callable[[Document], bytes], options: Translate) -> None:
    assert options.input
    session.translator.require_languages(f"Translating a {options.input.suffix} file")
    document = Document(
        name=str(unpacked_name(options.input)),
        data=read_bytes(options.input),
        languages=session.translator.languages,
        letters=session.translator.tokenizer.protector().letters,
        translate=session.translate,
        encoding=options.encoding,
        columns=options.columns or (),
        is_in_memory=lambda text: session.memory.get(text) is not None,
        leave=session.leave,
    )
    result = translate_document(document)
    if options.output:
        written = str(write_new(options.output, result))
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(newline="")  # the file has its own line ends, and Windows would add a CR to each
        print(result.decode(errors="replace"), end="", flush=True)
        written = "The output"
    if session.interrupted:
        raise KeyboardInterrupt(
            f"Interrupted. {written} has the first {len(session.done):,} translations, and the rest as it was."
        )


def translate_lines(session: Session, options: Translate) -> None:
    chunks = read_input(options)
    first = next(chunks, [])
    if not options.texts:
        refuse_structure("\n".join(first[:50]), options.input or "The input")
    with create(options.output) if options.output else nullcontext() as file:
        try:
            for lines in chain([first], chunks):
                text = "".join(as_line(each, options.json) for each in session.translate(lines))
                if file is None:
                    print(text, end="", flush=True)
                else:
                    file.write(text.encode())
                    file.flush()
                if session.interrupted:
                    raise KeyboardInterrupt
        except KeyboardInterrupt:
            kept = f" {file.name} has the first {len(session.done):,} lines." if file else ""
            raise KeyboardInterrupt(f"Interrupted.{kept}") from None


def as_line(translation: Translation, as_json: bool) -> str:
    if not as_json:
        return translation.text.replace("\n", " ") + "\n"
    record = {
        "text": translation.text,
        "score": round(translation.score, 4),
        "check": translation.to_check,
        "warnings": translation.warnings,
        "memory": translation.from_memory,
    }
    return json.dumps(record, ensure_ascii=False) + "\n"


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
    return in_chunks(lines)
