"""Cutting a line into the single sentences that a translator was trained on, and joining their translations."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import regex

THING = "\ufffc"  # stands for a protected span, inside which nothing is ever cut
UNPRINTABLE = regex.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\ufeff\ud800-\udfff]")
CLOSERS = "\"'”’」』）)\\]》»"
BOUNDARY = regex.compile(
    rf"[。｡！？][。｡！？!?]*[{CLOSERS}]*"  # Chinese and Japanese put no space after a sentence
    rf"|(?<=[\u3040-\u9fff])．(?![．\d])[{CLOSERS}]*"
    rf"|[!?]++[{CLOSERS}]*(?=[\u3040-\u9fff])"
    rf"|[.!?।؟][{CLOSERS}]*(?=\s)"
)
# A full stop after an initial, a title, a dotted form such as "U.S." or a list's number doesn't end a sentence.
ABBREVIATION = regex.compile(
    r"(?:(?<![A-Za-z'’])(?:[A-Za-z]|Mrs?|Ms|Dr|Prof|St|Mt|Jr|Sr|Mme|Sra?|vs|cf|No|Nr|Fig|Inc|Ltd|Co|approx)"
    r"|^\s*\d+)\.$"
)
OPENING, CLOSING = "“「『（(《[【«", "”」』）)》]】»"
COMMA = regex.compile(r"(?<=\S{4})(?:[，；：]|[,;]\s?)(?=\S{4})")
PAUSES = (regex.compile(r"[；;：]|[，、]|[,:]\s"), regex.compile(r"\s"))
# Indentation, and the marks of lists, quotations and headings.
INDENT = regex.compile(r"\s*(?:(?:[-*+–]|#{1,6}|\d{1,3}[.)]|\[[ xX]\])\s+|(?:[>•·●]|\d{1,3}、|[(（]\d{1,3}[)）])\s*)*")
COLUMNS = regex.compile(r"((?<!\s)\s*+[|•]\s*|(?<!\s)\s++·\s+|(?<!\s)(?=\s{3}|\s*\t)\s+)")
# The model has hardly seen a speaker's dash, or a label that ends in a colon or in dots.
LEADING = regex.compile(r"\s*(?:[-–—]+(?![-–—\d])\s*)?")
TRAILING = regex.compile(r"(?r)\s*(?:(?:[:：]|\.{3,}|…+)\s*)?")  # it is matched from the end
ASCII_FORMS = str.maketrans("．。，、！？：；（）【】「」『』《》", "..,,!?:;()[]“”‘’“”")
OPEN = regex.compile(r"[\s|(\[“‘«/–—-]$|(?<!\w)[#@]$")
CLOSED = regex.compile(r"[\s|.,;:!?)\]”’»…/]")


def sentence_ends(text: str) -> Iterator[int]:
    quotes, counted = 0, 0
    for match in BOUNDARY.finditer(text):
        end = match.end()
        quotes, counted = quotes + text.count('"', counted, end), end
        if quotes % 2 and match[0].endswith('"') and not match[0].isascii():
            yield end - 1  # this straight quotation mark opens the next sentence
        elif not ABBREVIATION.search(text[max(0, end - 12) : end]) and not (
            match[0].isascii() and text[end : end + 8].lstrip()[:1].islower()
        ):
            yield end


def split_sentences(text: str) -> list[str]:
    sentences = (text[start:end].strip() for start, end in pairwise([0, *sentence_ends(text), len(text)]))
    return list(filter(None, sentences))


def split_line(line: str) -> Iterator[str]:
    """Sentences, and what stands between them: spaces, a table's bars, and quotation marks that span several."""
    for cell in COLUMNS.split(line):
        for start, end in pairwise([0, *sentence_ends(cell), len(cell)]):
            for part in split_at_strays(cell[start:end]):
                core_start = LEADING.match(part).end()
                core_end = TRAILING.match(part, core_start).start()
                yield from filter(None, (part[:core_start], part[core_start:core_end], part[core_end:]))


def split_at_strays(sentence: str) -> list[str]:
    """The model has hardly seen a quotation mark or a bracket without its partner, or around a whole sentence."""
    if sentence.count('"') % 2:
        before, _, after = sentence.rpartition('"')
        sentence = before + ("“" if after.strip(f"{CLOSERS}.,;。，； ") else "”") + after
    start_of_words = len(sentence) - len(sentence.lstrip(" -–—"))
    end_of_words = len(sentence.rstrip())
    opened: list[int] = []
    strays: list[int] = []
    for match in regex.finditer(f"[{regex.escape(OPENING + CLOSING)}]", sentence):
        if match[0] in OPENING:
            opened.append(match.start())
        elif opened and OPENING.index(sentence[opened[-1]]) == CLOSING.index(match[0]):
            start = opened.pop()
            if not opened and match.end() >= end_of_words and start <= start_of_words:
                strays += [start, match.start()]
        else:
            strays.append(match.start())
    cuts = [cut for at in sorted(opened + strays) for cut in (at, at + 1)]
    return [sentence[start:end] for start, end in pairwise([0, *cuts, len(sentence)])]


def middle_cut(text: str) -> int:
    middle = len(text) // 2
    for pause in PAUSES:
        if places := [match.end() for match in pause.finditer(text, middle // 2, middle + middle // 2)]:
            return min(places, key=lambda place: abs(place - middle))
    return middle


def spaced_out(parts: Iterable[str], spaced: bool) -> Iterator[str]:
    """Add the spaces that the source's script doesn't have. Without spaces, only what would run together gets one."""
    left = ""
    for part in parts:
        if not (left and part):
            gap = False
        elif spaced:
            gap = not OPEN.search(left) and not CLOSED.match(part)
        else:
            gap = bool(regex.fullmatch(r"[A-Za-z0-9_%}][A-Za-z0-9_%${]", left[-1] + part[0], regex.V1))
        yield f" {part}" if gap else part
        left = (left + part)[-2:]
