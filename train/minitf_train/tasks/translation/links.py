"""Links tie a stretch of a source to the stretch of its target that translates it.

Placeholders are linked by their text, quantities by their value, and words by the dictionary or, without one, by a word
alignment.
"""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, combinations_with_replacement
from typing import NamedTuple

import regex

from minitf_hub.corpus.pairs import Pair
from minitf_hub.formats.arrow_rows import take
from minitf_train.tasks.translation.alignment import align
from minitf_train.tasks.translation.cedict import MeaningFinder
from minitf_train.tasks.translation.pair_dataset import SOURCE, TARGET
from modeling_minitf import MiniTFTokenizer
from modeling_minitf.text_markup import strip_markup
from modeling_minitf.text_numerals import IN_A_TRANSLATION, IN_WORDS, facts_in
from modeling_minitf.text_protected import CJK, Span, places_of, quantity_span, use_up
from modeling_minitf.text_quantities import find_quantities

MOST_PAIRS = 100_000  # a larger corpus has enough examples in a sample of this size
COMMON = 0.01  # of the sentences
WORD = regex.compile(rf"[\p{{L}}\p{{M}}--[{CJK}\p{{Thai}}]]{{2,}}", regex.V1)
UNSPACED = regex.compile(rf"[{CJK}\p{{Thai}}]+")
LEAST_PROBABILITY_OF_A_PARTNER = 0.35
LEAST_SHARE_OF_A_PARTNER = 0.1  # of its uses. With fewer, the source word is likely a phrase that holds more than it.

PARTS_OF_A_QUANTITY = regex.compile(
    rf"(?i:{IN_WORDS.pattern})|(?x:{IN_A_TRANSLATION.pattern})|\p{{Latin}}+|[%°\p{{Sc}}]"
)
AFTER_A_TIME = regex.compile(r"(?: o'clock)?(?: ?[aApP]\.?[mM]\b| in the (?:morning|afternoon|evening))?")
LONGEST_QUANTITY = 30  # characters

Place = tuple[int, int]


class Link(NamedTuple):
    places: tuple[Place, Place]  # in the source and in the target
    kind: str
    ending: str = ""
    word: str = ""  # the dictionary's meaning


class Linked(NamedTuple):
    number: int  # among the corpus's pairs
    pair: Pair  # without its markup
    needed: list[Link]  # those that translating would make
    spare: list[Link]
    common: list[Link]  # of words that are mostly grammar, and make poor stand-ins


def link_pairs(pairs: Sequence[Pair], tokenizer: MiniTFTokenizer, rng: random.Random) -> list[Linked]:
    numbers = sorted(rng.sample(range(len(pairs)), min(len(pairs), MOST_PAIRS)))
    plain = [
        pair._replace(source=strip_markup(pair.source)[0], target=strip_markup(pair.target)[0])
        for pair in take(pairs, numbers)
    ]
    linker = Linker(plain, tokenizer)
    return [
        Linked(number, pair, *linker.links(at))
        for at, (number, pair) in enumerate(zip(numbers, plain, strict=True))
        if not regex.search("[①-⓿]", pair.source + pair.target)
    ]


class Linker:
    def __init__(self, pairs: Sequence[Pair], tokenizer: MiniTFTokenizer) -> None:
        self.pairs = pairs
        self.protector = tokenizer.protector()
        self.finder = MeaningFinder(tokenizer.dictionary) if tokenizer.dictionary else None
        if self.finder:
            self.segmented = [self.finder.dictionary.segment(tokenizer.fold(pair.source)) for pair in pairs]
            self.counts = Counter(word for words in self.segmented for word in words)
        else:
            sides = [tokenizer.fold([pair.source for pair in pairs]), [pair.target for pair in pairs]]
            self.words = list(zip(*map(words_of, sides, (tokenizer.source, tokenizer)), strict=True))
            self.partners = find_partners(self.words)

    def links(self, number: int) -> tuple[list[Link], list[Link], list[Link]]:
        """The needed, the spare and the common ones. No two overlap."""
        source, target = self.pairs[number][:2]
        found: dict[str, list[Link]] = {"needed": [], "spare": [], "common": []}
        taken: tuple[set[int], set[int]] = (set(), set())  # the characters of each side that are in a link

        def add(link: Link, use: str) -> None:
            if all(taken[side].isdisjoint(range(*link.places[side])) for side in (SOURCE, TARGET)):
                found[use].append(link)
                for side in (SOURCE, TARGET):
                    taken[side].update(range(*link.places[side]))

        end = 0
        for part in self.protector.split(source):
            start = end
            end = start + len(part if isinstance(part, str) else part.source)
            if not isinstance(part, str):
                for place in self.places_in(target, part):
                    add(Link(((start, end), place), part.kind), "needed")
                taken[SOURCE].update(range(start, end))
        for link in self.small_numbers(source, target):
            add(link, "spare")
        for link, use in self.by_dictionary(number, target) if self.finder else self.by_alignment(number):
            add(link, use)
        return found["needed"], found["spare"], found["common"]

    def small_numbers(self, source: str, target: str) -> Iterator[Link]:
        """A corpus has few times with minutes, so whole hours teach the mark of a time too."""
        for start, end, reading in find_quantities(source, self.protector.languages):
            hour = regex.match("[点點][钟鐘]?", source, pos=end)
            span = quantity_span(source[start:end], reading._replace(kind="time") if hour else reading)
            for place in self.places_in(target, span) if reading.small else ():
                yield Link(((start, hour.end() if hour else end), place), span.kind)

    def places_in(self, target: str, span: Span) -> Iterator[Place]:
        """Where a translation has this span. A quantity may be worded in another way."""
        if span.kind in ("exact", "ordered"):
            yield from (match.span() for match in regex.finditer(regex.escape(span.text), target))
            return
        yield from ((start, start + len(span.text)) for start in places_of(span.text, target))
        language = self.protector.languages.target
        wanted = {each for fact in span.facts for each in fact.split("|")} - {"a"}
        parts = PARTS_OF_A_QUANTITY.finditer(target) if wanted else ()
        hits = [part for part in parts if not wanted.isdisjoint(facts_of_part(part[0], language))]
        for first, last in combinations_with_replacement(hits[:6], 2):
            start, end = first.start(), last.end()
            is_ordinal = span.kind == "number" and regex.search("(?:first|second|third|th|twice|both)$", last[0])
            if (
                end - start <= LONGEST_QUANTITY
                and not is_ordinal
                and use_up(span.facts, facts_in(target[start:end], language))
            ):
                suffix = {"time": AFTER_A_TIME, "day": "(?:st|nd|rd|th)?"}.get(span.kind, "")
                yield start, regex.match(suffix, target, pos=end).end()

    def by_dictionary(self, number: int, target: str) -> Iterator[tuple[Link, str]]:
        assert self.finder
        dictionary = self.finder.dictionary
        at = 0
        for word in self.segmented[number]:
            place = (at, at + len(word))
            at += len(word)
            if found := self.finder.find(word, target):
                meaning, ending, start, end = found
                is_common = self.counts[word] > COMMON * len(self.pairs) and meaning.kind != "proper"
                use = "needed" if dictionary.is_rare(word) else "common" if is_common else "spare"
                yield Link((place, (start, end)), meaning.kind, ending, meaning.text), use

    def by_alignment(self, number: int) -> Iterator[tuple[Link, str]]:
        source, target = self.words[number]
        for word, place in source.items():
            if other := target.get(self.partners.get(word, "")):
                yield Link((place, other), "noun"), "spare"


@lru_cache(maxsize=50_000)
def facts_of_part(text: str, language: str) -> frozenset[str]:
    return frozenset(facts_in(text, language))


def words_of(texts: list[str], tokenizer: MiniTFTokenizer) -> list[dict[str, Place]]:
    """Each text's words and their places. Where the script has no spaces, tokens of several characters stand in."""
    found = []
    for text, encoding in zip(texts, tokenizer.backend_tokenizer.encode_batch(texts), strict=True):
        tokens = [(start, end) for start, end in encoding.offsets if UNSPACED.fullmatch(text, start, end)]
        found.append({text[start:end]: (start, end) for start, end in tokens + [m.span() for m in WORD.finditer(text)]})
    return found


def find_partners(words: Sequence[tuple[dict[str, Place], ...]]) -> dict[str, str]:
    """The usual translation of each source word that has one."""
    sources = [list(source) for source, _ in words]
    targets = [list(target) for _, target in words]
    source_counts = Counter(chain.from_iterable(sources))
    target_counts = Counter(chain.from_iterable(targets))
    most = max(COMMON * len(words), 200)
    partners = {}
    for word, translations in align(sources, targets).items():
        partner, probability = next(iter(translations.items()))
        is_rare_enough = max(source_counts[word], target_counts[partner]) <= most
        share = probability * source_counts[word] / target_counts[partner]
        is_usual = probability > LEAST_PROBABILITY_OF_A_PARTNER and share > LEAST_SHARE_OF_A_PARTNER
        if is_rare_enough and is_usual and source_counts[word] > 2:
            partners[word] = partner
    return partners
