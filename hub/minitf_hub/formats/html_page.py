"""HTML. A parser finds the text, and only that text is replaced."""

import html
import re
from collections.abc import Sequence
from functools import partial
from html.parser import HTMLParser
from itertools import pairwise

from minitf_hub.formats.document import Hidden

INLINE = {"a", "abbr", "b", "bdi", "bdo", "cite", "del", "dfn", "em", "font", "i", "img", "ins", "mark", "q", "s"}
INLINE |= {"small", "span", "strong", "sub", "sup", "time", "u", "wbr", "code", "kbd", "samp", "var"}
VERBATIM = {"script", "style", "pre", "textarea", "code", "kbd", "samp", "var", "svg", "math"}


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
        self.texts = self.parts[::2]

    def parse_marked_section(self, start: int, report: bool = True) -> int:
        """As in a browser, `<![...]>` is a comment. The inherited method fails on one that SGML doesn't know."""
        return self.parse_bogus_comment(start, report)

    def note(self, kind: str, value: str = "") -> None:
        line, column = self.getpos()
        self.events.append((self.starts[line - 1] + column, kind, value))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        fixed = tag in VERBATIM or (("translate", "no") in attrs and tag not in ("img", "br", "input", "hr"))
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

    def cut(self) -> list[str]:
        """Text to translate, markup that stays, text, and so on."""
        parts, events = [""], iter(pairwise([*self.events, (len(self.source), "", "")]))
        for (start, kind, value), (end, _, _) in events:
            depth = int(kind == "verbatim")
            while depth and (inner := next(events, None)):
                (_, inner_kind, tag), (end, _, _) = inner
                if tag == value:
                    depth += {"open": 1, "verbatim": 1, "close": -1}.get(inner_kind, 0)
            if kind == "text":
                parts[-1] += re.sub(r"(?<!\s)[^\S\n]*+\n\s*", " ", value) if value.strip() else value
            elif value in INLINE:
                parts[-1] += self.hidden.hide(self.source[start:end], closing=kind == "close")
            else:
                parts += [self.source[start:end], ""]
        return parts

    def fill(self, translations: Sequence[str]) -> str:
        """The page, with a translation in place of each of its `texts`."""
        parts = list(self.parts)
        parts[::2] = [self.hidden.restore(text, partial(html.escape, quote=False)) for text in translations]
        return "".join(parts)
