"""Finding the passages of a user's documents that bear on a question, by the words that they share (BM25)."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from minitf_hub.console import say
from minitf_hub.errors import UserError, require
from minitf_hub.formats.text_files import TEXT_SUFFIXES, read_text, split_lines, visible_files
from modeling_minitf.text_sentences import middle_cut, split_sentences

PASSAGE = 500  # UTF-8 bytes, which track tokens better than characters do
PASSAGES = 3
MAX_DOCUMENT_BYTES = 50_000_000
RELEVANT = 0.6  # of the best score. A small model is easily led astray by a passage that is only nearly right.
UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese
HEADING = re.compile(r"(#{1,6})\s+(.*)")


class Passage(NamedTuple):
    text: str
    headings: str  # what it stands under, which often names its subject
    file: str
    line: int


def split_passages(file: str, lines: Sequence[str]) -> Iterator[Passage]:
    """A passage is a paragraph or, where that is long, some of its sentences."""
    headings: dict[int, str] = {}
    text, start, in_code = "", 0, False

    def finished() -> list[Passage]:
        return [Passage(text, ": ".join(headings.values()), file, start)] if text else []

    for number, line in enumerate(map(str.strip, lines), 1):
        in_code ^= line.startswith("```")
        heading = None if in_code else HEADING.fullmatch(line)
        if heading or not line:
            yield from finished()
            text = ""
        if heading:
            level = len(heading[1])
            headings = {above: title for above, title in headings.items() if above < level} | {level: heading[2][:80]}
            continue
        for piece in (piece for sentence in split_sentences(line) for piece in split_to_fit(sentence, fits)):
            if not fits(f"{text} {piece}"):
                yield from finished()
                text = ""
            text, start = (f"{text} {piece}", start) if text else (piece, number)
    yield from finished()


def fits(text: str) -> bool:
    return len(text.encode()) <= PASSAGE


class Index:
    def __init__(self, passages: Sequence[Passage]) -> None:
        bm25s = require("bm25s", "rag")
        self.stemmer, self.common = require("Stemmer", "rag").Stemmer("english"), set(bm25s.stopwords.STOPWORDS_EN_PLUS)
        self.passages, self.bm25 = passages, bm25s.BM25()
        terms = [self.terms(f"{passage.headings} {passage.text}") or ["-"] for passage in passages]
        self.bm25.index(terms, show_progress=False)

    def terms(self, text: str) -> list[str]:
        """Word stems. Chinese has no spaces, and most of its words are one or two characters, so those stand in."""
        text = unicodedata.normalize("NFKC", text).casefold()
        words = [word for word in re.findall(rf"[^\W{UNSPACED}]+", text) if word not in self.common]
        characters = re.findall(f"[{UNSPACED}]", text) + re.findall(f"(?=([{UNSPACED}]{{2}}))", text)
        return self.stemmer.stemWords(words) + characters

    def search(self, question: str) -> list[Passage]:
        """The best first. None if no passage shares a word with the question."""
        if not (terms := self.terms(question)):
            return []
        scores = self.bm25.get_scores(terms)
        best = (-scores).argsort(kind="stable")[:PASSAGES]
        return [self.passages[index] for index in best if scores[index] > RELEVANT * scores[best[0]]]


def with_passages(question: str, passages: Sequence[Passage]) -> str:
    """The best passage goes last, next to the question."""
    if not passages:
        return question
    texts = "\n\n".join(": ".join(filter(None, (passage.headings, passage.text))) for passage in reversed(passages))
    if re.search(f"[{UNSPACED}]", question):
        return f"{texts}\n\n根据上文回答：{question}"
    return f"{texts}\n\nAnswer from the text above: {question}"


def index_folder(folder: Path, encoding: str | None) -> Index:
    if not folder.exists():
        raise UserError(f"--docs {folder}: no such folder.")
    found = visible_files(folder) if folder.is_dir() else [folder]
    files = [file for file in found if file.suffix.lower() in TEXT_SUFFIXES]
    if sum(file.stat().st_size for file in files) > MAX_DOCUMENT_BYTES:
        raise UserError(f"{folder} holds more than {MAX_DOCUMENT_BYTES // 10**6} MB of text, the limit for --docs.")
    texts = {str(file): split_lines(read_text(file, encoding)) for file in files}
    passages = [passage for file, lines in texts.items() for passage in split_passages(file, lines)]
    if not passages:
        raise UserError(f"{folder} holds no text. The files that are read end in {' '.join(TEXT_SUFFIXES)}.")
    say(f"{len(passages):,} passages from {len(files):,} file(s).")
    if len(found) > len(files):
        say(f"{len(found) - len(files):,} other file(s) aren't text or Markdown.")
    return Index(passages)


def split_to_fit(text: str, fits: Callable[[str], bool]) -> list[str]:
    """Halve a sentence until each part fits: near its middle at a comma, failing that at a space, or anywhere."""
    if len(text) <= 1 or fits(text):
        return [text] if text else []
    cut = middle_cut(text)
    return split_to_fit(text[:cut].strip(), fits) + split_to_fit(text[cut:].strip(), fits)
