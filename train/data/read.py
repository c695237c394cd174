"""From the sources that a user names to one corpus of pairs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from minitf_hub.errors import UserError
from minitf_train.console import say
from minitf_train.data import tatoeba
from minitf_train.data.aligned import join_aligned, name_and_language
from minitf_train.data.columns import Wanted, choose, locate
from minitf_train.data.files import check_rows, visible_files
from minitf_train.data.formats import SUFFIXES, read_file, unpacked_name
from minitf_train.data.hub_dataset import is_hub_id, read_hub_dataset
from minitf_train.data.languages import from_flag
from minitf_train.data.pairs import BLANK, Corpus, Drops, Origin, Pair, tidy
from minitf_train.data.table import Table


@dataclass(frozen=True)
class Hints:
    """What the user has said about the data."""

    languages: Wanted = (None, None)
    columns: Sequence[str] = ()
    encoding: str | None = None
    columns_optional: bool = False  # a test file need not be laid out like the training data


def is_local(source: str) -> bool:
    return source != tatoeba.NAME and not is_hub_id(source)


def read_corpus(sources: Sequence[str], hints: Hints, purpose: str = "data") -> Corpus:
    """`purpose` is data, valid or test. It picks a Hub data set's split."""
    return to_corpus(list(read_tables(sources, hints, purpose)), hints)


def read_published_split(sources: Sequence[str], hints: Hints, purpose: str) -> Corpus | None:
    """The validation or test split that comes with the Hub data sets among the sources, if there is one."""
    found = [read_hub_dataset(source, purpose, optional=True) for source in sources if is_hub_id(source)]
    return to_corpus(tables, hints) if (tables := [table for table in found if table]) else None


def read_tables(sources: Sequence[str], hints: Hints, purpose: str) -> Iterator[Table]:
    sides, from_folder = [], False
    for source in sources:
        if source == tatoeba.NAME:
            yield tatoeba.read_tatoeba()
        elif is_hub_id(source):
            yield from filter(None, [read_hub_dataset(source, purpose)])
        else:
            from_folder |= Path(source).expanduser().is_dir()
            for file in list_files(source, SUFFIXES, language_suffixes=True):
                for table in read_file(file, hints.columns, hints.encoding):
                    if table.is_plain_text:
                        sides.append(table)
                    else:
                        yield table
    yield from join_aligned(sides, ordered=not from_folder)


def list_files(source: str, suffixes: Sequence[str], language_suffixes: bool = False) -> list[Path]:
    """The file itself, or a folder's data files. `language_suffixes` also takes names such as corpus.zh."""
    folder = Path(source).expanduser()
    if not folder.exists():
        raise UserError(f"{source}: no such file or folder. A source is a file, a folder, a Hub id or `tatoeba`.")
    if not folder.is_dir():
        return [folder]
    files = []
    for path in visible_files(folder):
        suffix = unpacked_name(path).suffix.lower()
        is_notice = path.name.upper().startswith(("README", "LICENSE", "LICENCE", "CITATION"))
        if not is_notice and (suffix in suffixes or (language_suffixes and name_and_language(Path(f"_{suffix}"))[1])):
            files.append(path)
        else:
            say(f"Passing over {path}, which isn't a data file.")
    if not files:
        raise UserError(f"{folder} holds no data files. Their names should end in one of {' '.join(suffixes)}.")
    return files


def to_corpus(tables: list[Table], hints: Hints) -> Corpus:
    """The first table settles the languages and the direction, unless the hints do."""
    if hints.columns and len(hints.columns) != 2:
        raise UserError("--columns takes two for a translator: the source and the target.")
    wanted: Wanted = (from_flag("--source-lang", hints.languages[0]), from_flag("--target-lang", hints.languages[1]))
    names = ", ".join(table.name for table in tables)
    check_rows(names, sum(len(table.rows) for table in tables))
    pairs, origins, drops, languages = [], [], Drops(), None
    for table in tables:
        place = f"{table.name}, {table.unit}"
        for line, reason in table.skipped:
            drops.add(reason, place, line)
        if not table.rows:
            continue
        (first, second), languages = choose(table, columns_for(table, hints, len(tables)), wanted)
        wanted = languages
        labels = (table.label(first), table.label(second))
        origins.append(Origin(table.name, table.encoding, labels, len(table.rows) + len(table.skipped), table.dataset))
        for line, cells in table.rows:
            source, target = (tidy(cells[column]) if column < len(cells) else "" for column in (first, second))
            if source or target:
                pairs.append(Pair(source, target, place, line))
            else:
                drops.add(BLANK, place, line)
    if not pairs or languages is None:
        raise UserError(f"{names}: no sentence pairs in it.{drops}")
    return Corpus(pairs, languages, origins, drops)


def columns_for(table: Table, hints: Hints, tables: int) -> Sequence[str]:
    """Where --columns is shared by several sources, it is not for those that lack them or say which is which."""
    if tables == 1 and not hints.columns_optional:
        return hints.columns
    applies = not table.directed and all(locate(table, name) is not None for name in hints.columns)
    return hints.columns if applies or (table.width > 2 and not hints.columns_optional) else ()
