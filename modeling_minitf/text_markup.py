"""Markup never reaches the model. Tags are taken out of a text, and put back around the words of its translation.

A format with a parser of its own, such as Markdown, hands its markup over in the form of such tags.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import regex

from .text_protected import STRICT

MARKUP = regex.compile(
    rf"(?:{STRICT})(*SKIP)(*FAIL)|"  # what looks like a tag inside a code span or a URL is none
    r"""(?x:
        < (?P<slash>/?) (?P<name>[A-Za-z][\w:-]{0,60}+|\d{1,3}) (?P<attributes>[\s./][^<>]{0,2000})? >
      | (?P<alone> <!--.{0,500}?--> | <\d[\d:.]{4,12}> | \{\\[^{}]{1,80}\} )     # a comment, or a subtitle's code
      | (?P<name>\*\*|~~) (?<![*~]{3}) (?![*~])                                  # Markdown that is in plain text
      | (?P<link> !?\[ ) (?=[^\[\]]{0,300}\]\([^()\s])
      | (?P<link> (?P<slash>\]) \( (?:[^()]|\([^()\s]{0,200}\)){1,2000} \) )
    )"""
)
# Without attributes and without its end, any other name is a placeholder, as in "Open <file>."
HTML_NAMES = regex.compile(r"[abipsu]|br|hr|em|li|div|img|wbr|font|span|strong|h[1-6]|\d+", regex.IGNORECASE)
MAY_HAVE_MARKUP = regex.compile(r"[<\[{*~]")  # much quicker to look for
DEEPEST = 24


@dataclass(eq=False)
class Element:
    """A pair of tags around a stretch of the plain text, or one tag at a point in it."""

    opening: str
    start: int
    closing: str = ""
    end: int = 0
    children: list["Element"] = field(default_factory=list)


def strip_markup(text: str) -> tuple[str, list[Element]]:
    """The plain text, and the outermost of the elements on it."""
    tags = list(MARKUP.finditer(text)) if MAY_HAVE_MARKUP.search(text) else []
    partners = pair_up(tags)
    ends = set(partners.values())
    plain: list[str] = []
    length = at = 0
    open_elements = [Element("", 0)]
    for number, tag in enumerate(tags):
        if number not in partners and number not in ends and not stands_alone(tag):
            continue
        plain.append(text[at : tag.start()])
        length += len(plain[-1])
        at = tag.end()
        if number in ends:
            element = open_elements.pop()
            element.closing = tag[0]
            element.end = length
        else:
            element = Element(tag[0], length, end=length)
            open_elements[-1].children.append(element)
            if number in partners:
                open_elements.append(element)
    return "".join(plain) + text[at:], open_elements[0].children


def pair_up(tags: Sequence[regex.Match[str]]) -> dict[int, int]:
    """The number of each opening tag's closing one. A pair that would cross another is left unpaired."""
    partners = {}
    waiting: list[tuple[str, int]] = []
    for number, tag in enumerate(tags):
        name = "[" if tag["link"] else (tag["name"] or "").lower()
        names = [each for each, _ in waiting]
        can_open = not (tag["slash"] or tag[0].endswith("/>"))
        can_close = bool(tag["slash"])
        if name in ("**", "~~"):
            can_open = not tag.string[tag.end() : tag.end() + 1].isspace()
            can_close = not tag.string[tag.start() - 1 : tag.start()].isspace()
        if can_close and name in names:
            depth = len(names) - 1 - names[::-1].index(name)
            partners[waiting[depth][1]] = number
            del waiting[depth:]
        elif can_open and name:
            waiting = [*waiting[-DEEPEST:], (name, number)]
    return partners


def stands_alone(tag: regex.Match[str]) -> bool:
    """Whether a tag that has no partner is markup all the same."""
    if tag["link"] or tag["name"] in ("**", "~~"):
        return False
    return bool(tag["alone"] or tag["slash"] or tag["attributes"] or HTML_NAMES.fullmatch(tag["name"]))


def all_elements(elements: Sequence[Element]) -> Iterator[Element]:
    for element in elements:
        yield element
        yield from all_elements(element.children)


def with_markup(plain: str, elements: Sequence[Element], start: int = 0, end: int | None = None) -> str:
    """The reverse of `strip_markup`. A point that has come to lie inside a pair of its siblings goes after that."""
    parts = []
    at = start
    for element in sorted(elements, key=lambda each: (each.start, each.end)):
        parts.append(plain[at : element.start])
        at = max(at, element.start)
        inner_end = max(at, element.end)
        parts += [element.opening, with_markup(plain, element.children, at, inner_end), element.closing]
        at = inner_end
    return "".join(parts) + plain[at:end]
