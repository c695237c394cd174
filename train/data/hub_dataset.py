"""Data sets on the Hugging Face Hub, written `owner/name`, `owner/name:config` or `owner/name:config:split`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from minitf_hub.errors import UserError, first_line
from minitf_train.data.files import check_rows
from minitf_train.data.formats import SUFFIXES
from minitf_train.data.table import Table, from_records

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


def read_hub_dataset(source: str, purpose: str, optional: bool = False) -> Table | None:
    if (split := open_hub_dataset(source, purpose, optional)) is None:
        return None
    check_rows(f"{source} (for a part, write {split.name}[:500000])", len(split.rows))
    table = from_records(split.name, enumerate(split.records(), 1), "row")
    table.dataset = split.repo
    return table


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
