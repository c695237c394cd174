"""From texts to their translations. The command line, the pipeline, the demo, scoring and exports all come here.

take the markup out -> cut into pieces, with marks -> the model -> check -> join -> put the markup back
"""

import math
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import regex

from .text_alignment import Aligner, Passage, Placer, Score
from .text_marks import agree_in_number, fill, takes_a_number_for_a_noun
from .text_markup import strip_markup, with_markup
from .text_pieces import BRACKET, Cutter, Piece, Sentence, as_it_is
from .text_protected import CJK, STRICT_SPANS
from .text_quality import Signs, estimate, signs_of
from .text_quantities import not_understood
from .text_sentences import ASCII_FORMS, CLOSERS, THING, UNPRINTABLE, spaced_out
from .tokenization_minitf import CHECK_BELOW, MiniTFTokenizer

UNFINISHED = "the translation reached the model's length limit before it ended."
IN_PARTS = "the model couldn't place all that must be kept, so the text around it was translated in parts."
MISPLACED = "no words of the translation clearly belong to one of the tags or links."
WRONG_NUMBER = "a number may have been changed or left out."
TOO_LONG = "the input has more tokens than the model has positions, so it has no output."
UNREAD = "{} looks like a quantity, but its value isn't certain."
UNTOUCHED = "this is an ICU message with plural or select branches, so it is left as it is."
ICU_BRANCHES = regex.compile(r"\{\s*\w{1,80}\s*,\s*(?:plural|select|selectordinal|choice)\s*,")
ENDS_A_SENTENCE = regex.compile(rf"[.!?。｡．！？।؟…][{CLOSERS}\s]*$")
BATCH_SENTENCES, BATCH_TOKENS = 64, 2048

T = TypeVar("T")


class Hypothesis(NamedTuple):
    ids: list[int]
    log_probability: float  # the mean over its tokens


Generate = Callable[[list[list[int]]], list[list[Hypothesis]]]  # each source's candidates, the best first


class Decoded(NamedTuple):
    """One piece's way through the model."""

    piece: Piece
    source_ids: list[int]
    candidates: list[Hypothesis]
    chosen: Hypothesis
    text: str  # with the spans in place of their marks
    problems: tuple[str, ...] = ()


@dataclass(frozen=True)
class Translation:
    text: str
    score: float = 1.0  # from 0 to 1: an estimate of the chance that it is usable
    threshold: float = CHECK_BELOW  # the model's: a lower score is among the first to check
    warnings: list[str] = field(default_factory=list)
    foreign: bool = False  # it has words, but none in the source language's script
    from_memory: bool = False
    decoded: list[Decoded] = field(default_factory=list, repr=False, compare=False)

    @property
    def finished(self) -> bool:
        return UNFINISHED not in self.warnings

    @property
    def in_parts(self) -> bool:
        return IN_PARTS in self.warnings

    @property
    def untouched(self) -> bool:
        """Its text is the source, which we can't translate without breaking it."""
        return UNTOUCHED in self.warnings

    @property
    def to_check(self) -> bool:
        return self.score < self.threshold or bool(self.warnings)


def translate(
    texts: Sequence[str],
    tokenizer: MiniTFTokenizer,
    generate: Generate,
    score: Score,
    glossary: Mapping[str, str] | None = None,
) -> list[Translation]:
    """Translate each text sentence by sentence, and keep its lines, their layout, and what must be kept."""
    if tokenizer.verbatim:
        if glossary:
            raise ValueError("A glossary is for translators, and this model has no languages.")
        return run_verbatim(texts, tokenizer, generate)
    cutter = Cutter(tokenizer, tokenizer.protector(glossary))
    cleaned = [unicodedata.normalize("NFC", UNPRINTABLE.sub("", text)) for text in texts]
    stripped = [strip_markup(text) for text in cleaned]
    plans = [plan(plain, cutter) for plain, _ in stripped]

    decoder = Decoder(cutter, generate)
    decoder.decode([piece for sentences in plans for sentence in sentences for piece in sentence])
    drafts = [decoder.assemble(plain, sentences) for (plain, _), sentences in zip(stripped, plans, strict=True)]

    aligner = Aligner(cutter, score)
    placers = [Placer(passages, aligner) for _, passages in drafts]
    aligner.ask_the_model(
        [each for placer, (_, tags) in zip(placers, stripped, strict=True) for each in placer.questions(tags)]
    )

    translations = []
    for text, (plain, elements), (draft, _), placer in zip(texts, stripped, drafts, placers, strict=True):
        if draft.text == plain:
            translations.append(replace(draft, text=UNPRINTABLE.sub("", text)))
            continue
        tagged = with_markup(draft.text, placer.place(elements, (0, len(draft.text))))
        warnings = draft.warnings if placer.is_sure else [*draft.warnings, MISPLACED]
        translations.append(replace(draft, text=tagged, warnings=warnings))
    return translations


def run_verbatim(texts: Sequence[str], tokenizer: MiniTFTokenizer, generate: Generate) -> list[Translation]:
    """For a task that isn't translation. The score is the probability of the whole output."""
    source_ids = {text: tokenizer.encode(text, verbose=False) for text in texts if text}
    results = {text: Translation("", 0.0, warnings=[TOO_LONG]) for text in source_ids} | {"": Translation("")}
    for batch in batches({text: ids for text, ids in source_ids.items() if len(ids) <= tokenizer.model_max_length}):
        for text, candidates in zip(batch, generate([source_ids[each] for each in batch]), strict=True):
            best = candidates[0]
            output = tokenizer.decode(best.ids, skip_special_tokens=True)
            warnings = [] if tokenizer.eos_token_id in best.ids else [UNFINISHED]
            decoded = Decoded(Piece(text), source_ids[text], candidates, best, output)
            probability = math.exp(best.log_probability * len(best.ids))
            results[text] = Translation(output, probability, warnings=warnings, decoded=[decoded])
    return [results[text] for text in texts]


def plan(plain: str, cutter: Cutter) -> list[Sentence]:
    if ICU_BRANCHES.search(plain):
        return [[as_it_is(plain)]]
    lines = regex.split("(\n)", plain)
    return [sentence for line in lines for sentence in cutter.sentences(line)]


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


class Decoder:
    """One call's work. Each different piece goes to the model once."""

    def __init__(self, cutter: Cutter, generate: Generate) -> None:
        self.cutter = cutter
        self.generate = generate
        self.tokenizer = cutter.tokenizer
        self.protector = cutter.protector
        self.done: dict[Piece, Decoded] = {}
        self.retried: dict[Piece, Sentence] = {}
        self.in_parts: set[Piece] = set()

    def decode(self, pieces: list[Piece]) -> None:
        while pieces:
            waiting = (each for each in pieces if each not in self.done and each not in self.retried)
            source_ids = {each: self.cutter.ids_of(each) for each in waiting if self.cutter.is_for_model(each)}
            for batch in batches(source_ids):
                for piece, candidates in zip(batch, self.generate([source_ids[each] for each in batch]), strict=True):
                    self.choose(piece, candidates)
            pieces = [part for piece in source_ids for part in self.retried.get(piece, ())]

    def choose(self, piece: Piece, candidates: list[Hypothesis]) -> None:
        """Take the best candidate that keeps everything. Where none does, plan the mildest way to try again."""
        small = list(self.cutter.small_numbers(piece).values())
        brackets = len(BRACKET.findall(piece.text + "".join(span.text for span in piece.spans)))
        ranked = candidates
        if any(span.kind == "number" for span in piece.spans):
            ranked = sorted(candidates, key=lambda each: takes_a_number_for_a_noun(self.raw(each), piece.spans))

        keeping = []  # those that keep the spans, whatever else they lose
        for candidate in ranked:
            text = self.filled(piece, candidate)
            if self.protector.keeps(piece.spans, text):
                has_brackets = len(BRACKET.findall(text)) >= brackets or not BRACKET.search(piece.text)
                if has_brackets and not (small and self.protector.lost([*piece.spans, *small], text)):
                    return self.accept(piece, candidates, candidate, text)
                keeping.append((candidate, text))

        if BRACKET.search(piece.text):
            self.retried[piece] = self.cutter.between_brackets(piece)
        elif keeping and self.tokenizer.marks:
            self.retried[piece] = self.cutter.with_small_numbers_marked(piece)
        elif keeping:
            self.accept(piece, candidates, *keeping[0], WRONG_NUMBER)
        elif any(span.required for span in piece.spans):
            self.retried[piece] = self.cutter.between_spans(piece)
            self.in_parts.add(piece)
        else:  # each has made up something like a placeholder
            text = self.filled(piece, ranked[0])
            while STRICT_SPANS.search(text):
                text = STRICT_SPANS.sub("", text)
            self.accept(piece, candidates, ranked[0], " ".join(text.split()))

    def accept(self, piece: Piece, candidates: list[Hypothesis], chosen: Hypothesis, text: str, *problems: str) -> None:
        if self.tokenizer.eos_token_id not in chosen.ids:
            problems += (UNFINISHED,)
        source_ids = self.cutter.ids_of(piece)
        self.done[piece] = Decoded(piece, source_ids, candidates, chosen, text, problems)

    def signs(self, decoded: Decoded) -> Signs:
        folded = decoded.piece._replace(text=self.tokenizer.fold(decoded.piece.text))
        return signs_of(folded, decoded.text, decoded.chosen.log_probability, self.tokenizer.dictionary)

    def raw(self, candidate: Hypothesis) -> str:
        """A model can spell out a tag, or a line break that would shift every later line of a file."""
        text = UNPRINTABLE.sub("", self.tokenizer.decode(candidate.ids, skip_special_tokens=True))
        return " ".join(strip_markup(text)[0].split())

    def filled(self, piece: Piece, candidate: Hypothesis) -> str:
        text = self.raw(candidate)
        if not self.tokenizer.marks:
            return text
        if dictionary := self.tokenizer.dictionary:
            text = agree_in_number(text, self.tokenizer.fold(piece.text), piece.spans, dictionary)
        return fill(text, piece.spans, dictionary, english=self.protector.languages.target == "en").strip()

    def tried(self, pieces: Sentence) -> Iterator[Piece]:
        """The pieces, each followed by those that it was cut into."""
        for piece in pieces:
            yield piece
            yield from self.tried(self.retried.get(piece, []))

    def assemble(self, plain: str, sentences: list[Sentence]) -> tuple[Translation, list[Passage]]:
        """The translation of a plain text, and where each of its pieces has gone."""
        tried = [list(self.tried(sentence)) for sentence in sentences]
        final = [[piece for piece in sentence if piece not in self.retried] for sentence in tried]
        pieces = [piece for sentence in final for piece in sentence]
        texts = [self.text_of(sentence, at) for sentence in final for at in range(len(sentence))]
        if not self.protector.spaced:  # a space between two sentences belongs to the source's script
            for at in range(1, len(pieces) - 1):
                if pieces[at].text == " " and texts[at - 1][-1:] in ("。", "！", "？"):
                    texts[at] = ""

        passages = []
        outputs = list(spaced_out(texts, self.protector.spaced))
        start = at = 0
        for piece, text, output in zip(pieces, texts, outputs, strict=True):
            ids = self.done[piece].chosen.ids if piece in self.done else None
            passages.append(Passage(piece, start, text, at + len(output) - len(text), ids))
            start += len(passages[-1].source)
            at += len(output)

        decoded = [self.done[piece] for piece in pieces if piece in self.done]
        warnings = [problem for each in decoded for problem in each.problems]
        if any(piece in self.in_parts for sentence in tried for piece in sentence):
            warnings.append(IN_PARTS)
        if ICU_BRANCHES.search(plain):
            warnings.append(UNTOUCHED)
        prose = STRICT_SPANS.sub(THING, plain)
        warnings += [UNREAD.format(run[:20]) for run in not_understood(prose, self.protector.languages)[:3]]
        translation = Translation(
            text="".join(outputs),
            score=estimate(list(map(self.signs, decoded)), [len(each.source_ids) for each in decoded]),
            threshold=self.tokenizer.check_below,
            warnings=list(dict.fromkeys(warnings)),
            foreign=not self.protector.letters.search(plain) and any(map(str.isalpha, prose)),
            decoded=decoded,
        )
        return translation, passages

    def text_of(self, sentence: Sentence, at: int) -> str:
        """The model takes each piece for a whole sentence, and gives it a capital and a full stop."""
        piece = sentence[at]
        if piece not in self.done:
            return self.without_model(piece, is_first=at == 0)
        text = self.done[piece].text
        if len(sentence) > 1 and not any(span.required for span in piece.spans):
            text = regex.sub(r"[%{}<>$`\\&*]|\d{3,}", "", text)  # these could change what a span beside them means
        if not ENDS_A_SENTENCE.search(piece.text) and not any(text.endswith(span.text) for span in piece.spans):
            stops = ".。" if at == len(sentence) - 1 else ".?!。,"
            text = regex.sub(rf"(?<![.?!。])[{stops}]$", "", text)

        word = regex.match(r"\p{Lu}\p{Ll}*\b", text)
        goes_on = any(regex.search(rf"[\w{THING}]", earlier.text) for earlier in sentence[max(0, at - 3) : at])
        is_kept = word and any(span.text.startswith(word[0]) for span in piece.spans)
        if goes_on and word and word[0] != "I" and not is_kept:
            is_common = len(self.tokenizer(text_target=f" {word[0].lower()}")["input_ids"]) == 2
            is_guess = any(span.text[:3] == word[0][:3].lower() for span in piece.spans)
            text = text[0].lower() + text[1:] if is_common or is_guess else text
        return text

    def without_model(self, piece: Piece, is_first: bool) -> str:
        """Spans and punctuation."""
        between = piece.text
        if self.protector.spaced and self.tokenizer.script == CJK:
            between = regex.sub(rf"(?<=[。．，、！？：；])(?={THING})", " ", between).translate(ASCII_FORMS)
        parts = piece._replace(text=between).characters(span.text for span in piece.spans)
        text = "".join(spaced_out(parts, spaced=False) if self.protector.spaced else parts)
        is_a_word = is_first and piece.text.startswith(THING) and not piece.spans[0].required
        return text[:1].upper() + text[1:] if is_a_word else text
