"""What each file format's translator is given, and the little that they share."""

import codecs
import re
import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Protocol

import regex

from minitf_hub.console import say
from minitf_hub.errors import UserError
from minitf_hub.formats.table import MACHINE_NOTE
from minitf_hub.formats.text_files import decode
from minitf_hub.languages import language_declared, primary, recognise, suits

UNFILLED = ("LANGUAGE", "LL", "LL_CC")  # what a template has in place of a language
UNSPACED_BREAK = regex.compile(
    r"(?<=(?P<letter>[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}ー])|[，。、])\n(?=(?&letter))|(?<=[，。、；：！？])\n"
)


class Translated(Protocol):
    """What a format needs to know of a translation."""

    @property
    def text(self) -> str: ...
    @property
    def score(self) -> float: ...
    @property
    def from_memory(self) -> bool: ...
    @property
    def to_check(self) -> bool: ...
    @property
    def untouched(self) -> bool: ...


class Suggestion(NamedTuple):
    """A translation that has to be checked."""

    text: str
    score: float = 0.0
    from_memory: bool = False
    to_check: bool = True
    untouched: bool = False


@dataclass(frozen=True)
class Document:
    name: str
    data: bytes
    languages: tuple[str, str]  # the model's
    letters: regex.Pattern[str]  # of the source language's script
    translate: Callable[[list[str]], Sequence[Translated]]  # after Ctrl-C, it gives only the first few
    encoding: str | None = None
    columns: Sequence[str] = ()
    is_in_memory: Callable[[str], bool] = lambda text: False
    leave: Callable[[str, str], None] = lambda text, reason: None  # takes back a translation that the format can't use

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix.lower()

    @cached_property
    def text(self) -> str:
        """With "\\n" for its line ends."""
        return decode(self.data, self.name, self.encoding).replace("\r\n", "\n")

    def encode(self, text: str) -> bytes:
        """With the original's line ends, in UTF-8, which holds any translation. Excel needs a BOM to see that."""
        if text == self.text:
            return self.data
        is_plain = not self.data.startswith(codecs.BOM_UTF8) and self.text.encode() == self.data.replace(b"\r\n", b"\n")
        return text.replace("\n", "\r\n" if b"\r" in self.data else "\n").encode("utf-8" if is_plain else "utf-8-sig")

    def check_languages(self, source: str | None, target: str | None, texts: Iterable[str] = ()) -> None:
        """Tools declare English unless they are told otherwise, so the `texts` have the last word on the source."""
        own = self.languages[0]
        if source and not suits(language_declared(source), own, True) and recognise(texts) == primary(own):
            say(f"{self.name} declares {source} as its source language, but its text is in {own}. Change that there.")
            source = None
        declared = [language_declared(code or "") for code in (source, target)]
        for code, language in zip((source, target), declared, strict=True):
            if code and not language and code not in UNFILLED:
                raise UserError(f"{self.name} declares the language {code!r}, which isn't a code such as en or pt_BR.")
        if not all(
            suits(code, own, is_source=at == 0)
            for at, (code, own) in enumerate(zip(declared, self.languages, strict=True))
        ):
            raise UserError(
                f"{self.name} is to be translated from {source or 'any language'} to {target or 'any language'}, and "
                f"the model translates {' to '.join(self.languages)}. Use a model for the file's languages."
            )


def note_on(translation: Translated) -> str:
    if translation.from_memory:
        return "MiniTF: exact match from the memory"
    note = f"{MACHINE_NOTE}, score {translation.score:.2f}"
    return f"{note}, check first" if translation.to_check else note


class Hidden:
    """A format's markup, as the plain tags and placeholders that `translate` knows. No text can guess their names."""

    ANY_WORD = re.compile(r"\{x[0-9a-f]{8}-\d+\}")  # as `word` writes it

    def __init__(self) -> None:
        self.prefix = f"x{secrets.token_hex(4)}"
        self.markup: list[str] = []

    def number(self, markup: str) -> int:
        self.markup.append(markup)
        return len(self.markup) - 1

    def tag(self, markup: str, name: str = "point", closing: bool = False) -> str:
        """It pairs up with another of its name. Without one, it stands at a point between two words."""
        return f"<{'/' if closing else ''}{self.prefix}-{name} {self.number(markup)}>"

    def word(self, markup: str) -> str:
        """For what has a part in the sentence, such as a formula."""
        return f"{{{self.prefix}-{self.number(markup)}}}"

    def restore(self, text: str, escape: Callable[[str], str] = str, markup: Sequence[str] = ()) -> str:
        """`markup` is another spelling of all that was hidden."""
        parts = re.split(rf"(?:</?|\{{){self.prefix}-(?:[a-z][\w-]* )?(\d+)[>}}]", text)
        return "".join((markup or self.markup)[int(part)] if at % 2 else escape(part) for at, part in enumerate(parts))


Place = tuple[int, int]


def unwrap(lines: Iterable[str]) -> str:
    """Lines that were broken only to fit. A script without spaces gets none."""
    text = "\n".join(map(str.strip, lines))
    return UNSPACED_BREAK.sub("", text).replace("\n", " ")


def splice(text: str, places: Iterable[Place], replacements: Iterable[str | None]) -> str:
    """A place stays as it is if its replacement is None, or if the replacements run out before it."""
    parts, at = [], 0
    for (start, end), replacement in zip(places, replacements, strict=False):
        parts += [text[at:start], text[start:end] if replacement is None else replacement]
        at = end
    return "".join([*parts, text[at:]])
