"""From texts to their translations. The command line, the pipeline, the demo, scoring and exports all come here."""

import math
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from typing import NamedTuple, TypeVar

import regex

from .text_marks import MARKS, SIGNS, fill, takes_a_number_for_a_noun
from .text_protected import CJK, STRICT_SPANS, Span, keeps
from .text_sentences import ASCII_FORMS, COMMA, INDENT, TAG, THING, UNPRINTABLE, join, middle_cut, split_line
from .tokenization_minitf import MiniTFTokenizer

MASK = regex.compile(f"[{THING}{TAG}]")
AROUND_MASKS = regex.compile(rf"((?<![^\p{{L}}\p{{M}}])[^\p{{L}}\p{{M}}{THING}{TAG}]*+[{THING}{TAG}][^\p{{L}}]*)")
UNFINISHED = "the translation reached the model's length limit before it ended."
IN_PARTS = "the model couldn't place all that must be kept, so the text around it was translated in parts."
BATCH_SENTENCES, BATCH_TOKENS = 64, 2048

T = TypeVar("T")


class Hypothesis(NamedTuple):
    ids: list[int]
    log_probability: float  # the mean over its tokens


Generate = Callable[[list[list[int]]], list[list[Hypothesis]]]  # each source's candidates, the best first


@dataclass(frozen=True)
class Translation:
    text: str
    score: float = 1.0  # from 0 to 1: the geometric mean of the tokens' probabilities, in the least likely sentence
    finished: bool = True  # False if the model reached its length limit before it ended a sentence
    in_parts: bool = False  # whether the fallback was used
    foreign: bool = False  # it has words, but none in the source language's script
    from_memory: bool = False

    @property
    def warnings(self) -> list[str]:
        warnings = []
        if not self.finished:
            warnings.append(UNFINISHED)
        if self.in_parts:
            warnings.append(IN_PARTS)
        return warnings


class Masked(NamedTuple):
    """A text in which one character stands for each span."""

    text: str
    spans: tuple[Span, ...]

    @classmethod
    def of(cls, parts: Iterable[str | Span]) -> "Masked":
        parts = list(parts)  # as remote code, the tokenizer has a copy of the class Span, so only `str` is tested for
        text = "".join(part if isinstance(part, str) else TAG if part.kind == "tag" else THING for part in parts)
        return cls(text, tuple(part for part in parts if not isinstance(part, str)))

    def cut(self, texts: Iterable[str]) -> list["Masked"]:
        spans = iter(self.spans)
        return [Masked(text, tuple(islice(spans, text.count(THING) + text.count(TAG)))) for text in texts]

    def unmask(self, texts: Iterable[str]) -> str:
        return "".join(chain.from_iterable(zip(MASK.split(self.text), [*texts, ""], strict=True)))


Sentence = list[str | Masked]  # text that is final, and text for the model


def translate(
    texts: Sequence[str], tokenizer: MiniTFTokenizer, generate: Generate, glossary: Mapping[str, str] | None = None
) -> list[Translation]:
    """Translate each text sentence by sentence, and keep its lines, their layout, and what must be kept."""
    batch = TranslationBatch(tokenizer, generate, glossary or {})
    documents = [[batch.plan(line) for line in UNPRINTABLE.sub("", text).split("\n")] for text in texts]
    batch.decode(part for lines in documents for line in lines for sentence in line for part in sentence)
    batch.decode((part for parts in batch.fallbacks.values() for part in parts), last_resort=True)

    translations = []
    for text, lines in zip(texts, documents, strict=True):
        done = [part for line in lines for sentence in line for part in sentence if isinstance(part, Masked)]
        results = [
            batch.results[each] for part in done for each in batch.fallbacks.get(part, [part]) if each in batch.results
        ]
        translations.append(
            Translation(
                text="\n".join(join(map(batch.assemble, line), batch.protector.spaced) for line in lines),
                score=min((result.score for result in results), default=1.0),
                finished=all(result.finished for result in results),
                in_parts=any(part in batch.fallbacks for part in done),
                foreign=not batch.protector.letters.search(text) and any(map(str.isalpha, STRICT_SPANS.sub("", text))),
            )
        )
    return translations


def direction_warning(translations: Sequence[Translation], tokenizer: MiniTFTokenizer) -> str | None:
    if 2 * sum(each.foreign for each in translations) <= sum(bool(each.text.strip()) for each in translations):
        return None
    return (
        f"Most of the input has nothing in the script of {tokenizer.source_lang}, and came back unchanged. This model "
        f"translates {tokenizer.source_lang} to {tokenizer.target_lang}. Is it the wrong way round?"
    )


def batches(source_ids: Mapping[T, list[int]]) -> Iterator[list[T]]:
    """Group sentences of like length, since a batch takes as long as its longest sentence."""
    batch: list[T] = []
    for sentence in sorted(source_ids, key=lambda sentence: len(source_ids[sentence])):
        if batch and (len(batch) == BATCH_SENTENCES or (len(batch) + 1) * len(source_ids[sentence]) > BATCH_TOKENS):
            yield batch
            batch = []
        batch.append(sentence)
    if batch:
        yield batch


class TranslationBatch:
    """One call's work. Each different sentence goes to the model once."""

    def __init__(self, tokenizer: MiniTFTokenizer, generate: Generate, glossary: Mapping[str, str]) -> None:
        self.tokenizer, self.generate, self.protector = tokenizer, generate, tokenizer.protector(glossary)
        self.dictionary, self.encode = tokenizer.dictionary, cache(self.source_ids)
        self.results: dict[str | Masked, Translation] = {}
        self.fallbacks: dict[Masked, Sentence] = {}

    def plan(self, line: str) -> list[Sentence]:
        indent = INDENT.match(line)[0]
        found = self.protector.split(unicodedata.normalize("NFC", line[len(indent) :]))
        masked = Masked.of(self.protector.with_currencies(found) if self.tokenizer.marks else found)
        words = [masked.text, *(span.source for span in masked.spans if span.kind in ("number", "money"))]
        if not any(map(self.protector.letters.search, words)) and all(span.kind != "term" for span in masked.spans):
            return [[line]]
        parts = masked.cut(split_line(masked.text))
        sentences = [self.fit(self.look_up(part)) for part in parts]
        if not self.protector.spaced:  # a space between sentences belongs to the source's script
            between = [
                at
                for at in range(1, len(parts) - 1)
                if parts[at].text == " " and parts[at - 1].text[-1] not in (TAG, THING)
            ]
            sentences = [[] if at in between else sentence for at, sentence in enumerate(sentences)]
        return [[indent], *sentences]

    def look_up(self, masked: Masked) -> Masked:
        if not self.dictionary:
            return masked
        stretches = map(self.dictionary.split, MASK.split(self.tokenizer.fold(masked.text)))
        spans: list[Span | str] = [*masked.spans, ""]
        return Masked.of(part for stretch, span in zip(stretches, spans, strict=True) for part in (*stretch, span))

    def fit(self, masked: Masked) -> Sentence:
        """Cut what is longer than the model can take or, at a comma, than it is used to."""
        if not self.protector.letters.search(masked.text):
            text = masked.text
            if self.protector.spaced and self.tokenizer.script == CJK:
                text = regex.sub(rf"[,;:.!?](?={THING})", r"\g<0> ", text.translate(ASCII_FORMS))
            parts = chain.from_iterable(zip(MASK.split(text), [*(span.text for span in masked.spans), ""], strict=True))
            return [join(parts, spaced=False) if self.protector.spaced else "".join(parts)]
        length = len(self.encode(masked)) if len(masked.spans) <= len(MARKS) else math.inf
        commas = [match.span() for match in COMMA.finditer(masked.text)]
        if commas and length > (self.tokenizer.usual_length or math.inf):
            start, end = min(commas, key=lambda comma: abs(comma[0] - len(masked.text) / 2))
        elif length > self.tokenizer.model_max_length and len(masked.text) > 1:
            start = end = middle_cut(masked.text)
        else:
            return [masked]
        halves = masked.cut([masked.text[:start].strip(), masked.text[start:end], masked.text[end:].strip()])
        return [part for half in halves for part in self.fit(half)]

    def source_ids(self, masked: Masked) -> list[int]:
        marks = (SIGNS[span.kind] + mark for span, mark in zip(masked.spans, MARKS, strict=False))
        text = masked.unmask(marks if self.tokenizer.marks else (span.source for span in masked.spans))
        return self.tokenizer.encode(" ".join(text.split()), verbose=False)

    def decode(self, parts: Iterable[str | Masked], last_resort: bool = False) -> None:
        """Take each sentence's best candidate that keeps everything. Where none does, plan the fallback."""
        source_ids = {
            part: self.encode(part) for part in parts if isinstance(part, Masked) and part not in self.results
        }
        for batch in batches(source_ids):
            for part, hypotheses in zip(batch, self.generate([source_ids[part] for part in batch]), strict=True):
                if any(span.kind == "number" for span in part.spans):
                    hypotheses.sort(
                        key=lambda each: takes_a_number_for_a_noun(self.tokenizer.decode(each.ids), part.spans)
                    )
                candidates = (self.candidate(part, hypothesis) for hypothesis in hypotheses)
                if best := next((each for each in candidates if keeps(part.spans, each.text)), None):
                    self.results[part] = best
                elif last_resort or not any(span.required for span in part.spans):
                    self.results[part] = self.candidate(part, hypotheses[0], bare=True)
                else:
                    self.fallbacks[part] = self.between_spans(part)

    def candidate(self, masked: Masked, hypothesis: Hypothesis, bare: bool = False) -> Translation:
        """`bare` removes whatever looks like a placeholder, since the source had none."""
        # A model can spell out a line break, which would shift every later line of a file.
        text = " ".join(UNPRINTABLE.sub("", self.tokenizer.decode(hypothesis.ids, skip_special_tokens=True)).split())
        if self.tokenizer.marks:
            text = fill(text, masked.spans, self.dictionary, english=self.protector.target_lang == "en")
        while bare and STRICT_SPANS.search(text):
            text = STRICT_SPANS.sub("", text)
        return Translation(
            " ".join(text.split()) if bare else text.strip(),
            math.exp(hypothesis.log_probability),
            self.tokenizer.eos_token_id in hypothesis.ids,
        )

    def between_spans(self, masked: Masked) -> Sentence:
        """The fallback, which can't fail: the spans stay where they are, and the words between them are translated."""
        spans: list[Span | str] = [span if span.required else span.source for span in masked.spans]
        masked = Masked.of(chain.from_iterable(zip(MASK.split(masked.text), [*spans, ""], strict=True)))
        return [part for each in masked.cut(AROUND_MASKS.split(masked.text)) for part in self.fit(self.look_up(each))]

    def assemble(self, sentence: Sentence) -> str:
        """The model takes each part for a whole sentence, and gives it a capital and a full stop."""
        parts = [
            each
            for part in sentence
            for each in (self.fallbacks.get(part, [part]) if isinstance(part, Masked) else [part])
            if each
        ]
        texts = []
        for at, part in enumerate(parts):
            text = self.results[part].text if isinstance(part, Masked) else part
            if isinstance(part, Masked) and len(parts) > 1:
                text = self.as_clause(text, part, first=at == 0, last=at == len(parts) - 1)
            texts.append(text)
        return join(texts, self.protector.spaced)

    def as_clause(self, text: str, source: Masked, first: bool, last: bool) -> str:
        if not any(span.required for span in source.spans):
            text = regex.sub(r"[%{}<>$`\\&*]|\d{3,}", "", text)  # these could change what a span beside them means
        if not last:
            text = regex.sub(r"(?<![.?!。])[.?!。,]$", "", text)
        word = regex.match(r"\p{Lu}\p{Ll}*\b", text)
        if not first and word and word[0] != "I" and not any(span.text.startswith(word[0]) for span in source.spans):
            is_common = len(self.tokenizer(text_target=f" {word[0].lower()}")["input_ids"]) == 2
            text = text[0].lower() + text[1:] if is_common else text
        return text
