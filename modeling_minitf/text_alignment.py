"""Word alignment: which words of a translation stand for a stretch of its source.

The model is asked. It scores its own translation twice: given only that stretch, and given all but that stretch. A word
that is likelier the first time came from the stretch. This needs only scores, so it works for any model on any engine,
and also where a tag cuts a token in two.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import regex

from .text_markup import Element, all_elements
from .text_pieces import Cutter, Piece
from .text_protected import CJK, places_of
from .text_sentences import THING

Score = Callable[[list[list[int]], list[list[int]]], list[list[float]]]  # each target token's log-probability
Place = tuple[int, int]

WORDS = regex.compile(rf"[{CJK}]|[\w--[{CJK}]]+(?:['’][a-z]+)?|\S", regex.V1)
CERTAIN = 1000.0
SLIGHT = 0.01
MARGIN = 1.0  # in log-probability. An article gains less than this from its noun.
FOLLOWS_ANYWAY = -1.0  # the log-probability of a word that the words before it predict
SCORED_AT_ONCE = 32


@dataclass(frozen=True, eq=False)
class Passage:
    """A piece, and what it has become."""

    piece: Piece
    start: int  # in the plain text
    text: str
    at: int  # in the translation
    ids: list[int] | None  # what the model wrote, if the piece went to it

    @cached_property
    def source(self) -> str:
        return self.piece.source

    @cached_property
    def words(self) -> list[Place]:
        return [match.span() for match in WORDS.finditer(self.text)]

    @cached_property
    def character_starts(self) -> list[int]:
        """Of each character of the piece, in its source."""
        return [0, *accumulate(map(len, self.piece.source_characters()))]


class Question(NamedTuple):
    """Which of a passage's words come from this stretch of its source?"""

    passage: Passage
    start: int
    end: int

    def is_inside(self) -> list[bool]:
        starts = self.passage.character_starts
        return [left < self.end and right > self.start for left, right in pairwise(starts)]

    def has_words(self, inside: bool) -> bool:
        characters = zip(self.passage.piece.text, self.is_inside(), strict=True)
        return any((each.isalnum() or each == THING) and where == inside for each, where in characters)


def questions_about(element: Element, passages: Sequence[Passage]) -> Iterator[Question]:
    """A point in a passage goes after the words that come from all that stands before it."""
    first = max(0, bisect_right(passages, element.start, key=lambda each: each.start) - 1)
    if element.start == element.end:
        yield Question(passages[first], 0, element.start - passages[first].start)
        return
    for number in range(first, len(passages)):
        passage = passages[number]
        if passage.start >= element.end:
            return
        yield Question(
            passage, max(0, element.start - passage.start), min(len(passage.source), element.end - passage.start)
        )


def moved(places: Sequence[Place], before: str, after: str) -> list[Place]:
    """Where stretches of a text are after it was edited. What is in a replaced part takes up all of the new part."""
    if before == after:
        return list(places)
    edits = SequenceMatcher(None, before, after, autojunk=len(after) > 1000).get_opcodes()
    results = []
    for start, end in places:
        touched = [
            (max(start, old) - old + new, min(end, old_end) - old + new) if kind == "equal" else (new, new_end)
            for kind, old, old_end, new, new_end in edits
            if old < end and old_end > start
        ]
        results.append((touched[0][0], touched[-1][1]) if touched else (0, 0))
    return results


def overlap(first: Place, second: Place) -> bool:
    return first[0] < second[1] and second[0] < first[1]


class Aligner:
    """Gives each word a weight: above 0 if it comes from the stretch that is asked about, and else below."""

    def __init__(self, cutter: Cutter, score: Score) -> None:
        self.cutter = cutter
        self.score = score
        self.scores: dict[
            Question, list[tuple[float, float]]
        ] = {}  # of each token: given the stretch, and given the rest

    def ask_the_model(self, questions: Sequence[Question]) -> None:
        """All at once, since that is many times faster."""
        hard = [each for each in questions if each.passage.ids and each.has_words(True) and each.has_words(False)]
        hard.sort(key=lambda each: len(each.passage.source))
        for first in range(0, len(hard), SCORED_AT_ONCE):
            batch = hard[first : first + SCORED_AT_ONCE]
            sources = [self.source_ids(each, inside) for each in batch for inside in (True, False)]
            scores = self.score(sources, [each.passage.ids or [] for each in batch for _ in range(2)])
            for question, alone, without in zip(batch, scores[::2], scores[1::2], strict=True):
                self.scores[question] = list(zip(alone, without, strict=True))

    def source_ids(self, question: Question, inside: bool) -> list[int]:
        characters = zip(self.cutter.as_the_model_reads(question.passage.piece), question.is_inside(), strict=True)
        ids = self.cutter.encode("".join(character for character, where in characters if where == inside))
        return ids[-self.cutter.tokenizer.model_max_length :]  # a cut can leave more tokens than the whole had

    def weights(self, question: Question) -> list[float]:
        passage, start, end = question
        if passage.ids is None:
            [place] = moved([(start, end)], passage.source, passage.text)
            return [CERTAIN if overlap(word, place) else -CERTAIN for word in passage.words]
        if question in self.scores:
            weights = self.gains_by_word(question)
        else:
            weights = [CERTAIN if question.has_words(True) else -CERTAIN] * len(passage.words)

        is_word = [passage.text[left].isalnum() for left, _ in passage.words]
        for at in (at for at, flag in enumerate(is_word) if not flag):  # punctuation goes with its end of the source
            is_covered = (start == 0 and not any(is_word[:at])) or (
                end == len(passage.source) and not any(is_word[at:])
            )
            weights[at] = SLIGHT if is_covered else -SLIGHT
        for at, is_inside in words_of_spans(question):
            weights[at] = CERTAIN if is_inside else -CERTAIN
        return weights

    def gains_by_word(self, question: Question) -> list[float]:
        passage = question.passage
        ids = passage.ids or []
        prefixes = [
            self.cutter.tokenizer.decode(ids[:count], skip_special_tokens=True) for count in range(len(ids) + 1)
        ]
        raw = prefixes[-1]
        ends = [len(prefix.rstrip("\ufffd")) for prefix in prefixes]
        tokens = [(end - len(raw[start:end].lstrip()), end) for start, end in pairwise(ends)]
        scored = list(zip(moved(tokens, raw, passage.text), self.scores[question], strict=True))
        alone = [sum(score for token, (score, _) in scored if overlap(token, word)) for word in passage.words]
        without = [sum(score for token, (_, score) in scored if overlap(token, word)) for word in passage.words]
        gains = [first - second for first, second in zip(alone, without, strict=True)]
        margin = min(MARGIN, 0.4 * max([0, *gains]))
        weights = [gain - margin for gain in gains]
        for at in range(1, len(weights)):  # the "day" of "every day" needs no source
            if weights[at - 1] > 0 and weights[at] <= 0 and min(alone[at], without[at]) > FOLLOWS_ANYWAY:
                weights[at] = 2 * SLIGHT
        return weights


def words_of_spans(question: Question) -> Iterator[tuple[int, bool]]:
    """What was kept needs no model. Each of its words by number, and whether that is from the stretch."""
    passage, start, end = question
    starts = (passage.character_starts[at] for at, each in enumerate(passage.piece.text) if each == THING)
    taken: list[Place] = []
    for span, span_start in sorted(zip(passage.piece.spans, starts, strict=True), key=lambda each: -len(each[0].text)):
        places = ((at, at + len(span.text)) for at in places_of(span.text, passage.text))
        place = next((each for each in places if not any(overlap(each, other) for other in taken)), None)
        if place is None or not span.required:
            continue
        taken.append(place)
        for at, word in enumerate(passage.words):
            if overlap(word, place):
                shift = span_start - place[0]
                source = (
                    (word[0] + shift, word[1] + shift)
                    if span.text == span.source
                    else (span_start, span_start + len(span.source))
                )
                yield at, overlap(source, (start, end))


class Placer:
    """Moves one text's elements onto its translation. Pairs still nest, and those that were apart stay apart."""

    def __init__(self, passages: Sequence[Passage], aligner: Aligner) -> None:
        self.passages = passages
        self.aligner = aligner
        self.is_sure = True

    def questions(self, elements: Sequence[Element]) -> list[Question]:
        return [each for element in all_elements(elements) for each in questions_about(element, self.passages)]

    def weights(self, element: Element) -> dict[Place, float]:
        """By the words' places in the translation."""
        return {
            (each.passage.at + left, each.passage.at + right): weight
            for each in questions_about(element, self.passages)
            for (left, right), weight in zip(each.passage.words, self.aligner.weights(each), strict=True)
        }

    def place(self, elements: Sequence[Element], within: Place) -> list[Element]:
        weights = {element: self.weights(element) for element in elements if element.start < element.end}
        owners: dict[Place, Element] = {}  # of each word, the element with the best claim
        for element, own in weights.items():
            for word, weight in own.items():
                if weight > (weights[owners[word]][word] if word in owners else 0):
                    owners[word] = element

        placed = []
        point = within[0]
        for element in elements:
            free = {
                word: weight if owners.get(word, element) is element else None
                for word, weight in weights.get(element, {}).items()
                if within[0] <= word[0] and word[1] <= within[1]
            }
            place = best_stretch(free)
            if place is None:
                point = min(within[1], max(point, self.point_of(element)))  # points keep their order
                place = (point, point)
            owners |= {word: element for word in free if overlap(word, place)}
            if weights.get(element) and not any(weight and weight > 0 for weight in free.values()):
                self.is_sure = False
            placed.append(replace(element, start=place[0], end=place[1], children=self.place(element.children, place)))
        return placed

    def point_of(self, element: Element) -> int:
        [question] = questions_about(replace(element, end=element.start), self.passages)
        passage = question.passage
        if question.end == 0:
            return passage.at
        if question.end == len(passage.source):
            return passage.at + len(passage.text)
        if passage.text == passage.source:
            return passage.at + question.end
        totals = [0, *accumulate(self.aligner.weights(question))]
        count = totals.index(max(totals))
        return passage.at + (passage.words[count - 1][1] if count else 0)


def best_stretch(weights: dict[Place, float | None]) -> Place | None:
    """The run of words with the highest sum (Kadane's algorithm). It can't cross a word whose weight is None."""
    best = None
    best_total = -CERTAIN  # so that no tag is put inside a span that isn't its own
    start, total = 0, 0.0
    for (left, right), weight in weights.items():
        if weight is None or total <= 0:
            start, total = left, 0.0
        if weight is not None:
            total += weight
            if total > best_total and (total > 0 or weight != -SLIGHT):
                best, best_total = (start, right), total
    return best
