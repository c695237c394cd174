"""Chinese is written in simplified or in traditional characters. A model that is shown both writes a mixture."""

import unicodedata
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import langcodes
from opencc import OpenCC

from minitf_hub.console import say
from minitf_hub.corpus.pairs import Corpus
from minitf_hub.formats.arrow_rows import ArrowRows
from minitf_hub.languages import primary

SAMPLE = 2000  # sentences
NEARLY_ALL = 0.9
HAN_BLOCKS = (range(0x3400, 0xA000), range(0xF900, 0xFB00), range(0x20000, 0x2FA20))
WIDTH_FORMS = (0x3000, *range(0xFF01, 0xFFEF))
# OpenCC leaves these alone when they stand by themselves, but simplified text nearly always has the second form.
VARIANTS = {"著": "着", "妳": "你", "牠": "它"}

opencc = cache(OpenCC)


def has_traditional(text: str) -> bool:
    return opencc("t2s").convert(text) != text


def converter_to(language: str) -> Callable[[str], str]:
    """A plain `zh` is simplified. A sentence that is in the right script already is left exactly as it is."""
    wanted = langcodes.get(language).maximize()

    def to_simplified(text: str) -> str:
        return opencc("tw2s").convert(text) if has_traditional(text) else text

    def to_traditional(text: str) -> str:
        standard = "s2hk" if wanted.territory in ("HK", "MO") else "s2tw"
        return text if has_traditional(text) else opencc(standard).convert(text)

    return to_traditional if wanted.script == "Hant" else to_simplified


def in_one_script(corpus: Corpus, is_named: bool) -> Corpus:
    """Convert Chinese targets to the script of their language. Unless that `is_named`, the targets have a say."""
    source, target = corpus.languages
    if primary(target) != "zh":
        return corpus
    sample = [pair.target for pair in corpus.pairs[:: len(corpus.pairs) // SAMPLE + 1]]
    if target == "zh" and not is_named and is_traditional(sample):
        target = "zh-Hant"
    convert = converter_to(target)
    if share := sum(convert(text) != text for text in sample) / len(sample):
        say(f"About {share:.0%} of the targets are converted to the script of {target}. --no-one-script keeps them.")
    pairs = ArrowRows(pair._replace(target=convert(pair.target)) for pair in corpus.pairs)
    return replace(corpus, pairs=pairs, languages=(source, target))


def is_traditional(texts: list[str]) -> bool:
    """Many sentences are the same in both scripts, and those don't count."""
    to_traditional = converter_to("zh-Hant")
    traditional = sum(map(has_traditional, texts))
    simplified = sum(to_traditional(text) != text for text in texts)
    return traditional > NEARLY_ALL * (traditional + simplified)


@cache
def chinese_folding() -> dict[str, str]:
    """Traditional to simplified, and full- or half-width to ordinary, one character for one."""
    han = [chr(code) for block in HAN_BLOCKS for code in block]
    table = dict(zip(han, OpenCC("t2s").convert("\n".join(han)).split("\n"), strict=True)) | VARIANTS
    table |= {chr(code): unicodedata.normalize("NFKC", chr(code)) for code in WIDTH_FORMS}
    table = {old: new for old, new in table.items() if new != old and len(new) == 1}
    return {old: table.get(new, new) for old, new in table.items()}  # a few simplified forms simplify once more


def folding_for(language: str) -> dict[str, str]:
    """The table for source text in this language. Japanese shares characters with Chinese, but not their meanings."""
    return chinese_folding() if primary(language) == "zh" else {}
