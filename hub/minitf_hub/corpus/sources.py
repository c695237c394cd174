"""What a source's name means: a file, a folder, `tatoeba`, or a Hub data set as `owner/name:config:split`."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from minitf_hub.console import say
from minitf_hub.corpus import tatoeba
from minitf_hub.errors import UserError, in_full
from minitf_hub.formats.registry import SUFFIXES
from minitf_hub.formats.table import Table, from_records
from minitf_hub.formats.text_files import suffix_of, unpacked_name, visible_files
from minitf_hub.languages import SIDES, language_coded, language_named, role_named

HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/[\w.-]+)(?::(?P<config>[\w.-]*))?(?::(?P<split>\w[\w.+\[\]%:-]*))?")
SLICE = re.compile(r"(?P<split>[\w.-]+)(?:\[(?P<start>\d*):(?P<stop>\d*)\])?")
SPLITS = {"data": ("train",), "valid": ("validation", "valid", "dev", "val"), "test": ("test",)}


def is_hub_id(source: str) -> bool:
    """A mistyped path shouldn't be sent to the Hub, so anything that looks like a local one isn't an id."""
    match = HUB_ID.fullmatch(source)
    if not match:
        return False
    repo = Path(match["repo"])
    return not repo.parent.exists() and repo.suffix.lower() not in (*SUFFIXES, ".gz")


class HubSplit(NamedTuple):
    repo: str | None  # None if it is private
    name: str  # owner/name:config:split
    records: Callable[[], Iterator[dict[str, Any]]]

    def table(self) -> Table:
        table = from_records(self.name, enumerate(self.records(), 1), "row")
        table.dataset = self.repo
        return table


Source = Path | HubSplit | Table


def is_local(source: str) -> bool:
    return not tatoeba.is_named(source) and not is_hub_id(source)


def check_sources(names: Sequence[str]) -> None:
    for name in names:
        if is_local(name) and not Path(name).expanduser().exists():
            raise UserError(f"{name}: no such file or folder. A source is a file, a folder, a Hub id or `tatoeba`.")


def open_sources(
    names: Sequence[str], suffixes: Sequence[str], purpose: str, language_suffixes: bool = False
) -> list[Source]:
    """`suffixes` say which files of a folder count. `purpose` picks a Hub data set's split."""
    sources: list[Source] = []
    for name in names:
        if tatoeba.is_named(name):
            sources.append(tatoeba.read_tatoeba(name))
        elif is_hub_id(name):
            sources += filter(None, [open_hub_dataset(name, purpose)])
        else:
            sources += for_purpose(Path(name).expanduser(), list_files(name, suffixes, language_suffixes), purpose)
    return sources


def with_roles(
    data: Sequence[str],
    valid: Sequence[str],
    test: Sequence[str],
    suffixes: Sequence[str],
    language_suffixes: bool = False,
) -> dict[str, Sequence[str]]:
    """The sources for `test`, `valid` and `data`. Unless they are given, the first two are those that the data has."""
    found = {"test": list(test), "valid": list(valid), "data": list(data)}
    for purpose in [purpose for purpose in found if not found[purpose]]:
        for name in data:
            if is_hub_id(name):
                found[purpose] += [split.name for split in [open_hub_dataset(name, purpose, optional=True)] if split]
            elif is_local(name) and (folder := Path(name).expanduser()).is_dir():
                roles = roles_of(folder, list_files(name, suffixes, language_suffixes, quiet=True))
                found[purpose] += [str(file) for file, role in roles.items() if role == purpose]
        if found[purpose]:
            say(f"Held out as --{purpose}, by name: {', '.join(found[purpose])}")
    return {purpose: names for purpose, names in found.items() if names}


def roles_of(folder: Path, files: Sequence[Path]) -> dict[Path, str]:
    """`dev.tsv`, `test/a.txt` and `test.zh` have a role. `test-plan.md` has one only beside a name with `train`."""
    roles = {word: purpose for purpose, words in SPLITS.items() for word in words} | {"training": "data"}

    def named(file: Path, loosely: bool) -> str | None:
        for part in reversed(file.relative_to(folder).parts):
            words = re.findall("[a-z]+", part.lower().rsplit(".", 1)[0])
            others = [word for word in words if word not in (*roles, "set", "data", "of") and not language_coded(word)]
            if (role := next((roles[word] for word in words if word in roles), None)) and (loosely or not others):
                return role
        return None

    loosely = any(named(file, loosely=True) == "data" for file in files)
    found = {file: named(unpacked_name(file), loosely) or "data" for file in files}
    return found if "data" in found.values() else dict.fromkeys(files, "data")


def for_purpose(folder: Path, files: list[Path], purpose: str) -> list[Path]:
    roles = roles_of(folder, files) if folder.is_dir() else {}
    return [file for file in roles if roles[file] == purpose] or files


def datasets_of(sources: Sequence[Source]) -> list[str | None]:
    """Each source's public id, for the model card. None is a user's own file."""
    return [None if isinstance(s, Path) else s.repo if isinstance(s, HubSplit) else s.dataset for s in sources]


def list_files(source: str, suffixes: Sequence[str], language_suffixes: bool, quiet: bool = False) -> list[Path]:
    """The file itself, or a folder's data files. `language_suffixes` also takes names such as corpus.zh."""
    check_sources([source])
    folder = Path(source).expanduser()
    if not folder.is_dir():
        return [folder]
    files = []
    for path in visible_files(folder):
        suffix = suffix_of(path)
        is_notice = path.name.upper().startswith(("README", "LICENSE", "LICENCE", "CITATION"))
        if not is_notice and (
            suffix in suffixes
            or (language_suffixes and (role_named(suffix[1:]) in SIDES or name_and_language(Path(f"_{suffix}"))[1]))
        ):
            files.append(path)
        elif not quiet:
            say(f"Passing over {path}, which isn't a data file.")
    if not files:
        raise UserError(f"{folder} holds no data files. Their names should end in one of {' '.join(suffixes)}.")
    return files


def open_hub_dataset(source: str, purpose: str, optional: bool = False) -> HubSplit | None:
    """The named split, or else the one that suits the `purpose`. None if there is no such split and it's `optional`."""
    import datasets

    from minitf_hub.remote import is_public, reachable

    match = HUB_ID.fullmatch(source)
    assert match
    if optional and match["split"]:
        return None
    repo, config = match["repo"], match["config"] or None
    online = reachable()
    datasets.config.HF_HUB_OFFLINE = not online  # then only a cached copy is tried
    public_id = repo if is_public(repo, "dataset") else None
    if online and (slices := bounded_slices(match["split"] or "")):

        def stream() -> Iterator[dict[str, Any]]:
            with dataset_errors(source, online):
                for split, start, stop in slices:
                    rows = datasets.load_dataset(repo, config, split=split, streaming=True)
                    yield from islice(rows.decode(False) if rows.features else rows, start, stop)

        return HubSplit(public_id, f"{repo}:{config or ''}:{match['split']}", stream)

    with dataset_errors(source, online):
        if match["split"]:
            name, rows = match["split"], datasets.load_dataset(repo, config, split=match["split"])
        else:
            splits = datasets.load_dataset(repo, config)
            name = next((name for name in SPLITS.get(purpose, SPLITS["data"]) if name in splits), "")
            if not name and optional:
                return None
            if not name:
                raise UserError(f"{source} has the splits {', '.join(splits)}. Name one: {repo}:{config or ''}:SPLIT")
            rows = splits[name]

    def records() -> Iterator[dict[str, Any]]:
        for batch in rows.data.table.to_batches(1024):  # the table is mapped from the disk
            yield from batch.to_pylist()

    return HubSplit(public_id, f"{repo}:{config or ''}:{name}", records)


def bounded_slices(split: str) -> list[tuple[str, int, int | None]]:
    """The parts of `train[:5000]+test`, if they can be streamed. A percentage or a count from the end can't."""
    slices = []
    for part in split.split("+"):
        if not (match := SLICE.fullmatch(part)):
            return []
        slices.append((match["split"], int(match["start"] or 0), int(match["stop"]) if match["stop"] else None))
    return slices if any(stop is not None for _, _, stop in slices) else []


@contextmanager
def dataset_errors(source: str, online: bool) -> Iterator[None]:
    import datasets

    from minitf_hub.remote import unreachable

    try:
        yield
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        if not online:
            raise unreachable(f"{source} isn't a file here") from None
        raise UserError(
            f"{source} is neither a file nor a Hub data set that loads: {in_full(error)}. "
            "A config and a split are written owner/name:config:split."
        ) from None


def name_and_language(path: Path) -> tuple[str, str | None]:
    """`train.de`, `train.de.txt` and `train_de.txt` are all (`train`, `de`), and `German.txt` is in `de` too."""
    name = re.sub(r"\.(txt|tsv|csv)$", "", unpacked_name(path).name, flags=re.IGNORECASE)
    if role_named(Path(name).suffix[1:]) in SIDES:  # train.src
        return str(path.with_name(Path(name).stem)), None
    for start in [0, *(match.end() for match in re.finditer(r"[._-]", name))]:
        if language := language_coded(name[start:]):
            return str(path.with_name(name[:start] or "_")), language
    return str(path.with_name("_")), language_named(name)
