"""Pairs that are made from the corpus's own, to teach what it shows too seldom.

Variants with marks teach a translator to place what must be kept. Extra pairs teach it to copy digits and names when it
has no marks, as in a plain `generate`, to leave a label as a phrase, and to translate a sentence of several clauses.
"""

import random
import string
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import regex

from minitf_hub.corpus.pairs import Pair
from minitf_train.tasks.translation.cedict import label_for
from minitf_train.tasks.translation.links import Link, Linked, Place
from minitf_train.tasks.translation.pair_dataset import SOURCE, TARGET
from modeling_minitf import MiniTFTokenizer
from modeling_minitf.text_dictionary import Dictionary
from modeling_minitf.text_marks import MARKS
from modeling_minitf.text_numerals import CARDINALS, NUMERAL
from modeling_minitf.text_protected import QUANTITIES

WITHOUT_A_STOP = 0.2  # of the variants
# Extra pairs in an epoch, for each pair of the corpus.
WITH_DIGITS, WITH_NAMES, WITH_QUANTITIES, JOINED, PHRASES, LABELS = 0.08, 0.04, 0.03, 0.08, 0.05, 0.1
MARKED_WHEN_JOINED = 0.6  # of the spare links, since general text has many words that the corpus lacks
EPOCHS_OF_FRESH_PAIRS = 10
MOST_EXTRAS = 50_000  # of each sort

FINAL_STOP = regex.compile(r"(?<![.。])[.。]$")
COMMA_FOR = {"。": "，", ".": ", "}
WHOLE_NUMBER = regex.compile(
    rf"(?<![\d.,:])\d+(?![.,:]?\d|st|nd|rd|th)|(?:{NUMERAL}|兩)+|\b(?:{'|'.join(CARDINALS[2:])})\b", regex.I
)
IS_SCALED = regex.compile(rf"hundred|thousand|illion|{NUMERAL}成")
LATIN_WORD = regex.compile(r"\b[A-Za-z]{3,8}\b")
WORD = regex.compile(r"\p{L}+")
WEEKDAY = regex.compile(r"[A-Z][a-z]+day")

Swap = tuple[tuple[Place, Place], tuple[str, str]]  # on each side a place, and the text that goes there


class Extras(NamedTuple):
    pairs: list[Pair]
    per_epoch: float  # how many of them an epoch shows


def swapped(pair: Pair, swaps: Sequence[Swap]) -> Pair:
    texts = list(pair[:2])
    for side in (SOURCE, TARGET):
        for (start, end), new in sorted(((places[side], news[side]) for places, news in swaps), reverse=True):
            texts[side] = texts[side][:start] + new + texts[side][end:]
    return pair._replace(source=texts[SOURCE], target=texts[TARGET])


def marked_variants(
    linked: Sequence[Linked], tokenizer: MiniTFTokenizer, rng: random.Random
) -> Iterator[tuple[int, int, Pair]]:
    """A pair's number, which variant this is, and its text. 1 is as `translate` would mark it, and 2 has more marks."""
    for number, pair, needed, spare, _ in linked:
        if needed:
            yield number, 1, sometimes_without_stop(with_marks(pair, needed, tokenizer, rng), rng)
        if spare:
            chosen = [recast(link, pair, rng) for link in rng.sample(spare, rng.randint(1, len(spare)))]
            yield number, 2, sometimes_without_stop(with_marks(pair, needed + chosen, tokenizer, rng), rng)


def recast(link: Link, pair: Pair, rng: random.Random) -> Link:
    """Most corpora have few placeholders and dates, so some words play their part."""
    chance = rng.random()
    if WEEKDAY.fullmatch(pair.target, *link.places[TARGET]):
        return link._replace(kind="day")
    if link.kind in ("noun", "proper", "number") and chance < 0.33 and not link.ending:
        return link._replace(kind="ordered" if chance < 0.13 else "name")
    return link


def with_marks(pair: Pair, links: list[Link], tokenizer: MiniTFTokenizer, rng: random.Random) -> Pair:
    """The marks start anywhere in their row, so that each is learned."""
    first = rng.randrange(len(MARKS))
    marks = MARKS[first:] + MARKS[:first]
    swaps = [
        (link.places, (tokenizer.sign_of(link.kind) + mark, mark + link.ending))
        for link, mark in zip(sorted(links), marks, strict=False)
    ]
    return swapped(pair, swaps)


def sometimes_without_stop(pair: Pair, rng: random.Random) -> Pair:
    if rng.random() >= WITHOUT_A_STOP or not FINAL_STOP.search(pair.source):
        return pair
    return pair._replace(source=pair.source[:-1], target=FINAL_STOP.sub("", pair.target))


def extra_pairs(
    linked: Sequence[Linked], tokenizer: MiniTFTokenizer, corpus_size: int, rng: random.Random
) -> list[Extras]:
    def fresh(share: float, models: Sequence[Linked], make: Callable[[Linked], Pair]) -> Extras:
        """Each epoch gets other ones, so that the model learns the rule and not the pairs."""
        per_epoch = min(share * corpus_size, 2 * len(models), MOST_EXTRAS / EPOCHS_OF_FRESH_PAIRS)
        return Extras([make(rng.choice(models)) for _ in range(int(per_epoch * EPOCHS_OF_FRESH_PAIRS))], per_epoch)

    def fixed(share: float, pairs: list[Pair]) -> Extras:
        return Extras(pairs, min(share * corpus_size, len(pairs)))

    def with_digits(each: Linked) -> Pair:
        return swapped(each.pair, [(places, (random_digits(rng),) * 2) for places in whole_numbers(each)])

    def with_names(each: Linked) -> Pair:
        return swapped(
            each.pair, [(link.places, (random_name(rng, words),) * 2) for link in links_of(each, ("proper", "name"))]
        )

    def with_quantities(each: Linked) -> Pair:
        return with_marks(each.pair, list({*each.needed, *links_of(each, QUANTITIES)}), tokenizer, rng)

    def with_second_clause(each: Linked) -> Pair:
        both = joined(each, rng.choice(statements), lower_case)
        chosen = [recast(link, both.pair, rng) for link in both.spare if rng.random() < MARKED_WHEN_JOINED]
        return with_marks(both.pair, both.needed + chosen, tokenizer, rng)

    words = sorted({word for each in linked for word in LATIN_WORD.findall(each.pair.target)})
    statements = [each for each in linked if all(map(FINAL_STOP.search, each.pair[:2]))]
    lower_case = {word for each in statements for word in WORD.findall(" ".join(each.pair[:2])) if word.islower()}
    extras = [
        fresh(WITH_DIGITS, [each for each in linked if whole_numbers(each)], with_digits),
        fresh(WITH_NAMES, [each for each in linked if links_of(each, ("proper", "name"))], with_names),
        fresh(WITH_QUANTITIES, [each for each in linked if links_of(each, QUANTITIES[1:])], with_quantities),
        fresh(JOINED, statements, with_second_clause),
    ]
    if tokenizer.dictionary:
        extras.append(fixed(PHRASES, list({each.source: each for pair in linked for each in phrases(pair)}.values())))
        extras.append(fixed(LABELS, list(labels(linked, tokenizer, tokenizer.dictionary))))
    return [each for each in extras if each.pairs]


def links_of(linked: Linked, kinds: Sequence[str]) -> list[Link]:
    return [link for link in linked.needed + linked.spare if link.kind in kinds]


def whole_numbers(linked: Linked) -> list[tuple[Place, Place]]:
    """The places of those numbers that any other could replace."""
    found = []
    for link in links_of(linked, ("number", "amount", "period")):
        source, target = (
            list(WHOLE_NUMBER.finditer(linked.pair[side], *link.places[side])) for side in (SOURCE, TARGET)
        )
        if len(source) == len(target) == 1 and not IS_SCALED.search(linked.pair.source + linked.pair.target):
            found.append((source[0].span(), target[0].span()))
    return found


def random_digits(rng: random.Random) -> str:
    """Real numbers repeat digits, and 0 most of all, which is what makes copying hard."""
    digits = [rng.choice("123456789")]
    for _ in range(rng.choice((0, 1, 2, 2, 3, 3, 3, 4, 4, 4, 5))):
        digits.append(rng.choice(["0", digits[-1]]) if rng.random() < 0.2 else rng.choice(string.digits))
    return "2" if digits == ["1"] else "".join(digits)  # the nouns around it are plural


def random_name(rng: random.Random, words: Sequence[str]) -> str:
    """Half are made of the target's own words, and half of any syllables."""
    if words and rng.random() < 0.5:
        return rng.choice(words).capitalize()
    syllables = (rng.choice("bcdfghjklmnprstvwxyz") + rng.choice("aeiou") for _ in range(rng.randint(1, 3)))
    name = "".join(syllables) + rng.choice(["", *"lmnrstx"])
    return name.upper() if rng.random() < 0.2 else name.capitalize()


def joined(first: Linked, second: Linked, lower_case: set[str]) -> Linked:
    """Two statements as the clauses of one sentence."""
    starts = [text[:-1] + COMMA_FOR[text[-1]] for text in first.pair[:2]]
    ends = [as_clause(text, lower_case) for text in second.pair[:2]]

    def moved(link: Link) -> Link:
        source, target = (
            (start + len(before), end + len(before)) for (start, end), before in zip(link.places, starts, strict=True)
        )
        return link._replace(places=(source, target))

    return first._replace(
        pair=first.pair._replace(source=starts[SOURCE] + ends[SOURCE], target=starts[TARGET] + ends[TARGET]),
        needed=first.needed + [moved(link) for link in second.needed],
        spare=first.spare + [moved(link) for link in second.spare],
    )


def as_clause(sentence: str, lower_case: set[str]) -> str:
    """A first word loses its capital if the corpus also has it without one, which spares names and "I"."""
    word = WORD.match(sentence)
    if word and word[0] != "I" and word[0].istitle() and word[0].lower() in lower_case:
        return sentence[0].lower() + sentence[1:]
    return sentence


def phrases(linked: Linked) -> Iterator[Pair]:
    """Two linked words that are neighbours on both sides, and end in a noun: 新的工作 is "New job"."""
    pair = linked.pair
    for first, second in pairwise(sorted(linked.spare + linked.common)):
        (source_start, source_gap), (target_start, target_gap) = first.places
        (source_next, source_end), (target_next, target_end) = second.places
        are_neighbours = pair.source[source_gap:source_next] in ("", "的")
        are_neighbours &= pair.target[target_gap:target_next] in (" ", "'s ", " the ", " a ")
        is_noun = second.kind == "noun" and second in linked.spare and len(second.word) > 3
        if are_neighbours and is_noun and not (first.kind == "verb" and first.ending):
            target = pair.target[target_start:target_end]
            yield pair._replace(source=pair.source[source_start:source_end], target=target[0].upper() + target[1:])


def labels(linked: Sequence[Linked], tokenizer: MiniTFTokenizer, dictionary: Dictionary) -> Iterator[Pair]:
    """Each word that the model is to know, by itself. A rare one is looked up instead."""
    used: dict[str, Counter[str]] = defaultdict(Counter)
    for each in linked:
        for link in each.spare + each.common:
            used[tokenizer.fold(each.pair.source[slice(*link.places[SOURCE])])][link.word] += 1
    for word in sorted(dictionary.counts):
        if label := label_for(word, dictionary, used[word]):
            yield Pair(word, label, "the dictionary, entry", 0)
