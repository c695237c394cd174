"""A bilingual dictionary, for the words that training showed too rarely to be learned."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .text_protected import Span

DICTIONARY_FILE = "dictionary.json"
RARE = 6  # times in the training data
LONGEST_WORD = 8  # characters
NAME_COST = 7.0  # -log of the share of words that are a Chinese personal name
RAREST_NAME = 6.5  # the mean cost of its characters. Any rare word would pass for a rarer one.
TITLES = ("先生", "女士", "小姐", "太太", "老师", "教授", "医生", "博士", "经理", "同学")
KINDS = {"n": "noun", "v": "verb", "a": "adjective", "p": "proper"}
ENDINGS = ("s", "ed", "en", "ing")  # what the model writes after a mark, to ask for a form of the word


@dataclass(frozen=True)
class Dictionary:
    credit: str  # and licence, for the model's card
    words: dict[str, str]  # each word's meanings with their kinds, the best first: "n:survey/v:investigate"
    counts: dict[str, int]  # roughly how often training showed each word that it showed often
    forms: dict[str, str]  # "v:take" has a form for each of ENDINGS, "takes took taken taking", and a noun its plural
    syllables: dict[str, str]  # the sounds of the characters that spell foreign names
    format: int = 1
    # For Chinese personal names: each surname's and each character's pinyin, and -log of its share in such names.
    surnames: dict[str, tuple[str, float]] = field(default_factory=dict)
    given_names: dict[str, tuple[str, float]] = field(default_factory=dict)

    @classmethod
    def read(cls, path: str | Path) -> "Dictionary":
        return cls(**json.loads(Path(path).read_bytes()))

    def to_json(self) -> bytes:
        """Exact counts are never written, even if they were read. They would give away single sentences."""
        stored = vars(self) | {"counts": coarse_counts(self.counts)}
        return json.dumps(stored, ensure_ascii=False, separators=(",", ":")).encode()

    def segment(self, text: str) -> list[str]:
        """Cut into the likeliest words and names (Viterbi). A character that begins no word stands alone."""
        costs, starts = [0.0], [0]
        for end in range(1, len(text) + 1):
            cost, best = math.inf, end - 1
            for start in range(max(0, end - LONGEST_WORD), end):
                if (word := text[start:end]) in self.words or start == end - 1:
                    total = costs[start] + 13 - math.log(self.counts.get(word, 0) + 0.3)  # -log p, among 400,000 words
                elif text[start] in self.surnames and (name := self.as_name(word)):
                    total = costs[start] + name[1]
                else:
                    continue
                if total < cost:
                    cost, best = total, start
            costs.append(cost)
            starts.append(best)
        words, end = [], len(text)
        while end:
            words.append(text[starts[end] : end])
            end = starts[end]
        return words[::-1]

    def as_name(self, word: str) -> tuple[str, float] | None:
        """王小明 is Wang Xiaoming: a surname, and one or two characters. -log of its chance comes with it."""
        length = 2 if word[:2] in self.surnames else 1
        surname, given = word[:length], word[length:]
        if (
            surname not in self.surnames
            or len(given) not in (1, 2)
            or any(each not in self.given_names for each in given)
        ):
            return None
        sounds, costs = zip(self.surnames[surname], *(self.given_names[each] for each in given), strict=True)
        if sum(costs) > RAREST_NAME * len(costs):
            return None
        apostrophe = "'" if len(given) == 2 and sounds[2][0] in "aeo" else ""  # as in Xi'an
        return f"{sounds[0].title()} {apostrophe.join(sounds[1:]).capitalize()}", NAME_COST + sum(costs)

    def meanings(self, word: str) -> list[Span]:
        return [Span(KINDS[each[0]], word, each[2:]) for each in self.words.get(word, "").split("/") if each]

    def is_rare(self, word: str) -> bool:
        return self.counts.get(word, 0) < RARE

    def split(self, text: str) -> Iterator[str | Span]:
        """The text, with a span in place of each rare word. A name that has no entry is spelled by its sounds."""
        words = self.segment(text)
        at = 0
        while at < len(words):
            end = at
            while end < len(words) and words[end] in self.syllables:
                end += 1
            foreign = words[at:end]
            if len(foreign) > 1 and any(map(self.is_rare, foreign)):
                yield Span("proper", "".join(foreign), "".join(self.syllables[each] for each in foreign).title())
                at = end
            else:
                yield self.look_up(words[at], "".join(words[at + 1 : at + 2]))
                at += 1

    def look_up(self, word: str, next_word: str) -> str | Span:
        if word not in self.words and (name := self.as_name(word)):
            return Span("proper", word, name[0])
        if word in self.surnames and next_word in TITLES and self.counts.get(word, 0) < 100:
            return Span("proper", word, self.surnames[word][0].title())
        meanings = self.meanings(word) if self.is_rare(word) else []
        return meanings[0] if meanings else word

    def inflect(self, span: Span, ending: str) -> str:
        words = span.text.split()
        at = head_of(span.kind, words)
        forms = dict(zip(ENDINGS, self.forms.get(f"{span.kind[0]}:{words[at]}", "").split(), strict=False))
        words[at] = forms.get(ending, words[at])
        return " ".join(words)


def coarse_counts(counts: Mapping[str, int]) -> dict[str, int]:
    """Rare words are left out, and the others' counts rounded down to 6, 24, 96 and so on.

    They are sorted, since their order could tell which word came first in the data.
    """
    common = sorted(word for word, count in counts.items() if count >= RARE)
    return {word: RARE * 4 ** int(math.log2(counts[word] // RARE) / 2) for word in common}


def head_of(kind: str, words: list[str]) -> int:
    """The word of a phrase that is inflected: a verb's first, and a noun's last or the one before "of"."""
    return 0 if kind == "verb" else words.index("of", 1) - 1 if "of" in words[1:] else -1
