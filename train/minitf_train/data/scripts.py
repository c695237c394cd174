"""Chinese is written in simplified or in traditional characters. A model that is shown both writes a mixture."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import langcodes
from opencc import OpenCC

from minitf_hub.console import say
from minitf_hub.files.languages import primary
from minitf_hub.files.pairs import Corpus
from minitf_hub.files.spool import Spool

SAMPLE = 2000  # sentences
NEARLY_ALL = 0.9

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
    pairs = Spool(pair._replace(target=convert(pair.target)) for pair in corpus.pairs)
    return replace(corpus, pairs=pairs, languages=(source, target))


def is_traditional(texts: list[str]) -> bool:
    """Many sentences are the same in both scripts, and those don't count."""
    to_traditional = converter_to("zh-Hant")
    traditional = sum(map(has_traditional, texts))
    simplified = sum(to_traditional(text) != text for text in texts)
    return traditional > NEARLY_ALL * (traditional + simplified)
