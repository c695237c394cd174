"""What `load` returns for a translator, and the check that a translation has kept what it should."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from minitf_hub import load
from minitf_hub.errors import UserError
from minitf_hub.files.pairs import tidy
from minitf_hub.generating.sampling import beam_options
from minitf_hub.loading import Loaded
from modeling_minitf.translation import Translation, generate_with, translate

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


class Translator(Loaded):
    def translate(self, texts: str | Iterable[str], *, beams: int | None = None) -> list[Translation]:
        """A translation for each text. One beam is greedy; the default is what the model was saved with."""
        sources = ["\n".join(map(tidy, text.split("\n"))) for text in ([texts] if isinstance(texts, str) else texts)]
        generate = generate_with(self.model, self.tokenizer, **beam_options(beams))
        return list(map(with_warnings, sources, translate(sources, self.tokenizer, generate)))


def with_warnings(source: str, translation: Translation) -> Translation:
    warnings = [] if translation.finished else ["the translation reached the model's length limit before it ended."]
    if missing := lost(source, translation.text):
        warnings.append(f"the translation lost {'  '.join(missing)}")
    return replace(translation, warnings=tuple(warnings))


def load_translator(name: str, base: str | None = None) -> Translator:
    if not isinstance(loaded := load(name, base=base), Translator):
        raise UserError(f"{name} is a language model, and this command needs a translator. Use generate or chat.")
    return loaded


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
