"""Line-aligned files: line N of one is the translation of line N of the other."""

import re
from collections import defaultdict
from pathlib import Path

from minitf_hub.errors import UserError
from minitf_train.data.formats import unpacked_name
from minitf_train.data.languages import language_coded, language_named
from minitf_train.data.table import Row, Table


def name_and_language(path: Path) -> tuple[str, str | None]:
    """`train.de`, `train.de.txt` and `train_de.txt` are all (`train`, `de`), and `German.txt` is in `de` too."""
    name = re.sub(r"\.(txt|tsv|csv)$", "", unpacked_name(path).name, flags=re.IGNORECASE)
    for start in [0, *(match.end() for match in re.finditer(r"[._-]", name))]:
        if language := language_coded(name[start:]):
            return str(path.with_name(name[:start] or "_")), language
    return str(path.with_name("_")), language_named(name)


def join_aligned(sides: list[Table], ordered: bool) -> list[Table]:
    """Two files are a pair, source first if `ordered`. More than two are paired by name."""
    groups = defaultdict(list)
    for side in sides:
        groups["" if len(sides) == 2 else name_and_language(Path(side.name))[0]].append(side)
    for group in groups.values():
        if len(group) != 2:
            raise UserError(
                f"{group[0].name} has one column. Give it together with its line-aligned translation, source first, "
                f"or use a .tsv or .csv file with both languages. It begins:{group[0].preview()}"
            )
    return [join(first, second, ordered) for first, second in groups.values()]


def join(first: Table, second: Table, ordered: bool) -> Table:
    lengths = [len(side.rows) for side in (first, second)]
    if any(cells[0].strip() for side in (first, second) for _, cells in side.rows[min(lengths) :]):
        raise UserError(
            f"{first.name} has {lengths[0]:,} lines and {second.name} has {lengths[1]:,}. "
            "Line-aligned files must have the same number."
        )
    rows: list[Row] = [(line, (a[0], b[0])) for (line, a), (_, b) in zip(first.rows, second.rows, strict=False)]
    languages = [name_and_language(Path(side.name))[1] for side in (first, second)]
    named = all(languages) and languages[0] != languages[1]
    return Table(
        f"{first.name} + {Path(second.name).name}",
        rows,
        header=[language or "" for language in languages] if named else (),
        encoding=" and ".join(dict.fromkeys(side.encoding or "" for side in (first, second))) or None,
        directed=ordered and named,
    )
