"""The parts of a text that a translation must keep, and the check that it has."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import NamedTuple

import regex

from .text_numerals import CURRENCIES, CURRENCY, NUMBER, NUMBERS, render, value_of, values_in

CHINESE_LANGUAGES = ("zh", "cmn", "yue", "wuu", "lzh", "nan", "hak", "gan", "hsn", "cdo", "cjy")
UNSPACED_LANGUAGES = (*CHINESE_LANGUAGES, "ja", "th", "lo", "km", "my", "shn", "bo", "dz")
CJK = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}ー"
WORD = "A-Za-z0-9_"

# These come out exactly as often as they went in, and those of the first two kinds in the same order.
STRICT = rf"""
    (?P<ordered> %%(?![a-zA-Z]) | \{{(?:[:!][^{{}}\s]{{1,20}})?\}}
      | (?:(?<!\d)|(?=%[a-zA-Z](?![a-zA-Z])|%[^a-zA-Z\s]))
        %[-+0\#']{{0,5}}(?:\d{{1,9}}|\*)?(?:\.(?:\d{{0,9}}|\*))?(?:hh|ll|I64|[hlLqjzt])?
        (?:[sdiuoxcpfegamn@]|[XFEGASC](?![A-Z_]))
      | (?<![\d\s]\ ?\d|\d\ |\d)%\ \d{{0,9}}(?:\.\d{{1,9}})?l{{0,2}}[dif](?![\p{{Latin}}']) )
  | (?P<tag> </?[A-Za-z][^<>]{{0,500}}> | </?\d{{1,3}}/?> | <!--.{{0,500}}?--> | \{{\\[^{{}}]{{1,80}}\}} | \*\*+ | ~~
      | !?\[(?=[^\[\]]{{0,300}}\]\([^()\s]) | \]\((?:[^()]|\([^()\s]{{0,200}}\)){{1,2000}}\)
      | (?:[\d\#*]\ufe0f?\u20e3|[\p{{Extended_Pictographic}}\p{{Regional_Indicator}}]
           [\ufe0f\u200d\p{{Emoji_Modifier}}\U000e0020-\U000e007f]*)+ )
  | (?P<exact> (?P<ticks>`{{1,3}})[^`]{{1,2000}}(?P=ticks)
      | (?<![{WORD}])(?:[a-z]{{2,10}}://|www\.|mailto:)
        (?:[!\#-'*-;=?-_a-z~]|\([!-'*-~]{{0,200}}\)|(?<=[/=])\p{{L}}{{1,40}}(?=[/.&]\w|\s|$))+(?<![.,;:!?'*\]])
      | (?<![{WORD}.+-])[{WORD}][{WORD}.+-]{{0,63}}@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+
      | \{{\{{[^{{}}]{{0,200}}\}}\}} | \{{%.{{0,200}}?%\}} | [$%\#]?\{{[^{{}}\s]{{1,80}}\}}
      | \$\([{WORD}]+\) | \$[A-Za-z_][{WORD}]*\$?
      | %(?:\d+\$|\([{WORD}]+\))[-+0\#']{{0,5}}(?:\d+|\*\d+\$)?(?:\.(?:\d+|\*\d+\$))?(?:hh|ll|[hlLqjzt])?[a-zA-Z@]
      | %[A-Z][A-Z_]+%? | (?<!\d)%\d+(?!\d) | &(?:[a-z]{{2,8}}|\#\d+|\#x[0-9a-fA-F]+); | \\[nrt](?![a-z]{{2}})
      | [①-⓿\ufffb\ufffc] )
"""
# File names, paths, flags, and words that have an underscore, a digit or a capital inside them.
IDENTIFIER = rf"""
    (?<![{WORD}./\\-])
    (?: (?:[A-Za-z]:\\|~?/|\.\.?/|\.(?=[a-z]{{2}})|--?(?=[A-Za-z])|[@\#](?=[A-Za-z]))[{WORD}]+(?:[./\\-]+[{WORD}]+)*
      | (?=[{WORD}])
        (?!\d+(?:st|nd|rd|th|s)?(?![{WORD}])(?![-.][A-Za-z]*\d|\.[a-z]{{2}})|\d+-[a-z])
        (?![\d.:/-]{{1,200}}+(?![{WORD}.:/-]))
        (?=[{WORD}./\\-]{{0,200}}?(?:_|\d[A-Za-z]|[A-Za-z]-?\d|[a-z][A-Z]|[{WORD}]\.[a-z][a-z0-9]|[{WORD}]{{2}}\.[a-z]|\(\)))
        [{WORD}]+(?:[./\\-][{WORD}]+)*(?:\(\))? )
  | [\p{{So}}\p{{Sm}}--[~|<>−]]+
"""
STRICT_SPANS = regex.compile(STRICT, regex.VERBOSE)
NUMBER_STARTS = regex.compile(r"(?<!\d[.,]?|(?<![\w%])-)")
NUMBER_ENDS = regex.compile(r"(?![.,]?\d)")


class Span(NamedTuple):
    kind: str  # ordered, tag, exact, name, term, number or money; or a dictionary's noun, verb, adjective or proper
    source: str
    text: str  # as it should stand in the translation
    parts: tuple["Span", ...] = ()  # where several are written as one, as in %s.%s

    @property
    def required(self) -> bool:
        return self.kind not in ("noun", "verb", "adjective", "proper")


def script_of(tokens: Iterable[str]) -> str:
    """The letters of the script that most of a vocabulary is in, as the inside of a character class."""
    names = Counter(unicodedata.name(token[-1], "LATIN").split()[0] for token in tokens if token[-1].isalpha())
    name = names.most_common(1)[0][0] if names else "LATIN"
    return CJK if name in ("CJK", "HIRAGANA", "KATAKANA", "HANGUL") else rf"\p{{{name}}}"


class Protector:
    """Finds the spans to keep in one language's text. The `glossary` is by its terms as `fold` gives them."""

    def __init__(self, script: str, target_lang: str, glossary: Mapping[str, str], folding: Mapping[int, int]) -> None:
        self.target_lang, self.folding = target_lang.split("-")[0], folding
        self.spaced = self.target_lang not in UNSPACED_LANGUAGES
        self.glossary = {self.fold(term.strip()): text.strip() for term, text in glossary.items() if term.strip()}
        self.letters = regex.compile(rf"[[{script}]&&\p{{L}}]", regex.V1)
        self.first = regex.compile(rf"{STRICT}|(?P<name>{IDENTIFIER})", regex.VERBOSE | regex.V1)
        foreign = rf"[\p{{L}}--[{script}]][[\p{{L}}\p{{M}}]--[{script}]]*"
        self.second = regex.compile(
            rf"(?P<name>{foreign}(?:[\ '’.&-]{foreign})*[+\#]*)|{NUMBER}", regex.VERBOSE | regex.V1
        )
        self.lengths = sorted({len(term) for term in self.glossary}, reverse=True)
        self.initials = {term[0] for term in self.glossary}

    def fold(self, text: str) -> str:
        """One character for one, so that places stay as they are."""
        return "".join(char if len(lower := char.lower()) > 1 else lower for char in text.translate(self.folding))

    def split(self, text: str) -> list[str | Span]:
        """The text, as the spans and what stands between them. A term outranks all but a strict span around it."""
        found: list[tuple[int, int, str]] = [
            (match.start(), match.end(), kind_of(match)) for match in self.first.finditer(text)
        ]
        for start, end in self.terms(text):
            touched = [each for each in found if each[0] < end and each[1] > start]
            if all(kind == "name" and start <= left and right <= end for left, right, kind in touched):
                found = [each for each in found if each not in touched] + [(start, end, "term")]
        edges = [0, *(edge for start, end, _ in sorted(found) for edge in (start, end)), len(text)]
        for between in zip(edges[::2], edges[1::2], strict=True):
            found += [(match.start(), match.end(), kind_of(match)) for match in self.second.finditer(text, *between)]

        parts: list[str | Span] = []
        at = 0
        for start, end, kind in sorted(found):
            source = wanted = text[start:end]
            if kind == "term":
                wanted = self.glossary[self.fold(source)]
            elif kind == "number":
                wanted = render(source, self.target_lang)
                if wanted.endswith(
                    ("月", "份")
                ):  # only English months are known, so here the model translates the word
                    source = wanted = source.rstrip("月份 ")
                    wanted, end = render(source, self.target_lang), start + len(source)
            span, gap = Span(kind, source, wanted), text[at:start]
            if parts and (both := glue(parts[-1], gap, span)):
                parts[-1] = both
            else:
                parts += [gap, span]
            at = end
        return [*parts, text[at:]]

    def terms(self, text: str) -> Iterable[tuple[int, int]]:
        """The longest at each place, and where the script has spaces only whole words."""
        folded, start = self.fold(text) if self.glossary else "", 0
        while start < len(folded):
            ends = (start + length for length in self.lengths if folded[start] in self.initials)
            fitting = (end for end in ends if end <= len(text) and folded[start:end] in self.glossary)
            if end := next((end for end in fitting if not (joined(text, start) or joined(text, end))), None):
                yield start, end
            start = end or start + 1

    def with_currencies(self, parts: list[str | Span]) -> list[str | Span]:
        """A sum and its currency become one span. Corpora often turn 元 into dollars, which changes the sum."""
        if self.target_lang != "en":
            return parts
        parts = list(parts)
        for at, (span, rest) in enumerate(pairwise(parts)):
            if isinstance(span, str) or span.kind != "number" or not isinstance(rest, str):
                continue
            if found := CURRENCY.match(self.fold(rest)):
                name = CURRENCIES[found[1]].removesuffix("s" * (span.text == "1"))
                parts[at] = Span("money", span.source + rest[: found.end()], f"{span.text} {name}")
                parts[at + 1] = rest[found.end() :]
        return parts

    def spans(self, text: str) -> list[Span]:
        return [part for part in self.split(text) if isinstance(part, Span)]


def glue(first: str | Span, gap: str, second: Span) -> Span | None:
    """Two spans with only a sign between them are one thing, and a model would lose the sign."""
    if isinstance(first, str) or gap.strip("-./:=_#@+*~^\\") or len(first.parts) > 50:
        return None
    if any(span.kind in ("tag", "term") or span.source != span.text for span in (first, second)):
        return None
    both, kind = first.text + gap + second.text, "ordered" if "ordered" in (first.kind, second.kind) else "name"
    return Span(kind, both, both, (*atoms([first]), second))


def kind_of(match: regex.Match[str]) -> str:
    groups = match.groupdict()
    return next((kind for kind in ("ordered", "tag", "exact", "name") if groups.get(kind)), "number")


def joined(text: str, at: int) -> bool:
    """Whether this place is inside a word of a script that puts spaces around its words."""
    return at > 0 and bool(regex.fullmatch(rf"[\w--[{CJK}\p{{Thai}}]]{{2}}", text[at - 1 : at + 1], regex.V1))


def places_of(part: str, text: str) -> list[int]:
    """Where it stands by itself, and not as a piece of a longer word or number."""
    found, at = [], text.find(part)
    while at >= 0:
        if not (joined(text, at) or joined(text, at + len(part))):
            found.append(at)
        at = text.find(part, at + len(part))
    return found


def atoms(spans: Iterable[Span]) -> list[Span]:
    return [part for span in spans for part in span.parts or [span]]


def lost(spans: Iterable[Span], translation: str) -> list[Span]:
    """The required spans that aren't in the translation. A number counts in any form that has its value."""
    missing, seen = [], Counter[str]()
    values = None
    for span in atoms(spans):
        key = value_of(span.source) if span.kind == "number" else span.text
        seen[key] += 1
        if span.kind == "number":
            values = values_in(translation) if values is None else values
            count = max(values[key], count_standing_alone(span.text, translation))
        else:
            count = len(places_of(key, translation)) if span.kind in ("name", "term") else translation.count(key)
        if span.required and count < seen[key]:
            missing.append(span)
    return missing


def count_standing_alone(number: str, text: str) -> int:
    """How often it is in the text as a whole number, with no further digits and no sign that it didn't have."""
    if not number[-1].isdigit():
        return 0
    count, at = 0, text.find(number)
    while at >= 0:
        end = at + len(number)
        count += bool(NUMBER_STARTS.match(text, at) and NUMBER_ENDS.match(text, end))
        at = text.find(number, end)
    return count


def keeps(whole: Iterable[Span], translation: str) -> bool:
    """Nothing is lost, doubled or out of order, and no placeholder or large number is made up."""
    spans = atoms(whole)
    wanted = [(span.kind, span.text) for span in spans if span.kind in ("ordered", "tag", "exact")]
    found = [(kind_of(match), match[0]) for match in STRICT_SPANS.finditer(translation)]
    wanted += [(kind_of(m), m[0]) for s in spans if s.kind == "term" for m in STRICT_SPANS.finditer(s.text)]
    if Counter(wanted) != Counter(found) or lost(spans, translation):
        return False
    order = [span.text for span in spans if span.kind in ("ordered", "tag")]
    if order != [text for kind, text in found if kind != "exact" and text in order]:
        return False
    if not any(span.kind == "number" for span in spans):
        return True
    given = " ".join(span.text for span in spans)
    large = [Counter(value_of(m[0]) for m in NUMBERS.finditer(text)) for text in (translation, given)]
    return not any(len(value) > 2 and value.isdigit() for value in large[0] - large[1])
