"""What `load` returns for a translator."""

import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from minitf_hub import load
from minitf_hub.errors import UserError
from minitf_hub.files.pairs import Hints, Pair, read_corpus
from minitf_hub.generating.sampling import beam_options
from minitf_hub.loading import Loaded
from modeling_minitf.decoding import generate_with
from modeling_minitf.translation import Translation, direction_warning, translate

Glossary = Mapping[str, str] | str | Path  # terms and their translations, or a file of them


class WrongWayRound(UserWarning):
    """Most of the input isn't in the source language."""


class Translator(Loaded):
    def translate(
        self, texts: str | Iterable[str], *, beams: int | None = None, glossary: Glossary | None = None
    ) -> list[Translation]:
        """A translation for each text. One beam is greedy; the default is what the model was saved with."""
        terms = self.read_glossary(glossary) if isinstance(glossary, str | Path) else glossary
        generate = generate_with(self.model, self.tokenizer, **beam_options(beams))
        translations = translate([texts] if isinstance(texts, str) else list(texts), self.tokenizer, generate, terms)
        if warning := direction_warning(translations, self.tokenizer):
            warnings.warn(warning, WrongWayRound, stacklevel=2)
        return translations

    def read_glossary(self, path: str | Path, encoding: str | None = None) -> dict[str, str]:
        """A term with two translations is refused, unless they are synonyms in one entry, where the first counts."""
        if not Path(path).expanduser().is_file():
            raise UserError(f"--glossary {path}: no such file.")
        corpus = read_corpus([str(Path(path).expanduser().absolute())], Hints(self.languages, encoding=encoding))
        terms: dict[str, Pair] = {}
        fold = self.tokenizer.protector().fold
        for pair in (pair for pair in corpus.pairs if pair.source and pair.target):
            first = terms.setdefault(fold(pair.source), pair)
            if first.target.casefold() != pair.target.casefold() and first.line != pair.line:
                raise UserError(
                    f"{pair.file} {pair.line}: {pair.source!r} is {pair.target!r} here and {first.target!r} at "
                    f"{first.line}. A glossary's term is always used, so keep one of them."
                )
        return {pair.source: pair.target for pair in terms.values()}


def load_translator(name: str, **options: Any) -> Translator:
    if not isinstance(loaded := load(name, **options), Translator):
        raise UserError(f"{name} is a language model, and this command needs a translator. Use generate or chat.")
    return loaded
