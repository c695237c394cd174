"""CC-CEDICT as a model's dictionary: short meanings, ranked and counted by what the training pairs show."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import lemminflect

from minitf_hub.corpus.tatoeba import read_cedict
from minitf_train.data.scripts import chinese_folding
from modeling_minitf.text_dictionary import ENDINGS, KINDS, LONGEST_WORD, RARE, Dictionary, coarse_counts, head_of
from modeling_minitf.text_protected import STRICT_SPANS, Span, places_of

CREDIT = (
    "`dictionary.json` is made from [CC-CEDICT](https://cc-cedict.org), by MDBG and its contributors. Like the "
    "original, that file is under [CC BY-SA 4.0](https://creativecommons.org/licenses/by-sa/4.0/)."
)
ENTRY = re.compile(r"^\S+ ([\u3400-\u9fff]+) \[(.*?)\] /(.*)/", re.MULTILINE)
REMARK = re.compile(r"\([^()]*\)|^\s*(?:fig|lit)\. ")
ABOUT_THE_WORD = "variant|see|surname|abbr|used|also|classifier|particle|radical|pr|name of|suffix|prefix|CL"
NO_MEANING = re.compile(rf"[^ -~À-ž]|[\[\]()]|\.\.\.|\b(?:{ABOUT_THE_WORD})(?=[ .:])")
FILLER = re.compile(r" (?:(?:to|with|for|on|of|from|at) )?(?:sb|sth)\b(?!'s)(?: or sth)?| etc\b|^(?:an?|the) |[!?]+$")
NAME = re.compile(r"\S+(?: (?:(?:of|the|and|de|al|van|von) )*[A-Z]\S*)*")  # less what describes it: "Xiamen, a city"
SURNAME = re.compile(r"(?:[^/]*/)*?(?:two-character )?surname ")
LIFETIME = re.compile(r"\((?:c\. )?-?\d{2,4}[-– ]")
NameParts = dict[str, tuple[str, float]]
MOST_WORDS, MOST_MEANINGS = 5, 10
TAGS = {"v": ("VERB", ("VBZ", "VBD", "VBN", "VBG")), "n": ("NOUN", ("NNS",))}  # in the order of ENDINGS


def build_dictionary(sources: Sequence[str], targets: Sequence[str]) -> Dictionary:
    """From pairs that are public, since it takes note of every one. The `sources` are folded."""
    folding = str.maketrans(chinese_folding())
    entries = [(word.translate(folding), sound, text) for word, sound, text in ENTRY.findall(read_cedict())]
    meanings: dict[str, list[str]] = defaultdict(list)
    forms = {}
    # Common words go before names, and a character's main reading, which has the most meanings, before the others.
    for word, sound, text in sorted(entries, key=lambda entry: (entry[1][0].isupper(), -entry[2].count("/"))):
        proper = sound[0].isupper()
        for meaning in short_meanings(text, proper) if len(word) <= LONGEST_WORD else ():
            kind, phrase = classify(meaning, proper)
            meanings[word].append(f"{kind}:{phrase}")
            head = phrase.split()[head_of(KINDS[kind], phrase.split())]
            if kind in TAGS and (inflected := forms_of(kind, head)) != head:
                forms[f"{kind}:{head}"] = inflected
    words = {word: "/".join(list(dict.fromkeys(each))[:MOST_MEANINGS]) for word, each in meanings.items()}

    uncounted = Dictionary(CREDIT, words, {}, forms, {})
    counts = Counter(word for text in sources[:30_000] for word in uncounted.segment(text))
    syllables = {
        character: sound for character, sound in name_syllables(entries).items() if counts[character] < 3 * RARE
    }
    surnames, given_names = personal_names(entries)
    dictionary = Dictionary(CREDIT, words, counts, forms, syllables, surnames=surnames, given_names=given_names)
    segmented = [dictionary.segment(source) for source in sources]
    counts = Counter(word for words in segmented for word in words if word.isalpha() and is_entry(word, dictionary))
    uses = count_meanings(dictionary, segmented, targets, {word for word in counts if counts[word] < 4 * RARE})
    return replace(with_meanings_ranked(dictionary, uses), counts=coarse_counts(counts))


def is_entry(word: str, dictionary: Dictionary) -> bool:
    """A personal name is none, and is never recorded."""
    return len(word) == 1 or word in dictionary.words


def classify(meaning: str, proper: bool) -> tuple[str, str]:
    """The letter of its kind, and the phrase less its "to". What is neither verb nor noun counts as an adjective."""
    if meaning.startswith("to be "):
        return "a", meaning.removeprefix("to be ")
    if meaning.startswith("to "):
        return "v", meaning.removeprefix("to ")
    if proper and meaning[0].isupper():
        return "p", NAME.match(meaning)[0]  # type: ignore[index]
    return "n" if is_noun(meaning.split()[head_of("noun", meaning.split())]) else "a", meaning


@cache
def is_noun(word: str) -> bool:
    classes = lemminflect.getAllLemmas(word)
    return not classes or ("NOUN" in classes and "ADJ" not in classes and not word.endswith("ly"))


@cache
def forms_of(kind: str, word: str) -> str:
    word_class, tags = TAGS[kind]
    found = lemminflect.getAllInflections(word, word_class)
    found.setdefault("VBN", found.get("VBD", ()))
    return " ".join((found.get(tag) or [word])[0] for tag in tags)


def short_meanings(text: str, proper: bool) -> Iterator[str]:
    """Those that could stand in a sentence. "Barack Obama (1961-), US president" is "Barack Obama"."""
    for meaning in re.split(r"/|; ", REMARK.sub("", REMARK.sub("", text))):
        meaning = re.split(r",| or " if proper else ",", REMARK.sub("", meaning))[0]
        meaning = FILLER.sub("", " ".join(meaning.split())).replace("sb's", "one's")
        usable = meaning and meaning[0].isalpha() and meaning != "to" and meaning.count(" ") < MOST_WORDS
        if usable and not NO_MEANING.search(meaning) and not STRICT_SPANS.search(meaning):
            yield meaning


def name_syllables(entries: Sequence[tuple[str, str, str]]) -> dict[str, str]:
    """The characters that stand more often in names than in other words, with their commonest sound there."""
    uses, sounds = Counter[str](), defaultdict[str, Counter[str]](Counter)
    for word, sound, _ in entries:
        uses.update(word)
        if sound[0].isupper() and len(word) == len(sound.split()) > 2:
            for character, syllable in zip(word, sound.split(), strict=True):
                sounds[character][toneless(syllable)] += 1
    names = {character: each for character, each in sounds.items() if each.total() >= max(8, 0.3 * uses[character])}
    return {character: each.most_common(1)[0][0] for character, each in names.items()}


def personal_names(entries: Sequence[tuple[str, str, str]]) -> tuple[NameParts, NameParts]:
    """Surnames and the characters of given names, weighed by the people who have entries: 王小波 [Wang2 Xiao3 bo1]."""
    surnames = {word: toneless(sound) for word, sound, text in entries if len(word) <= 2 and SURNAME.match(text)}
    sounds: dict[str, Counter[str]] = defaultdict(Counter)
    as_surname, in_given_name = Counter[str](), Counter[str]()
    for word, sound, text in entries:
        syllables = sound.split()
        if len(word) != len(syllables):
            continue
        length = 2 if word[:2] in surnames else 1
        fits = word[:length] in surnames and 0 < len(word) - length <= 2 and LIFETIME.search(text)
        is_person = bool(fits) and syllables[0][0].isupper() and syllables[length][0].isupper()
        for character, syllable in zip(word, syllables, strict=True):
            sounds[character][toneless(syllable)] += 20 if is_person else 1
        if is_person:
            as_surname[word[:length]] += 1
            in_given_name.update(word[length:])

    def cost(counts: Counter[str], part: str) -> float:
        return round(math.log((counts.total() + 1) / (counts[part] + 0.1)), 1)

    given = {each: (sounds[each].most_common(1)[0][0], cost(in_given_name, each)) for each in sounds}
    return (
        {each: (sound, cost(as_surname, each)) for each, sound in surnames.items() if sound},
        {each: part for each, part in given.items() if part[0]},
    )


def toneless(pinyin: str) -> str:
    return re.sub("[^a-z]", "", pinyin.lower())


def label_for(word: str, dictionary: Dictionary, used: Counter[str]) -> str | None:
    """What a word is by itself, as on a button: its sense in computing, or else the one that the corpus uses most."""
    meanings = [each.text for each in dictionary.meanings(word)]
    meaning = computing_senses().get(word) or max(meanings, key=used.__getitem__, default=None)
    return meaning and meaning[0].upper() + meaning[1:]


@cache
def computing_senses() -> dict[str, str]:
    senses = {}
    for word, _, text in ENTRY.findall(read_cedict()):
        marked = "/".join(sense for sense in text.split("/") if "(computing)" in sense)
        if meaning := next(short_meanings(marked, proper=False), None):
            senses[word] = classify(meaning, proper=False)[1]
    return senses


def learn_from_private(
    dictionary: Dictionary, sources: Sequence[str], targets: Sequence[str], least: int
) -> Dictionary:
    """A word that is in at `least` so many different sentences is no longer rare. No count of them is kept.

    Only what several sentences agree on is noted, and it is never added to the public counts, which anyone can
    work out. So the result doesn't tell whether any one sentence was there.
    """
    translations = dict(zip(sources, targets, strict=True))  # a sentence counts once, however often it is translated
    segmented = [dictionary.segment(source) for source in translations]
    sentences = Counter(
        word for words in segmented for word in set(words) if word.isalpha() and is_entry(word, dictionary)
    )
    learned = {word: RARE for word, count in sentences.items() if count >= least}
    still_rare = {word for word, count in sentences.items() if RARE <= count < least}
    uses = count_meanings(dictionary, segmented, list(translations.values()), still_rare)
    agreed = {word: Counter({text: 1 for text, n in used.most_common(1) if n >= RARE}) for word, used in uses.items()}
    return replace(
        with_meanings_ranked(dictionary, agreed), counts=coarse_counts(learned | coarse_counts(dictionary.counts))
    )


def count_meanings(
    dictionary: Dictionary, segmented: Sequence[list[str]], targets: Sequence[str], wanted: set[str]
) -> dict[str, Counter[str]]:
    """For each of the `wanted` words, how many of the translations use each of its meanings."""
    finder = MeaningFinder(dictionary)
    uses = defaultdict[str, Counter[str]](Counter)
    for words, target in zip(segmented, targets, strict=True):
        for word in wanted.intersection(words):
            if found := finder.find(word, target):
                uses[word][found[0].text] += 1
    return uses


def with_meanings_ranked(dictionary: Dictionary, uses: dict[str, Counter[str]]) -> Dictionary:
    words = dict(dictionary.words)
    for word, used in uses.items():
        meanings = words[word].split("/")
        meanings.sort(key=lambda meaning: used[meaning[2:]], reverse=True)
        words[word] = "/".join(meanings)
    return replace(dictionary, words=words)


class MeaningFinder:
    def __init__(self, dictionary: Dictionary) -> None:
        self.dictionary = dictionary
        self.spellings: dict[str, list[tuple[str, Span, str]]] = {}

    def find(self, word: str, target: str) -> tuple[Span, str, int, int] | None:
        """The meaning of the word that a translation uses, its ending there, and its place."""
        if word not in self.spellings:
            forms = {
                self.dictionary.inflect(meaning, ending).lower(): (meaning, ending)
                for meaning in reversed(self.dictionary.meanings(word))
                for ending in (*reversed(ENDINGS), "")
            }
            self.spellings[word] = [(text, *forms[text]) for text in sorted(forms, key=len, reverse=True)]
        lower = target.lower()
        for text, meaning, ending in self.spellings[word] if len(lower) == len(target) else ():
            if text in lower and len(places := places_of(text, lower)) == 1:
                return meaning, ending, places[0], places[0] + len(text)
        return None
