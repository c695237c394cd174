"""The parts of a text that a translation should carry over unchanged: URLs, tags, placeholders and numbers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

PLACEHOLDER = re.compile(
    r"""
      (?:https?://|www\.)[!#-;=?-~]*[\w/]       # a URL, less the punctuation after it
    | </?[A-Za-z][^<>]{0,200}>                  # <b>
    | \{\{[^{}]{0,80}\}\} | \$?\{[^{}\s]{0,80}\}  # {{ name }}, {name}, ${name}
    | %[A-Z][A-Z_]+ | %\d+\b(?![$.]\w)          # %PRODUCTNAME, %1
    | (?<!\d)%(?:\d+\$|\(\w+\))?[-+0#]?\d*(?:\.\d+)?l{0,2}[sdifuxXegc@]  # %s, %1$d, %(name)s, %.2f
    | \$\(\w+\) | \$[A-Za-z_]\w*\$?             # $(ARG1), $name
    | \d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)? | \d+(?:\.\d+)*
    """,
    re.VERBOSE | re.ASCII,
)


def find(text: str) -> Counter[str]:
    """Full-width digits count as ordinary ones, and 1,000 as 1000."""
    found = PLACEHOLDER.findall(unicodedata.normalize("NFKC", text))
    return Counter(item.replace(",", "") if item[0].isdigit() else item for item in found)


def lost(source: str, translation: str) -> list[str]:
    return list((find(source) - find(translation)).elements())


def share_kept(sources: Sequence[str], translations: Sequence[str]) -> float | None:
    """None if the sources have nothing to keep."""
    total = sum(find(source).total() for source in sources)
    missing = sum(len(lost(source, translation)) for source, translation in zip(sources, translations, strict=True))
    return round(1 - missing / total, 4) if total else None
