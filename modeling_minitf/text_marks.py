"""Marks stand for spans while the model translates: 这本书有ⓝ①页 gives "This book has ① pages", and 328 is put back.

In the source a sign of its kind stands before each mark, which tells the model what sort of word it is placing.
"""

from collections.abc import Sequence

import regex

from .text_dictionary import ENDINGS, Dictionary
from .text_protected import CJK, Span

MARKS = "①②③④⑤⑥⑦⑧⑨⑩⑪⑫"
SIGNS = {"number": "ⓝ", "ordered": "ⓟ", "tag": "ⓣ", "verb": "ⓥ", "adjective": "ⓐ"}
SIGNS |= dict.fromkeys(("exact", "name", "proper", "money"), "ⓧ") | dict.fromkeys(("term", "noun"), "ⓦ")
MARKED = regex.compile(
    rf"(?:\b(?P<article>[Aa]n?) )?(?P<mark>[{MARKS}])(?P<ending>(?:{'|'.join(ENDINGS)}|st|nd|rd|th)\b)?"
)
DECADE = regex.compile(r"(\d\d)?\d0")
IN_WORD = regex.compile(rf"[\w{MARKS}--[{CJK}]]", regex.V1)


def fill(output: str, spans: Sequence[Span], dictionary: Dictionary | None, english: bool) -> str:
    """Put each span in its mark's place. A mark that stands for nothing, or comes a second time, is dropped."""
    waiting = dict(zip(MARKS, spans, strict=False))

    def filled(match: regex.Match[str]) -> str:
        article, ending = f"{match['article']} " if match["article"] else "", match["ending"] or ""
        if (span := waiting.pop(match["mark"], None)) is None:
            return article
        text = span.text
        if dictionary and not span.required:
            text = dictionary.inflect(span, ending)
            if regex.fullmatch(r'["“‘(\s]*', output[: match.start("mark")]):
                text = text[:1].upper() + text[1:]
        elif span.kind == "number" and ending == "s" and DECADE.fullmatch(text):
            text += ending
        elif span.kind == "number" and text[-1].isdigit() and ending in ("st", "nd", "rd", "th"):
            last = "0" if text[-2:-1] == "1" else text[-1]
            text += {"1": "st", "2": "nd", "3": "rd"}.get(last, "th")
        if english and article and text[:1].islower():
            article = f"{article[0]}{'n' * bool(regex.match('(?!uni|us[eu]|eu|one)[aeiou]|hour', text))} "
        if span.kind == "tag" and not text[0].isalpha() and text.isascii():
            return article + text
        before = not article and IN_WORD.match(output[match.start() - 1 : match.start()])
        after = IN_WORD.match(output, match.end()) and output[match.end()] not in MARKS
        return " " * bool(before) + article + text + " " * bool(after)

    return MARKED.sub(filled, output)


def takes_a_number_for_a_noun(output: str, spans: Sequence[Span]) -> bool:
    """Only a decade has a plural. A candidate such as "has ①s" has left out what was counted."""
    numbers = (
        mark
        for mark, span in zip(MARKS, spans, strict=False)
        if span.kind == "number" and not DECADE.fullmatch(span.text)
    )
    return any(f"{mark}s" in output for mark in numbers)
