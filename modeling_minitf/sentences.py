"""Cutting text into the single sentences that a translator was trained on."""

import re
from collections.abc import Callable

CLOSERS = "\"'”’」』）)\\]》»"
BOUNDARY = re.compile(
    rf"[。｡！？][。｡！？!?]*[{CLOSERS}]*"  # Chinese and Japanese put no space after a sentence
    rf"|[!?]+[{CLOSERS}]*(?=[\u3040-\u9fff])"
    rf"|[.!?।؟][{CLOSERS}]*(?=\s)"
)
# A full stop after an initial, a title, a dotted form such as "U.S." or a list's number doesn't end a sentence.
ABBREVIATION = re.compile(
    r"(?:(?<![A-Za-z'’])(?:[A-Za-z]|Mrs?|Ms|Dr|Prof|St|Mt|Jr|Sr|Mme|Sra?|vs|cf|No|Nr|Fig|Inc|Ltd|Co|approx)"
    r"|^\s*\d+)\.$"
)
QUOTES = tuple(zip("“「『（(《", "”」』）)》", strict=True))
MAX_QUOTE = 200  # characters; an opening mark further back than this is taken to be a stray one
PAUSES = (re.compile(r"[；;：]|[，、]|[,:]\s"), re.compile(r"\s"))


def split_sentences(text: str) -> list[str]:
    """Split one line. A sentence inside quotation marks or brackets stays with the one around it."""
    sentences, start = [], 0
    for match in BOUNDARY.finditer(text):
        end = match.end()
        recent = text[max(start, end - MAX_QUOTE) : end]
        following = text[end : end + 8].lstrip()[:1]
        quoting = any(recent.rfind(opening) > recent.rfind(closing) for opening, closing in QUOTES)
        if recent.count('"') % 2 and recent.endswith('"') and not match[0].isascii():
            end -= 1  # this straight quotation mark opens the next sentence
        elif (
            quoting
            or recent.count('"') % 2
            or ABBREVIATION.search(recent)
            or (match[0].isascii() and following.islower())
        ):
            continue
        sentences.append(text[start:end])
        start = end
    sentences.append(text[start:])
    return [sentence.strip() for sentence in sentences if sentence.strip()]


def split_to_fit(text: str, fits: Callable[[str], bool]) -> list[str]:
    """Halve a sentence until each part fits: near its middle at a comma, failing that at a space, or anywhere."""
    if len(text) <= 1 or fits(text):
        return [text] if text else []
    middle = len(text) // 2
    cut = middle
    for pause in PAUSES:
        if places := [match.end() for match in pause.finditer(text, middle // 2, middle + middle // 2)]:
            cut = min(places, key=lambda place: abs(place - middle))
            break
    return split_to_fit(text[:cut].strip(), fits) + split_to_fit(text[cut:].strip(), fits)
