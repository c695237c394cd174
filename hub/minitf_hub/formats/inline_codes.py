"""The formatting codes inside a sentence of TMX or XLIFF, as short tags such as <1>, </1> and <2/>."""

import re
from collections import Counter
from copy import deepcopy

from minitf_hub.formats.toolkit import Element, local_name

# Inline elements, by what they become: a tag around their text, an opening or a closing tag, or one by itself.
PAIRED, OPENING, CLOSING, ALONE = ("g", "pc"), ("bpt", "bx", "sc"), ("ept", "ex", "ec"), ("ph", "x", "it", "ut")


MARKUP = re.compile(r"(</?\d+/?>)")


LINE_BREAKS = ("lb", "x-lb", "x-br", "xlf:lb")


class InlineCodes:
    """Writes elements as text. One of these serves both sides of a pair, so that their tags have the same numbers."""

    def __init__(self) -> None:
        self.numbers: dict[object, int] = {}
        self.seen = Counter[str]()

    def text_of(self, side: Element) -> str:
        self.seen.clear()
        return self.content_of(side)

    def content_of(self, element: Element) -> str:
        text = element.text or ""
        for child in element:
            text += self.written(child) + (child.tail or "")
        return text

    def number_for(self, name: object) -> int:
        return self.numbers.setdefault(name, len(self.numbers) + 1)

    def written(self, code: Element) -> str:
        """For reading: a line break is a space, a placeholder is itself, and an annotation leaves only its text."""
        kind = local_name(code)
        if kind not in (*PAIRED, *OPENING, *CLOSING, *ALONE):
            return self.content_of(code) if kind else ""

        content = f"{kind} {''.join(code.itertext())}"
        self.seen[content] += 1
        name = first_attribute(code, "startRef", "rid", "i", "x", "id") or f"{content} {self.seen[content]}"
        number = self.number_for((kind in ALONE, name))
        if first_attribute(code, "ctype", "type") in LINE_BREAKS or code.get("subType") in LINE_BREAKS:
            return " "
        if kind in PAIRED:
            return f"<{number}>{self.content_of(code)}</{number}>"
        shown = first_attribute(code, "equiv-text", "equiv")
        if kind in ALONE and (shown.startswith(("{", "%", "$")) or shown.isspace()):
            return shown
        return single_tag(kind, number)


class RestorableCodes(InlineCodes):
    """For translating: every element gets a tag, so that `fill` can put each of them back."""

    def __init__(self) -> None:
        super().__init__()
        self.elements: dict[str, Element | None] = {}  # by their tags; None for the end of one that holds text

    def written(self, code: Element) -> str:
        kind = local_name(code)
        partner = first_attribute(code, "startRef", "rid", "id") if kind in (*OPENING, *CLOSING) else ""
        number = self.number_for(partner or len(self.numbers))
        if not holds_text(code):
            self.elements[single_tag(kind, number)] = code
            return single_tag(kind, number)
        self.elements[f"<{number}>"] = code
        content = self.content_of(code)
        self.elements[f"</{number}>"] = None
        return f"<{number}>{content}</{number}>"

    def fill(self, target: Element, text: str) -> None:
        empty(target)
        open_elements = [target]
        for part in MARKUP.split(text):
            parent = open_elements[-1]
            if part not in self.elements:
                append_text(parent, part)
            elif self.elements[part] is None:
                open_elements = open_elements[:-1] or open_elements
            else:
                copy: Element = deepcopy(self.elements[part])
                copy.tail = None
                parent.append(copy)
                if holds_text(copy):
                    empty(copy)
                    open_elements.append(copy)


def holds_text(code: Element) -> bool:
    """Text that is marked as protected is one piece, like a placeholder."""
    is_protected = code.get("translate") == "no" or code.get("mtype") == "protected"
    return local_name(code) in (*PAIRED, "mrk") and not is_protected


def single_tag(kind: str, number: int) -> str:
    if kind in OPENING:
        return f"<{number}>"
    if kind in CLOSING:
        return f"</{number}>"
    return f"<{number}/>"


def first_attribute(element: Element, *names: str) -> str:
    return next(filter(None, map(element.get, names)), "")


def empty(element: Element) -> None:
    element[:] = []
    element.text = None


def append_text(parent: Element, text: str) -> None:
    if len(parent):
        parent[-1].tail = (parent[-1].tail or "") + text
    else:
        parent.text = (parent.text or "") + text
