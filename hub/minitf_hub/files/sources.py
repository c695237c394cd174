"""What a source's name means: a file, a folder, `tatoeba`, or a Hub data set as `owner/name:config:split`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from minitf_hub.console import say
from minitf_hub.errors import UserError, first_line
from minitf_hub.files import tatoeba
from minitf_hub.files.formats import SUFFIXES, unpacked_name
from minitf_hub.files.languages import language_coded, language_named
from minitf_hub.files.table import Table, from_records
from minitf_hub.files.text import check_rows, visible_files

HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/[\w.-]+)(?::(?P<config>[\w.-]*))?(?::(?P<split>\w+(?:\[[\d%:-]+\])?))?")
SPLITS = {"data": ("train",), "valid": ("validation", "valid", "dev"), "test": ("test",)}


def is_hub_id(source: str) -> bool:
    """A mistyped path shouldn't be sent to the Hub, so anything that looks like a local one isn't an id."""
    match = HUB_ID.fullmatch(source)
    if not match:
        return False
    repo = Path(match["repo"])
    return not repo.parent.exists() and repo.suffix.lower() not in (*SUFFIXES, ".gz")


class HubSplit(NamedTuple):
    repo: str
    name: str  # owner/name:config:split
    rows: Any  # a datasets.Dataset, which is mapped from the disk

    def records(self) -> Iterator[dict[str, Any]]:
        return (record for batch in self.rows.data.table.to_batches(1024) for record in batch.to_pylist())

    def table(self) -> Table:
        check_rows(f"{self.name} (for a part, write {self.name}[:500000])", len(self.rows))
        return replace(from_records(self.name, enumerate(self.records(), 1), "row"), dataset=self.repo)


Source = Path | HubSplit | Table


def is_local(source: str) -> bool:
    return source != tatoeba.NAME and not is_hub_id(source)


def open_sources(
    names: Sequence[str], suffixes: Sequence[str], purpose: str, language_suffixes: bool = False
) -> list[Source]:
    """`suffixes` say which files of a folder count. `purpose` picks a Hub data set's split."""
    sources: list[Source] = []
    for name in names:
        if name == tatoeba.NAME:
            sources.append(tatoeba.read_tatoeba())
        elif is_hub_id(name):
            sources += filter(None, [open_hub_dataset(name, purpose)])
        else:
            sources += list_files(name, suffixes, language_suffixes)
    return sources


def datasets_of(sources: Sequence[Source]) -> list[str | None]:
    """Each source's public id, for the model card. None is a user's own file."""
    return [None if isinstance(s, Path) else s.repo if isinstance(s, HubSplit) else s.dataset for s in sources]


def list_files(source: str, suffixes: Sequence[str], language_suffixes: bool) -> list[Path]:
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


def open_hub_dataset(source: str, purpose: str, optional: bool = False) -> HubSplit | None:
    """The named split, or else the one that suits the `purpose`. None if there is no such split and it's `optional`."""
    import datasets

    from minitf_hub.remote import reachable, unreachable

    match = HUB_ID.fullmatch(source)
    assert match
    if optional and match["split"]:
        return None
    repo, config = match["repo"], match["config"] or None
    online = reachable()
    datasets.config.HF_HUB_OFFLINE = not online  # then only a cached copy is tried
    try:
        if match["split"]:
            name, rows = match["split"], datasets.load_dataset(repo, config, split=match["split"])
        else:
            splits = datasets.load_dataset(repo, config)
            name = next((name for name in SPLITS[purpose] if name in splits), "")
            if not name and optional:
                return None
            if not name:
                raise UserError(f"{source} has the splits {', '.join(splits)}. Name one: {repo}:{config or ''}:SPLIT")
            rows = splits[name]
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        if not online:
            raise unreachable(f"{source} isn't a file here") from None
        raise UserError(
            f"{source} is neither a file nor a Hub data set that loads: {first_line(error)}. "
            "A config and a split are written owner/name:config:split."
        ) from None
    return HubSplit(repo, f"{repo}:{config or ''}:{name}", rows)


def name_and_language(path: Path) -> tuple[str, str | None]:
    """`train.de`, `train.de.txt` and `train_de.txt` are all (`train`, `de`), and `German.txt` is in `de` too."""
    name = re.sub(r"\.(txt|tsv|csv)$", "", unpacked_name(path).name, flags=re.IGNORECASE)
    for start in [0, *(match.end() for match in re.finditer(r"[._-]", name))]:
        if language := language_coded(name[start:]):
            return str(path.with_name(name[:start] or "_")), language
    return str(path.with_name("_")), language_named(name)
