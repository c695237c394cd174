"""Pairs with marks in them, from which a translator learns to place what must be kept.

A link ties a stretch of the source to one of the target, and both become the same mark. Numbers and placeholders are
linked by their text, and words by the dictionary or, without one, by a word alignment.
"""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import regex

from minitf_hub.corpus.pairs import Pair
from minitf_hub.formats.arrow_rows import take
from minitf_train.tasks.translation.alignment import align
from minitf_train.tasks.translation.cedict import MeaningFinder
from minitf_train.tasks.translation.pair_dataset import SOURCE, TARGET
from modeling_minitf import MiniTFTokenizer
from modeling_minitf.text_marks import MARKS, SIGNS
from modeling_minitf.text_numerals import CARDINALS, IN_WORDS, value_of, values_in
from modeling_minitf.text_protected import CJK, Span, places_of

MOST_PAIRS = 100_000  # a larger corpus has enough examples in a sample of this size
COMMON = 0.01  # a word in more of the sentences than this is mostly grammar, and makes a poor stand-in
WORD = regex.compile(rf"[\p{{L}}\p{{M}}--[{CJK}\p{{Thai}}]]{{2,}}", regex.V1)
UNSPACED = regex.compile(rf"[{CJK}\p{{Thai}}]+")
LEAST_PROBABILITY_OF_A_PARTNER = 0.35
LEAST_SHARE_OF_A_PARTNER = 0.1  # of its uses. With fewer, the source word is likely a phrase that holds more than it.

Place = tuple[int, int]


class Link(NamedTuple):
    places: tuple[Place, Place]  # in the source and in the target
    kind: str
    ending: str = ""


def marked_variants(pairs: Sequence[Pair], tokenizer: MiniTFTokenizer, seed: int) -> Iterator[tuple[int, int, Pair]]:
    """A pair's number, which variant this is, and its text. 1 is as `translate` would mark it, and 2 has more marks."""
    rng = random.Random(seed)
    numbers = sorted(rng.sample(range(len(pairs)), min(len(pairs), MOST_PAIRS)))
    linker = Linker(take(pairs, numbers), tokenizer)
    for at, (number, pair) in enumerate(zip(numbers, linker.pairs, strict=True)):
        if regex.search("[①-⓿]", pair.source + pair.target):
            continue
        needed, spare = linker.links(at)
        if needed:
            yield number, 1, with_marks(pair, needed, rng)
        if spare:
            chosen = rng.sample(spare, rng.randint(1, len(spare)))
            yield number, 2, with_marks(pair, needed + [each for link in chosen for each in recast(link, rng)], rng)


def recast(link: Link, rng: random.Random) -> list[Link]:
    """Most corpora have few tags and placeholders, so some words play their part."""
    chance = rng.random()
    if chance < 0.1:
        (source_start, source_end), (target_start, target_end) = link.places
        before = Link(((source_start, source_start), (target_start, target_start)), "tag")
        after = Link(((source_end, source_end), (target_end, target_end)), "tag")
        return [before, after] if chance < 0.08 else [after]
    if link.kind in ("noun", "proper", "number") and chance < 0.4 and not link.ending:
        return [link._replace(kind="ordered" if chance < 0.22 else "number" if chance < 0.25 else "name")]
    return [link]


def with_marks(pair: Pair, links: list[Link], rng: random.Random) -> Pair:
    """The marks start anywhere in their row, so that each is learned."""
    links = sorted(links)[: len(MARKS)]
    first = rng.randrange(len(MARKS))
    marks = (MARKS * 2)[first:]
    texts = []
    for side, text in enumerate(pair[:2]):
        for link, mark in sorted(zip(links, marks, strict=False), key=lambda each: each[0].places[side], reverse=True):
            start, end = link.places[side]
            stand_in = SIGNS[link.kind] + mark if side == SOURCE else mark + link.ending
            text = text[:start] + stand_in + text[end:]
        texts.append(text)
    return pair._replace(source=texts[SOURCE], target=texts[TARGET])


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

    def links(self, number: int) -> tuple[list[Link], list[Link]]:
        """Those that translating would make, and others. No two overlap."""
        source, target = self.pairs[number][:2]
        needed: list[Link] = []
        spare: list[Link] = []
        taken: tuple[set[int], set[int]] = (set(), set())  # the characters of each side that are in a link

        def add(link: Link, links: list[Link]) -> bool:
            if free := all(taken[side].isdisjoint(range(*link.places[side])) for side in (SOURCE, TARGET)):
                links.append(link)
                for side in (SOURCE, TARGET):
                    taken[side].update(range(*link.places[side]))
            return free

        end = 0
        for part in self.protector.split(source):
            start = end
            end = start + len(part if isinstance(part, str) else part.source)
            if isinstance(part, Span):
                for place in places_in(target, part):
                    if add(Link(((start, end), place), part.kind), needed):
                        break
                taken[SOURCE].update(range(start, end))
        for link, rare in self.by_dictionary(number, target) if self.finder else self.by_alignment(number):
            start, end = link.places[TARGET]
            add(link._replace(kind="number") if target[start:end] in CARDINALS[2:] else link, needed if rare else spare)
        return needed, spare

    def by_dictionary(self, number: int, target: str) -> Iterator[tuple[Link, bool]]:
        assert self.finder
        dictionary = self.finder.dictionary
        at = 0
        for word in self.segmented[number]:
            place = (at, at + len(word))
            at += len(word)
            common = not dictionary.is_rare(word) and self.counts[word] > COMMON * len(self.pairs)
            if (len(word) > 1 or not common) and (found := self.finder.find(word, target)):
                meaning, ending, start, end = found
                if not common or meaning.kind == "proper":
                    yield Link((place, (start, end)), meaning.kind, ending), dictionary.is_rare(word)

    def by_alignment(self, number: int) -> Iterator[tuple[Link, bool]]:
        source, target = self.words[number]
        for word, place in source.items():
            if other := target.get(self.partners.get(word, "")):
                yield Link((place, other), "noun"), False


def places_in(target: str, span: Span) -> Iterator[Place]:
    """Where a translation has this span. A number may be spelled out there, or have an ordinal's ending."""
    if span.kind != "number":
        starts = (
            places_of(span.text, target)
            if span.kind == "name"
            else [m.start() for m in regex.finditer(regex.escape(span.text), target)]
        )
        yield from ((start, start + len(span.text)) for start in starts)
        return
    written = "|".join(map(regex.escape, (span.text, span.source, value_of(span.source))))
    yield from (match.span() for match in regex.finditer(rf"(?<![A-Za-z\d]|\d[.,:])(?:{written})(?![.,:]?\d)", target))
    yield from (
        match.span()
        for match in IN_WORDS.finditer(target)
        if match["word"] and value_of(span.source) in values_in(match[0])
    )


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
