"""Marks stand for spans while the model translates: 这本书有ⓝ①页 gives "This book has ① pages", and 328 is put back.

In the source a sign of its kind stands before each mark, which tells the model what sort of word it is placing.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import regex

from .text_dictionary import ENDINGS, Dictionary
from .text_protected import CJK, Span
from .text_sentences import THING

MARKS = "①②③④⑤⑥⑦⑧⑨⑩⑪⑫"
SIGNS = {"number": "ⓝ", "amount": "ⓠ", "day": "ⓓ", "period": "ⓜ", "time": "ⓗ", "ordered": "ⓟ", "verb": "ⓥ"}
SIGNS |= dict.fromkeys(("exact", "name", "proper"), "ⓧ")
SIGNS |= dict.fromkeys(("term", "noun"), "ⓦ")
SIGNS |= dict.fromkeys(("adjective", "discount"), "ⓐ")
MARKED = regex.compile(
    rf"(?:\b(?P<article>[Aa]n?) )?(?P<mark>[{MARKS}])(?P<ending>(?:{'|'.join(ENDINGS)}|st|nd|rd|th)\b)?"
)
DECADE = regex.compile(r"(\d\d)?\d0")
IN_WORD = regex.compile(rf"[\w{MARKS}--[{CJK}]]", regex.V1)
COUNTED_WITHIN = 7  # characters after a number, in which its noun is looked for


class MarkRule:
    """A translation can't end while one of its source's marks is missing, and can't hold any other.

    Unnumbered placeholders also have to wait their turn. Each engine enforces this in its own way.
    """

    def __init__(self, tokenizer: Any, source: Sequence[int]) -> None:
        marks = tokenizer.mark_ids  # from each one's id in the source to its id in the target
        ordered_sign = tokenizer.source.convert_tokens_to_ids(SIGNS["ordered"])
        self.wanted = [marks[token] for token in source if token in marks]
        self.ordered = [marks[token] for sign, token in pairwise(source) if token in marks and sign == ordered_sign]

    def allowed_marks(self, written: Sequence[int]) -> list[int]:
        """Those that may come next. The translation may end when there are none."""
        too_early = [mark for mark in self.ordered if mark not in written][1:]
        return [mark for mark in self.wanted if mark not in written and mark not in too_early]


def fill(output: str, spans: Sequence[Span], dictionary: Dictionary | None, english: bool) -> str:
    """Put each span in its mark's place. A mark that stands for nothing, or comes a second time, is dropped."""
    waiting = dict(zip(MARKS, spans, strict=False))

    def filled(match: regex.Match[str]) -> str:
        article = f"{match['article']} " if match["article"] else ""
        if (span := waiting.pop(match["mark"], None)) is None:
            return article
        ending = match["ending"] or ""
        if english and article and span.kind == "noun" and ending == "s":  # "a ①s"
            ending = ""
        text = with_ending(span, ending, dictionary)
        begins_sentence = regex.fullmatch(r'["“‘(\s]*', output[: match.start("mark")])
        if begins_sentence and (span.facts or not span.required):
            text = text[:1].upper() + text[1:]
        if english and article and text[:1].islower():
            needs_an = regex.match("(?!uni|us[eu]|eu|one)[aeiou]|hour", text)
            article = f"{article[0]}n " if needs_an else f"{article[0]} "
        if not article and IN_WORD.match(output[match.start() - 1 : match.start()]):
            text = f" {text}"
        if IN_WORD.match(output, match.end()) and output[match.end()] not in MARKS:
            text = f"{text} "
        return article + text

    return MARKED.sub(filled, output)


def with_ending(span: Span, ending: str, dictionary: Dictionary | None) -> str:
    text = span.text
    if dictionary and not span.required:
        return dictionary.inflect(span, ending)
    if span.kind == "number" and ending == "s" and DECADE.fullmatch(text):
        return f"{text}s"
    if span.kind == "number" and text[-1].isdigit() and ending in ("st", "nd", "rd", "th"):
        last = "0" if text[-2:-1] == "1" else text[-1]
        return text + {"1": "st", "2": "nd", "3": "rd"}.get(last, "th")
    return text


def agree_in_number(output: str, source: str, spans: Sequence[Span], dictionary: Dictionary) -> str:
    """The model can't see what a mark's value is, so it may write "① apple". `source` has THING for each span."""
    stretches = source.split(THING)
    for at, (mark, span) in enumerate(zip(MARKS, spans, strict=False)):
        before, after = stretches[at], stretches[at + 1][:COUNTED_WITHIN]
        if span.kind != "number" or before.endswith("第") or not regex.search(r"[\da-z]$", span.text):
            continue
        is_one = span.text in ("1", "one")
        forms: dict[str, str] = {}
        for word in dictionary.segment(after):
            for noun in dictionary.meanings(word):
                singular, plural = (dictionary.inflect(noun, ending) for ending in ("", "s"))
                forms |= (
                    dict.fromkeys((singular, plural), singular if is_one else plural) if noun.kind == "noun" else {}
                )
        if after == stretches[at + 1] and at + 1 < len(spans) and spans[at + 1].kind == "noun":
            rare = MARKS[at + 1]
            forms |= dict.fromkeys((rare, f"{rare}s"), rare if is_one else f"{rare}s")
        if forms:
            counted = rf"(?<=(?<!\b(?:an?|the) ){mark} (?:(?!of )[a-z]+ )?)\L<nouns>(?![\w'-]| \L<nouns>\b)"
            found = regex.search(counted, output, nouns=list(forms))
            output = output[: found.start()] + forms[found[0]] + output[found.end() :] if found else output
    return output


def takes_a_number_for_a_noun(output: str, spans: Sequence[Span]) -> bool:
    """Only a decade has a plural. A candidate such as "has ①s" has left out what was counted."""
    numbers = (
        mark
        for mark, span in zip(MARKS, spans, strict=False)
        if span.kind == "number" and not DECADE.fullmatch(span.text)
    )
    return any(f"{mark}s" in output for mark in numbers)
