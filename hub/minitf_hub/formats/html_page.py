"""HTML. A parser finds the text, and only that text is replaced."""

import html
import re
from collections.abc import Sequence
from functools import partial
from html.parser import HTMLParser
from itertools import pairwise
from typing import NamedTuple

from minitf_hub.formats.document import Document, Hidden, unwrap

INLINE = {"a", "abbr", "b", "bdi", "bdo", "cite", "del", "dfn", "em", "font", "i", "img", "ins", "mark", "q", "s"}
INLINE |= {
    "small",
    "span",
    "strong",
    "sub",
    "sup",
    "time",
    "u",
    "wbr",
    "code",
    "kbd",
    "samp",
    "var",
    "data",
    "nobr",
    "tt",
}
LANGUAGE = re.compile(r"""<html\b[^<>]{0,500}?\slang=["']?([\w-]+)""", re.IGNORECASE)
VOID = {"img", "br", "input", "hr", "meta", "link", "wbr", "source"}
VERBATIM = {"script", "style", "pre", "textarea", "code", "kbd", "samp", "var", "svg", "math"}


class Part(NamedTuple):
    source: str
    text: str = ""  # for translating


class Page(HTMLParser):
    """HTML as runs of text, with the inline markup hidden in them, between pieces that stay as they are."""

    def __init__(self, source: str) -> None:
        super().__init__()
        self.source, self.hidden = source, Hidden()
        self.starts = [0, *(match.end() for match in re.finditer("\n", source))]
        self.events: list[tuple[int, str, str]] = []  # where each thing starts, what it is, and its tag or text
        self.feed(source)
        self.close()
        self.parts = self.cut()
        self.texts = [part.text for part in self.parts[::2]]

    def parse_marked_section(self, start: int, report: bool = True) -> int:
        """As in a browser, `<![...]>` is a comment. The inherited method fails on one that SGML doesn't know."""
        return self.parse_bogus_comment(start, report)

    def note(self, kind: str, value: str = "") -> None:
        line, column = self.getpos()
        self.events.append((self.starts[line - 1] + column, kind, value))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: (value or "").lower() for name, value in attrs}
        is_locked = given.get("translate") == "no" or "notranslate" in given.get("class", "").split()
        fixed = tag in VERBATIM or (is_locked and tag not in VOID)
        self.note("verbatim" if fixed else "open", tag)

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.note("open", tag)

    def handle_endtag(self, tag: str) -> None:
        self.note("close", tag)

    def handle_data(self, data: str) -> None:
        self.note("text", data)

    def handle_comment(self, data: str) -> None:
        self.note("other")

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]

    def cut(self) -> list[Part]:
        """Text to translate, markup that stays, text, and so on."""
        parts: list[Part] = []
        run_start = 0
        run: list[str] = []
        events = iter(pairwise([*self.events, (len(self.source), "", "")]))
        for (start, kind, value), (end, _, _) in events:
            depth = int(kind == "verbatim")
            while depth and (inner := next(events, None)):
                (_, inner_kind, tag), (end, _, _) = inner
                if tag == value:
                    depth += {"open": 1, "verbatim": 1, "close": -1}.get(inner_kind, 0)
            markup = self.source[start:end]
            if kind == "text":
                run.append(on_one_line(value))
            elif kind == "verbatim" and value in (*INLINE, "math"):
                run.append(self.hidden.word(markup))
            elif value in INLINE:
                run.append(self.hidden.tag(markup, value, closing=kind == "close"))
            else:
                parts += [Part(self.source[run_start:start], "".join(run)), Part(markup)]
                run_start = end
                run = []
        return [*parts, Part(self.source[run_start:], "".join(run))]

    def fill(self, translations: Sequence[str]) -> str:
        """The page, with a translation in place of each of its `texts`, or of its first few."""
        sources = [part.source for part in self.parts]
        for at, (text, translation) in enumerate(zip(self.texts, translations, strict=False)):
            if translation != text:
                source = sources[2 * at]
                before, after = source[: len(source) - len(source.lstrip())], source[len(source.rstrip()) :]
                sources[2 * at] = (
                    before + self.hidden.restore(translation.strip(" "), partial(html.escape, quote=False)) + after
                )
        return "".join(sources)


def on_one_line(text: str) -> str:
    """As a browser shows it."""
    words = " ".join(re.split(r"[ \t\r]+", unwrap(text.strip().split("\n"))))
    return f"{' ' if text[:1].isspace() else ''}{words}{' ' if words and text[-1].isspace() else ''}"


def translate_html(document: Document) -> bytes:
    page = Page(document.text)
    declared = LANGUAGE.search(document.text)
    document.check_languages(declared[1] if declared else None, None, filter(str.strip, page.texts))
    translations = document.translate(page.texts)
    result = page.fill([each.text for each in translations])
    if declared and result != document.text and len(translations) == len(page.texts):
        result = result.replace(declared[0], declared[0].removesuffix(declared[1]) + document.languages[1], 1)
    return document.encode(result)
