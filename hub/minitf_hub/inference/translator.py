"""What `load` returns for a translator."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from minitf_hub.console import say
from minitf_hub.corpus.pairs import Hints, Pair, read_corpus
from minitf_hub.errors import UserError
from minitf_hub.inference.engine import RunningModel
from minitf_hub.inference.memory import Memory
from minitf_hub.inference.sampling import search_options, set_seed
from modeling_minitf.text_translation import Hypothesis, Translation, direction_warning, translate

if TYPE_CHECKING:
    from minitf_hub.trace.trace import Trace

Glossary = Mapping[str, str] | str | Path  # terms and their translations, or a file of them


class WrongWayRound(UserWarning):
    """Most of the input isn't in the source language."""


class Translator(RunningModel):
    def translate(
        self,
        texts: str | Iterable[str],
        *,
        beams: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        glossary: Glossary | None = None,
        memory: Memory | str | Path | Sequence[str | Path] | None = None,
        before_batch: Callable[[], None] | None = None,  # called each time that the model is about to run
    ) -> list[Translation]:
        """A translation for each text. One beam is greedy; the default is what the model was saved with."""
        if glossary:
            self.require_languages("A glossary")
        terms = self.read_glossary(glossary) if isinstance(glossary, str | Path) else glossary
        memory = memory if isinstance(memory, Memory) else self.read_memory(memory or ())
        texts = [texts] if isinstance(texts, str) else list(texts)
        approved = list(map(memory.get, texts))
        search = self.engine.search(**search_options(beams, temperature, top_k, top_p))
        if seed is not None:
            set_seed(seed)

        def generate(source_ids: list[list[int]]) -> list[list[Hypothesis]]:
            if before_batch:
                before_batch()
            return search(source_ids)

        rest = [text for text, found in zip(texts, approved, strict=True) if found is None]
        made = iter(translate(rest, self.tokenizer, generate, self.engine.score, terms))
        translations = [next(made) if found is None else Translation(found, from_memory=True) for found in approved]
        if warning := direction_warning(translations, self.tokenizer):
            warnings.warn(warning, WrongWayRound, stacklevel=2)
        return translations

    def require_languages(self, use: str) -> None:
        if self.tokenizer.verbatim:
            raise UserError(f"{use} is for translators. {self.name} takes each line as it is, and has no languages.")

    def explain(self, text: str, **options: Any) -> "Trace":
        """The text's whole way through the model, to the translation that `translate` gives with these options."""
        self.check_traceable(text)
        return self.trace(text, self.translate(text, **options)[0])

    def trace(self, text: str, translation: Translation) -> "Trace":
        from minitf_hub.trace.recording import trace_translation

        beams = max((len(each.candidates) for each in translation.decoded), default=1)
        return trace_translation(
            self.model, self.tokenizer, text, translation, partial(self.engine.search, num_beams=beams)
        )

    def read_memory(self, sources: str | Path | Sequence[str | Path], encoding: str | None = None) -> Memory:
        sources = [sources] if isinstance(sources, str | Path) else sources
        if not sources:
            return Memory()
        self.require_languages("A memory")
        hints = Hints(self.languages, encoding=encoding, encoding_optional=True, verbatim=True)
        return Memory(pair[:2] for pair in translated_pairs(list(map(str, sources)), hints, "all"))

    def read_glossary(self, path: str | Path, encoding: str | None = None) -> dict[str, str]:
        """A term with two translations is refused, unless they are synonyms in one entry, where the first counts."""
        self.require_languages("A glossary")
        if not Path(path).expanduser().is_file():
            raise UserError(f"--glossary {path}: no such file.")
        hints = Hints(self.languages, encoding=encoding, encoding_optional=True)
        terms: dict[str, Pair] = {}
        fold = self.tokenizer.protector().fold
        for pair in translated_pairs([str(Path(path).expanduser().absolute())], hints, "data"):
            first = terms.setdefault(fold(pair.source), pair)
            if first.target.casefold() != pair.target.casefold() and first.line != pair.line:
                raise UserError(
                    f"{pair.file} {pair.line}: {pair.source!r} is {pair.target!r} here and {first.target!r} at "
                    f"{first.line}. A glossary's term is always used, so keep one of them."
                )
        return {pair.source: pair.target for pair in terms.values()}


def translated_pairs(sources: Sequence[str], hints: Hints, purpose: str) -> list[Pair]:
    """The rows of a glossary or a memory that have both sides. A file with none is a mistake."""
    whole, first_half, halves = [], dict[str, Pair](), Counter[str]()
    for pair in read_corpus(sources, hints, purpose).pairs:
        if pair.source.strip() and pair.target.strip():
            whole.append(pair)
        else:
            first_half.setdefault(pair.file, pair)
            halves[pair.file] += 1
    usable_files = {pair.file for pair in whole}
    for file, first in first_half.items():
        if file not in usable_files:
            raise UserError(
                f"{file} {first.line}: one side is empty, as in every row. Fill in both the {hints.languages[0]} and "
                f"the {hints.languages[1]} column, or leave this file out."
            )
        say(f"{file} {first.line}: one side is empty. {halves[file]:,} such row(s) aren't used.")
    return whole
