"""Cutting a text into pieces: those that the model translates, and the layout between them. No character is lost."""

import math
from collections.abc import Iterable
from functools import cache
from itertools import accumulate, chain, islice, pairwise
from typing import NamedTuple

import regex

from .text_marks import MARKS
from .text_protected import EMOJI, OPERATOR, Protector, Span, quantity_span
from .text_quantities import find_quantities
from .text_sentences import COMMA, INDENT, THING, middle_cut, split_line
from .tokenization_minitf import MiniTFTokenizer

DECORATION = regex.compile(rf"{EMOJI}|{OPERATOR.pattern}", regex.V1)
BRACKET = regex.compile(r"[()\[\]（）【】]")
AROUND_SPANS = regex.compile(rf"(?<![^\p{{L}}\p{{M}}])[^\p{{L}}\p{{M}}{THING}]*+{THING}[^\p{{L}}]*")


class Piece(NamedTuple):
    """A stretch of text, in which one character stands for each span."""

    text: str
    spans: tuple[Span, ...] = ()

    @classmethod
    def of(cls, parts: Iterable[str | Span]) -> "Piece":
        parts = list(parts)  # as remote code, the tokenizer has a copy of the class Span, so only `str` is tested for
        text = "".join(part if isinstance(part, str) else THING for part in parts)
        return cls(text, tuple(part for part in parts if not isinstance(part, str)))

    def cut(self, places: Iterable[int]) -> list["Piece"]:
        spans = iter(self.spans)
        texts = (self.text[start:end] for start, end in pairwise([0, *places, len(self.text)]))
        return [Piece(text, tuple(islice(spans, text.count(THING)))) for text in texts if text]

    def characters(self, stand_ins: Iterable[str]) -> list[str]:
        """Each of its characters, with the next of the `stand_ins` for each span."""
        waiting = iter(stand_ins)
        return [next(waiting) if character == THING else character for character in self.text]

    def source_characters(self) -> list[str]:
        return self.characters(span.source for span in self.spans)

    @property
    def source(self) -> str:
        return "".join(self.source_characters())


Sentence = list[Piece]


class Cutter:
    def __init__(self, tokenizer: MiniTFTokenizer, protector: Protector) -> None:
        self.tokenizer = tokenizer
        self.protector = protector
        self.encode = cache(self.source_ids)

    def is_for_model(self, piece: Piece) -> bool:
        return bool(self.protector.letters.search(piece.text))

    def as_the_model_reads(self, piece: Piece) -> list[str]:
        if not self.tokenizer.marks:
            return piece.source_characters()
        return piece.characters(
            self.tokenizer.sign_of(span.kind) + mark for span, mark in zip(piece.spans, MARKS, strict=False)
        )

    def source_ids(self, text: str) -> list[int]:
        return self.tokenizer.encode(" ".join(text.split()), verbose=False)

    def ids_of(self, piece: Piece) -> list[int]:
        return self.encode("".join(self.as_the_model_reads(piece)))

    def sentences(self, line: str) -> list[Sentence]:
        """A line with nothing to translate is one span, and so stays exactly as it is."""
        indent = INDENT.match(line)[0]
        whole = Piece.of(self.protector.split(line[len(indent) :]))
        is_changed = any(span.kind == "term" or (span.facts and span.text != span.source) for span in whole.spans)
        if not (self.is_for_model(whole) or is_changed):
            return [[as_it_is(line)]]
        parts = list(split_line(whole.text))
        whole = whole._replace(text="".join(parts))  # a straight quotation mark may have been turned into a curly one
        ends = accumulate(map(len, parts))
        trimmed = chain.from_iterable(map(without_decorations, whole.cut(ends)))
        return [[as_it_is(indent)], *(self.fit(self.look_up(piece)) for piece in trimmed)]

    def look_up(self, piece: Piece) -> Piece:
        if not (dictionary := self.tokenizer.dictionary):
            return piece
        stretches = map(dictionary.split, self.tokenizer.fold(piece.text).split(THING))
        found = Piece.of(
            part for words, span in zip(stretches, [*piece.spans, ""], strict=True) for part in (*words, span)
        )
        return unfolded(found, piece.source)

    def fit(self, piece: Piece) -> Sentence:
        """Cut what is longer than the model can take or, at a comma, than it is used to."""
        if not self.is_for_model(piece):
            return [piece]
        length = len(self.ids_of(piece)) if len(piece.spans) <= len(MARKS) else math.inf
        commas = [match.span() for match in COMMA.finditer(piece.text)]
        if commas and length > (self.tokenizer.usual_length or math.inf):
            return self.fit_all(piece.cut(min(commas, key=lambda comma: abs(comma[0] - len(piece.text) / 2))))
        if length > self.tokenizer.model_max_length and len(piece.text) > 1:
            return self.fit_all(piece.cut([middle_cut(piece.text)]))
        return [piece]

    def fit_all(self, pieces: Iterable[Piece]) -> Sentence:
        return [part for piece in pieces for part in self.fit(piece)]

    def small_numbers(self, piece: Piece) -> dict[int, Span]:
        """Those that the model gets as words, such as the 三 of 三本书, by their places."""
        found = find_quantities(piece.text, self.protector.languages)
        return {start: quantity_span(piece.text[start:end], each) for start, end, each in found if each.small}

    # The ways to try again, when the model has lost something.

    def with_small_numbers_marked(self, piece: Piece) -> Sentence:
        small = self.small_numbers(piece)
        parts: list[str | Span] = []
        spans = iter(piece.spans)
        at = 0
        while at < len(piece.text):
            parts.append(small.get(at) or (next(spans) if piece.text[at] == THING else piece.text[at]))
            at += len(small[at].source) if at in small else 1
        return self.fit(Piece.of(parts))

    def between_brackets(self, piece: Piece) -> Sentence:
        return self.fit_all(piece.cut(edge for match in BRACKET.finditer(piece.text) for edge in match.span()))

    def between_spans(self, piece: Piece) -> Sentence:
        """This can't fail: the spans stay where they are, and the words between them are translated."""
        spans = [span if span.required else span.source for span in piece.spans]
        piece = Piece.of(chain.from_iterable(zip(piece.text.split(THING), [*spans, ""], strict=True)))
        edges = (edge for match in AROUND_SPANS.finditer(piece.text) for edge in match.span())
        return self.fit_all(map(self.look_up, piece.cut(edges)))


def as_it_is(text: str) -> Piece:
    return Piece.of([Span("exact", text, text)] if text else [])


def unfolded(piece: Piece, source: str) -> Piece:
    """With the characters that the user typed, which folding has replaced one for one."""
    parts: list[str | Span] = []
    spans = iter(piece.spans)
    at = 0
    for character, folded in zip(piece.text, piece.source_characters(), strict=True):
        typed = source[at : at + len(folded)]
        parts.append(next(spans)._replace(source=typed) if character == THING else typed)
        at += len(folded)
    return Piece.of(parts)


def without_decorations(piece: Piece) -> list[Piece]:
    """An emoji or a symbol at either end is no word of the sentence. Nor is a closing (&C)."""
    if not piece.spans:
        return [piece]
    cuts = []
    if DECORATION.fullmatch(piece.spans[0].text) and (first := regex.match(rf"({THING}) *(?=.)", piece.text)):
        cuts += [first.end(1), first.end()]
    is_trailing = DECORATION.fullmatch(piece.spans[-1].text) or piece.spans[-1].text.startswith(("(", "["))
    if is_trailing and piece.text.endswith(THING):
        cuts += [len(piece.text[:-1].rstrip()), len(piece.text) - 1]
    return piece.cut(sorted(cuts))
