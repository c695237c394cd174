"""What each file format's translator is given, and the little that they share."""

import codecs
import re
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import regex

from minitf_hub.errors import UserError
from minitf_hub.files.languages import language_declared, primary, same_language
from minitf_hub.files.table import MACHINE_NOTE
from minitf_hub.files.text import decode
from modeling_minitf.translation import Translation

DOUBTFUL = 0.3  # a score below this is among the first to check
UNFILLED = ("LANGUAGE", "LL", "LL_CC")  # what a template has in place of a language


@dataclass(frozen=True)
class Document:
    name: str
    data: bytes
    languages: tuple[str, str]  # the model's
    letters: regex.Pattern[str]  # of the source language's script
    translate: Callable[[list[str]], list[Translation]]  # after Ctrl-C, it gives only the first few
    encoding: str | None = None
    columns: Sequence[str] = ()

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix.lower()

    @cached_property
    def text(self) -> str:
        """With "\\n" for its line ends."""
        return decode(self.data, self.name, self.encoding)[0].replace("\r\n", "\n")

    def encode(self, text: str) -> bytes:
        """With the original's line ends, in UTF-8, which holds any translation. Excel needs a BOM to see that."""
        if text == self.text:
            return self.data
        is_plain = not self.data.startswith(codecs.BOM_UTF8) and self.text.encode() == self.data.replace(b"\r\n", b"\n")
        return text.replace("\n", "\r\n" if b"\r" in self.data else "\n").encode("utf-8" if is_plain else "utf-8-sig")

    def check_languages(self, source: str | None, target: str | None) -> None:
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


def suits(code: str | None, own: str, is_source: bool) -> bool:
    """Chinese is read in either script, and written in one."""
    if not code or not own:
        return True
    return same_language(code, own) or (is_source and primary(code) == primary(own))


def is_doubtful(translation: Translation) -> bool:
    return translation.score < DOUBTFUL or bool(translation.warnings)


def note_on(translation: Translation) -> str:
    if translation.from_memory:
        return "MiniTF: exact match from the memory"
    return f"{MACHINE_NOTE}, score {translation.score:.2f}{', check first' * is_doubtful(translation)}"


class Hidden:
    """Markup as plain tags, which every translation keeps, in order. Their names can't be guessed by a text."""

    def __init__(self) -> None:
        self.prefix, self.markup = f"x{secrets.token_hex(4)}n", list[str]()

    def hide(self, markup: str, closing: bool = False) -> str:
        self.markup.append(markup)
        return f"<{'/' * closing}{self.prefix}{len(self.markup) - 1}>"

    def restore(self, text: str, escape: Callable[[str], str] = str) -> str:
        parts = re.split(rf"</?{self.prefix}(\d+)>", text)
        return "".join(self.markup[int(part)] if at % 2 else escape(part) for at, part in enumerate(parts))
