"""From the sources that a user names to one corpus of sentence pairs."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from minitf_hub.corpus.direction import Wanted, choose_columns, merge_regions
from minitf_hub.corpus.sources import HubSplit, name_and_language, open_sources
from minitf_hub.errors import UserError
from minitf_hub.formats.arrow_rows import ArrowRows
from minitf_hub.formats.columns import locate
from minitf_hub.formats.drops import BLANK, Drops
from minitf_hub.formats.registry import SUFFIXES, tables_in
from minitf_hub.formats.table import Table
from minitf_hub.formats.text_files import is_unicode
from minitf_hub.languages import from_flag, role_named
from modeling_minitf.text_sentences import UNPRINTABLE

TOKENIZED = re.compile(r"\w@@ | @-@ | &apos;(?:s|t|ll|re|ve|m|d) | &quot; |(?:^| )▁\w")


class Pair(NamedTuple):
    source: str
    target: str
    file: str  # with the word for what `line` counts, as in "pairs.csv, line"
    line: int


def tidy(text: str) -> str:
    """One line, single spaces, composed accents, and no control characters or colour codes."""
    text = text if text.isprintable() else UNPRINTABLE.sub("", text)
    return " ".join(unicodedata.normalize("NFC", text).split())


class Origin(NamedTuple):
    """What was understood of one source."""

    name: str
    encoding: str | None
    columns: tuple[str, str]
    rows: int
    dataset: str | None  # a public data set's id, for the model card


@dataclass
class Corpus:
    pairs: Sequence[Pair]
    languages: tuple[str, str]
    origins: list[Origin]
    drops: Drops
    sources: dict[str, int] = field(default_factory=dict)  # for a pair's `file`, which of the user's names gave it
    public: frozenset[str] = frozenset()  # the `file` of each source that anyone can read

    def __str__(self) -> str:
        read = "\n".join(
            f"{origin.name}: {origin.rows:,} rows{f' in {origin.encoding}' if origin.encoding else ''}; "
            f"{self.languages[0]} from {origin.columns[0]}, {self.languages[1]} from {origin.columns[1]}"
            for origin in self.origins
        )
        return f"{read}{self.drops}"


@dataclass(frozen=True)
class Hints:
    """What the user has said about the data."""

    languages: Wanted = (None, None)
    columns: Sequence[str] = ()
    encoding: str | None = None
    columns_optional: bool = False  # a test file need not be laid out like the training data
    verbatim: bool = False  # keep line breaks and spaces as they are
    flagged: bool = False  # whether the languages are the user's own word, and not a model's or another file's
    encoding_optional: bool = False  # the encoding was named for another file, and this one may be in Unicode


def read_corpus(sources: Sequence[str], hints: Hints, purpose: str = "data") -> Corpus:
    """`purpose` is data, valid or test. It picks a Hub data set's split."""
    return to_corpus(read_tables(sources, hints, purpose), hints)


def read_tables(names: Sequence[str], hints: Hints, purpose: str) -> list[Table]:
    tables: list[Table] = []
    for number, name in enumerate(names):
        for source in open_sources([name], SUFFIXES, purpose, language_suffixes=True):
            if isinstance(source, Path):
                encoding = None if hints.encoding_optional and hints.encoding and is_unicode(source) else hints.encoding
                found = tables_in(source, hints.columns, encoding)
            else:
                found = [source.table() if isinstance(source, HubSplit) else source]
            for table in found:
                table.source = number
            tables += found
    ordered = not any(Path(name).expanduser().is_dir() for name in names)
    sides = [table for table in tables if table.is_plain_text]
    return [table for table in tables if not table.is_plain_text] + join_aligned(sides, ordered)


def to_corpus(tables: list[Table], hints: Hints) -> Corpus:
    """The first table settles the languages and the direction, unless the hints do."""
    if hints.columns and len(hints.columns) != 2:
        raise UserError("--columns takes two for a translator: the source and the target.")
    wanted: Wanted = (from_flag("--source-lang", hints.languages[0]), from_flag("--target-lang", hints.languages[1]))
    names = ", ".join(table.name for table in tables)
    chosen, origins, drops, languages = [], [], Drops(), None
    for table in tables:
        drops.include(table.skipped)
        if not table.rows:
            continue
        table = merge_regions(table, wanted if hints.flagged else (None, None))
        flagged = hints.flagged and (languages is None or all(hints.languages))
        (first, second), languages = choose_columns(table, columns_for(table, hints, len(tables)), wanted, flagged)
        refuse_if_tokenized(table, (first, second))
        wanted, rows = languages, len(table.rows) + table.skipped.counts.total()
        origins.append(
            Origin(table.name, table.encoding, (table.label(first), table.label(second)), rows, table.dataset)
        )
        chosen.append(pairs_in(table, first, second, str if hints.verbatim else tidy, drops))
    if not (pairs := ArrowRows(chain.from_iterable(chosen))) or languages is None:
        raise UserError(f"{names}: no sentence pairs in it.{drops}")
    public = frozenset(table.place for table in tables if table.dataset)
    return Corpus(pairs, languages, origins, drops, {table.place: table.source for table in tables}, public)


def pairs_in(table: Table, first: int, second: int, polish: Callable[[str], str], drops: Drops) -> Iterator[Pair]:
    place = table.place
    for line, cells in table.rows:
        source = polish(cells[first]) if first < len(cells) else ""
        target = polish(cells[second]) if second < len(cells) else ""
        if source or target:
            yield Pair(source, target, place, line)
        else:
            drops.add(BLANK, place, line)


def refuse_if_tokenized(table: Table, columns: Sequence[int]) -> None:
    sample = table.rows[:: len(table.rows) // 1000 + 1]
    found = [
        (line, match[0])
        for line, cells in sample
        for at in columns
        if at < len(cells) and (match := TOKENIZED.search(cells[at]))
    ]
    if 20 * len(found) > len(sample):
        raise UserError(
            f"{table.name}, {table.unit} {found[0][0]}: {found[0][1].strip()!r} shows that this text is already "
            "tokenized, and a model would learn to write that. Use the raw text, or remove each '@@ ' and "
            "run `sacremoses detokenize`."
        )


def columns_for(table: Table, hints: Hints, tables: int) -> Sequence[str]:
    """Where --columns is shared by several sources, it is not for those that lack them or say which is which."""
    if tables == 1 and not hints.columns_optional:
        return hints.columns
    applies = not table.directed and all(locate(table, name) is not None for name in hints.columns)
    return hints.columns if applies or (table.width > 2 and not hints.columns_optional) else ()


def join_aligned(sides: list[Table], ordered: bool) -> list[Table]:
    """Line N of one file translates line N of the other. Two files are a pair, source first if `ordered`.

    More than two are paired by name.
    """
    groups = defaultdict(list)
    for side in sides:
        groups["" if len(sides) == 2 else name_and_language(Path(side.name))[0]].append(side)
    for group in groups.values():
        if len(group) != 2:
            raise UserError(
                f"{group[0].name} has one column. Give it together with its line-aligned translation, source first, "
                f"or use a .tsv or .csv file with both languages. To train a language model on it, add --recipe lm. "
                f"It begins:{group[0].preview()}"
            )
    by_role = (
        sorted(group, key=lambda side: role_named(Path(side.name).suffix[1:]) == "target") for group in groups.values()
    )
    return [join(first, second, ordered) for first, second in by_role]


def join(first: Table, second: Table, ordered: bool) -> Table:
    lengths = [len(side.rows) for side in (first, second)]
    if any(cells[0].strip() for side in (first, second) for _, cells in side.rows.iterate_from(min(lengths))):
        raise UserError(
            f"{first.name} has {lengths[0]:,} lines and {second.name} has {lengths[1]:,}. "
            "Line-aligned files must have the same number."
        )
    rows = ((line, [a[0], b[0]]) for (line, a), (_, b) in zip(first.rows, second.rows, strict=False))
    languages = [name_and_language(Path(side.name))[1] for side in (first, second)]
    named = all(languages) and languages[0] != languages[1]
    return Table(
        f"{first.name} + {Path(second.name).name}",
        rows,
        header=[language or "" for language in languages] if named else (),
        encoding=" and ".join(dict.fromkeys(side.encoding or "" for side in (first, second))) or None,
        directed=ordered and named,
        source=first.source,
    )
