"""The parts of a text that a translation must keep, and the check that it has."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import regex

from .text_numerals import facts_in, numbers_in
from .text_quantities import Languages, Reading, find_quantities

CHINESE_LANGUAGES = ("zh", "cmn", "yue", "wuu", "lzh", "nan", "hak", "gan", "hsn", "cdo", "cjy")
UNSPACED_LANGUAGES = (*CHINESE_LANGUAGES, "ja", "th", "lo", "km", "my", "shn", "bo", "dz")
CJK = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}ー"
WORD = "A-Za-z0-9_"


def any_of(*patterns: str) -> str:
    return f"(?:{'|'.join(patterns)})"


# Placeholders without a name or a number. They are filled in turn, so they keep their order.
PRINTF_SIZE = r"[-+0#']{0,5}(?:\d{1,9}|\*(?:\d+\$)?)?(?:\.(?:\*(?:\d+\$)?|\d{0,9}))?(?:hh|ll|I64|[hlLqjzt])?"
NOT_A_PERCENTAGE = r"(?:(?<!\d)|(?=%[a-zA-Z](?![a-zA-Z])|%[^a-zA-Z\s]))"
ORDERED = any_of(
    r"%%(?![a-zA-Z])",
    rf"{NOT_A_PERCENTAGE}%{PRINTF_SIZE}(?:[sdiuoxcpfegamn@]|[XFEGASC](?![A-Z_])|<PRI\w{{2,10}}>)",
    r"(?<![\d\s] ?\d|\d |\d)% \d{0,9}(?:\.\d{1,9})?l{0,2}[dif](?![\p{Latin}'])",
    r"\{(?:[:!][^{}\n]{1,20})?\}",
)
NAMED = any_of(
    rf"%(?:\d+\$|\([\w.]{{1,80}}\)|<(?!PRI)\w{{1,80}}>){PRINTF_SIZE}[a-zA-Z@]",  # %1$s, %(name)s, %<count>d
    r"%L?\d{1,3}(?!\d)(?<!\d%L?\d+)|%L?n\b|%[A-Z][A-Z_]+%?",  # Qt's %1 and %L1, and %PRODUCTNAME
    r"(?<!\d)%-?[YyHIMBbjUWZzRTDr](?![A-Za-z])",  # strftime's
    r"\{\{[^{}]{0,200}\}\}|\{%.{0,200}?%\}",  # a template's, and Hugo's shortcodes
    r"[$%#]?\{[^{}\s]{1,80}\}|\{[\w.]{1,40}[:!,][ -z]{1,40}\}",  # {name}, {count: >5}
    rf"\$\([{WORD}]+\)|\$[A-Za-z_][{WORD}]*\$?",
    r"<\d{1,3}/>",  # a translation memory's
)
URL_CHARACTER = r"(?!\]\()[!#-'*-;=?-_a-z~]|\([!-'*-~]{0,200}\)"
URL_WORD = r"(?<=[/=#_-])\p{L}{1,40}(?=[/.&#?_=-]\w|/|[\s，。；）)]|$)"  # Chinese that is inside the address
FOLDER = rf"(?:[{WORD}.-]++|[{CJK}][\w.-]{{0,60}}+)"
LAST_IN_PATH = any_of(
    r"[\w-]{1,60}(?:\.[A-Za-z0-9]{1,8})+", rf"[{CJK}][\w-]{{0,20}}+(?![。！？](?<![\\/]\w{{1,6}}.))", rf"[{WORD}-]*"
)
ADDRESS = any_of(
    rf"(?<![{WORD}])(?:[a-z]{{2,10}}://|www\.|mailto:)(?:{URL_CHARACTER}|{URL_WORD})+(?<![.,;:!?'*\]])",
    rf"(?<![{WORD}.+-])[{WORD}][{WORD}.+-]{{0,63}}@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+",
    rf"(?<![{WORD}])[A-Za-z]:\\(?:{FOLDER}\\){{0,40}}{LAST_IN_PATH}",
    rf"(?:(?<![\w./<])(?:~|\.\.?)/|(?<![{WORD}./<])/[{WORD}.-]++/|(?<![\w./<])/{FOLDER}/)(?:{FOLDER}/){{0,40}}{LAST_IN_PATH}",
    rf"(?<=[\s“\"])[{CJK}][\w-]{{0,30}}\.[a-z][a-z0-9]{{1,3}}(?![{WORD}])",  # a file's name
)
CODE = any_of(
    r"(?::[a-z:]{2,20}:)?(?P<ticks>`{1,3})[^`]{1,2000}(?P=ticks)",  # with the role that reStructuredText gives it
    r"<(?P<element>code|kbd|samp|var)\b[^<>]{0,500}>.{0,2000}?</(?P=element)>",
    r"""<(?P<element>\w+)\b[^<>]{0,500}?\btranslate=["']?no\b[^<>]{0,500}>.{0,2000}?</(?P=element)>""",
    # A formula. The $ of %1$s or of ${name} doesn't end one.
    rf"(?P<dollars>\$\$?)(?=[^$]{{0,300}}[\\^_=])(?![\d\s])[^${CJK}]{{1,300}}"
    r"(?<!\s|[%*]\d{1,2})(?P=dollars)(?![A-Za-z\d{])",
    r"\[\[[^\[\]]{1,200}\]\]|(?<![\w:]):[a-z][a-z0-9_+-]{1,30}:(?![A-Za-z0-9])",  # a wiki link, and :smile:
    r"&(?:[a-z]{2,8}|#\d+|#x[0-9a-fA-F]+);|\\[nrt](?![a-z]{2})",
)
EMOJI = (
    r"(?:[\d#*]\ufe0f?\u20e3|[\p{Extended_Pictographic}\p{Regional_Indicator}]"
    r"[\ufe0f\u200d\p{Emoji_Modifier}\U000e0020-\U000e007f]*)+"
)
# These come out exactly as often as they went in. The last are the characters that we use for ourselves.
STRICT = rf"(?P<exact>{CODE}|{ADDRESS})|(?P<ordered>{ORDERED})|(?P<exact>{NAMED}|{EMOJI}|[①-⓿\ufffc])"
STRICT_SPANS = regex.compile(STRICT)

# File names, flags, and words that have an underscore, a digit or a capital inside them.
IDENTIFIER = rf"""(?x:
    (?<![{WORD}./\\-])
    (?: (?:/|\.(?=[a-z]{{2}})|--?(?=[A-Za-z])|[@\#](?=[A-Za-z]))(?!\d+(?![{WORD}]))[{WORD}]+(?:[./\\-]+[{WORD}]+)*
      | (?=[{WORD}])
        (?!\d+(?:st|nd|rd|th|s)?(?![{WORD}])(?![-.][A-Za-z]*\d|\.[a-z]{{2}})|\d+-[a-z])
        (?![\d.:/-]{{1,200}}+(?![{WORD}.:/-]))
        (?=[{WORD}./\\-]{{0,200}}?(?:_|\d[A-Za-z]|[A-Za-z]-?\d|[a-z][A-Z]|[{WORD}]\.[a-z][a-z0-9]|[{WORD}]{{2}}\.[a-z]|\(\)))
        [{WORD}]+(?:[./\\-][{WORD}]+)*(?:\(\))? ) )"""
UNKNOWN_TAG = r"<[A-Za-z][^<>]{0,80}>"  # <file>, in a command's help. Real tags are gone by now.
SYMBOLS = r"(?:!(?==))?[\p{So}\p{Sm}#*^\\--[~|−]]+"
OPERATOR = regex.compile(SYMBOLS, regex.V1)
IN_A_WORD = regex.compile(rf"(?<=[\w--[{CJK}\p{{Thai}}]])[\w--[{CJK}\p{{Thai}}]]", regex.V1)
IN_A_NUMBER = regex.compile(r"(?<=\d)[.,]\d|(?<=\d[.,]|(?<![\w%])-)\d")
BRACKETS = dict(zip("([（【", ")]）】", strict=True))
ASCII_BRACKETS = str.maketrans("（）【】", "()[]")

GUESSES = ("noun", "verb", "adjective", "proper")
QUANTITIES = ("number", "amount", "discount", "day", "period", "time")


class Span(NamedTuple):
    kind: str  # ordered, exact, name or term; one of QUANTITIES; or one of a dictionary's GUESSES
    source: str
    text: str  # as it should stand in the translation
    parts: tuple["Span", ...] = ()  # where several are written as one, as in %s.%s
    facts: tuple[str, ...] = ()  # a quantity may be worded in any way that holds these

    @property
    def required(self) -> bool:
        return self.kind not in GUESSES


def quantity_span(source: str, reading: Reading) -> Span:
    return Span(reading.kind, source, reading.text, facts=reading.facts)


def script_of(tokens: Iterable[str]) -> str:
    """The letters of the script that most of a vocabulary is in, as the inside of a character class."""
    names = Counter(unicodedata.name(token[-1], "LATIN").split()[0] for token in tokens if token[-1].isalpha())
    name = names.most_common(1)[0][0] if names else "LATIN"
    return CJK if name in ("CJK", "HIRAGANA", "KATAKANA", "HANGUL") else rf"\p{{{name}}}"


class Protector:
    """Finds the spans to keep in one language's text. The `glossary` is by its terms as `fold` gives them."""

    def __init__(
        self, script: str, languages: tuple[str, str], glossary: Mapping[str, str], folding: Mapping[int, int]
    ) -> None:
        self.languages = Languages(*(code.split("-")[0] for code in languages))
        self.folding = folding
        self.spaced = self.languages.target not in UNSPACED_LANGUAGES
        self.glossary = {self.fold(term.strip()): text.strip() for term, text in glossary.items() if term.strip()}
        self.lengths = sorted({len(term) for term in self.glossary}, reverse=True)
        self.initials = {term[0] for term in self.glossary}
        self.letters = regex.compile(rf"[[{script}]&&\p{{L}}]", regex.V1)
        self.things = regex.compile(rf"{STRICT}|(?P<name>{UNKNOWN_TAG}|{IDENTIFIER}|{SYMBOLS})", regex.V1)
        foreign = rf"[\p{{L}}--[{script}]][[\p{{L}}\p{{M}}]--[{script}]]*"
        self.foreign_words = regex.compile(rf"{foreign}(?:[ '’.&-]{foreign})*", regex.V1)

    def fold(self, text: str) -> str:
        """One character for one, so that places stay as they are."""
        return "".join(char if len(lower := char.lower()) > 1 else lower for char in text.translate(self.folding))

    def split(self, text: str) -> list[str | Span]:
        """The text, as the spans and what stands between them. Of two that overlap, the one found first stays."""
        spans: dict[int, Span] = {}
        free = list(text)

        def claim(start: int, span: Span) -> None:
            end = start + len(span.source)
            if "\0" not in free[start:end]:
                spans[start] = span
                free[start:end] = "\0" * (end - start)

        things = list(self.things.finditer(text))
        for match in things:
            if not match["name"]:
                claim(match.start(), Span(kind_of(match), match[0], match[0]))
        inside_names = {at for match in things if match["name"] for at in range(match.start() + 1, match.end())}
        for start, end in self.terms(text):
            if start not in inside_names and end not in inside_names:
                claim(start, Span("term", text[start:end], self.glossary[self.fold(text[start:end])]))
        for match in things:
            claim(match.start(), Span("name", match[0], match[0]))
        for start, end, reading in find_quantities("".join(free), self.languages):
            if not reading.small:
                claim(start, quantity_span(text[start:end], reading))
        for match in self.foreign_words.finditer("".join(free)):
            claim(match.start(), Span("name", match[0], match[0]))

        parts: list[str | Span] = []
        at = 0
        for start, span in sorted(spans.items()):
            gap = text[at:start]
            if parts and (both := glue(parts[-1], gap, span)):
                parts[-1] = both
            else:
                parts += [gap, span]
            at = start + len(span.source)
        return with_brackets([*parts, text[at:]])

    def terms(self, text: str) -> Iterable[tuple[int, int]]:
        """The longest at each place, and where the script has spaces only whole words."""
        folded, start = self.fold(text) if self.glossary else "", 0
        while start < len(folded):
            ends = (start + length for length in self.lengths if folded[start] in self.initials)
            fitting = (end for end in ends if end <= len(text) and folded[start:end] in self.glossary)
            if end := next((end for end in fitting if not (joined(text, start) or joined(text, end))), None):
                yield start, end
            start = end or start + 1

    def spans(self, text: str) -> list[Span]:
        return [part for part in self.split(text) if isinstance(part, Span)]

    def lost(self, spans: Iterable[Span], translation: str) -> list[Span]:
        """The required spans that aren't in the translation. A quantity counts in any wording that has its facts."""
        required = [span for span in atoms(spans) if span.required]
        facts = facts_in(translation, self.languages.target) if any(span.facts for span in required) else Counter()
        missing = []
        seen = Counter[str]()
        for span in required:
            seen[span.text] += 1
            if span.kind in ("exact", "ordered"):
                count = translation.count(span.text)
            else:
                count = len(places_of(span.text, translation))
            if count < seen[span.text] and not (span.facts and use_up(span.facts, facts)):
                missing.append(span)
        return missing

    def keeps(self, whole: Iterable[Span], translation: str) -> bool:
        """Nothing is lost, doubled or out of order, and no placeholder or large number is made up."""
        whole = list(whole)
        spans = atoms(whole)
        if self.lost(spans, translation):
            return False
        given = " ".join(span.text for span in whole if span.required)
        wanted = [(kind_of(match), match[0]) for match in STRICT_SPANS.finditer(given)]
        found = [(kind_of(match), match[0]) for match in STRICT_SPANS.finditer(translation)]
        alone = [(span.kind, span.text) for span in spans]  # a pattern may match one of these, and not its neighbours
        if any(count > max(wanted.count(each), alone.count(each)) for each, count in Counter(found).items()):
            return False
        order = [span.text for span in spans if span.kind == "ordered"]
        if order != [text for _, text in found if text in order]:
            return False
        if not any(span.facts for span in spans):
            return True
        made_up = Counter(numbers_in(translation, self.languages.target)) - Counter(
            numbers_in(given, self.languages.target)
        )
        allowed = {each for span in spans for fact in span.facts for each in fact.split("|")}
        return not any(len(key) > 2 and key.isdigit() and key not in allowed for key in made_up)


def use_up(wanted: Iterable[str], facts: Counter[str]) -> bool:
    for fact in wanted:
        found = next((each for each in fact.split("|") if facts[each] > 0), None)
        if found is None:
            return False
        facts[found] -= 1
    return True


def glue(first: str | Span, gap: str, second: Span) -> Span | None:
    """Two spans with only a sign between them are one thing, and so is `a > 10`. A model would lose the sign."""
    if isinstance(first, str) or len(first.parts) > 50:
        return None
    if any(span.kind == "term" or span.source != span.text for span in (first, second)):
        return None
    beside_an_operator = gap == " " and any(OPERATOR.fullmatch(span.text) for span in (atoms([first])[-1], second))
    if gap.strip("-./:=_#@+*~^\\") and not beside_an_operator:
        return None
    both = first.text + gap + second.text
    return Span("ordered" if "ordered" in (first.kind, second.kind) else "name", both, both, (*atoms([first]), second))


def with_brackets(parts: list[str | Span]) -> list[str | Span]:
    """A span that is alone in its brackets takes them along: [%s], and the shortcut in 关闭(&C)."""
    for at in range(1, len(parts), 2):
        before, span, after = parts[at - 1 : at + 2]
        assert isinstance(before, str) and isinstance(span, Span) and isinstance(after, str)
        opening = regex.search(r"[(\[（【][&_~]?$", before[-2:])
        if opening and after.startswith(BRACKETS[opening[0][0]]):
            source = opening[0] + span.source + after[0]
            text = opening[0].translate(ASCII_BRACKETS) + span.text + after[0].translate(ASCII_BRACKETS)
            bracketed = Span("ordered" if span.kind == "ordered" else "name", source, text, (*atoms([span]),))
            parts[at - 1 : at + 2] = [before.removesuffix(opening[0]), bracketed, after[1:]]
    return parts


def kind_of(match: regex.Match[str]) -> str:
    return "ordered" if match["ordered"] else "exact"


def joined(text: str, at: int) -> bool:
    """Whether this place is inside a word of a script that puts spaces around its words, or inside a number."""
    return bool(IN_A_WORD.match(text, at) or IN_A_NUMBER.match(text, at))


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
