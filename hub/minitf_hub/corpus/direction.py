"""Which two columns of a table hold the sentences, which of them is the source, and in which languages."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from minitf_hub.errors import UserError
from minitf_hub.formats.columns import Column, describe, find
from minitf_hub.formats.table import Table
from minitf_hub.languages import pair_in_name, primary, same_language, without_region

SCRIPTS = ("zh", "ja", "ko")  # the languages that `recognise` tells by their script, and so reliably
Wanted = tuple[str | None, str | None]


def choose_columns(
    table: Table, named: Sequence[str], wanted: Wanted, flagged: bool
) -> tuple[tuple[int, int], tuple[str, str]]:
    """The source and target columns, and their languages. `wanted` is what the flags or earlier sources say.

    Where it is `flagged`, it wins over whatever is only guessed.
    """
    if table.width < 2:
        raise UserError(f"{table.name} has one column, where a pair needs two. It begins:{table.preview()}")
    columns = [describe(table, number) for number in range(table.width)]
    if named:
        first, second = (columns[find(table, name)] for name in named)
        if first == second:
            raise UserError(f"--columns names {table.label(first.number)} twice.")
    else:
        first, second = pick_two(table, columns, wanted)

    in_name = pair_in_name(Path(table.name).name)
    if in_name and not (first.declared and second.declared) and not all(wanted):
        swapped = agreement(first, second, in_name[::-1]) > agreement(first, second, in_name)
        languages = in_name[::-1] if swapped else in_name
        first, second = (
            column._replace(declared=column.declared or language)
            for column, language in zip((first, second), languages, strict=True)
        )
    if table.dataset:
        in_name = None  # a config's name lists its languages alphabetically, and says nothing of direction
    if not named:
        direction = wanted if any(wanted) else in_name or ((None, None) if table.directed else ("zh", "en"))
        decisive = any(wanted) or in_name or agreement(second, first, direction) == 2
        if decisive and agreement(second, first, direction) > agreement(first, second, direction):
            first, second = second, first
    return (first.number, second.number), name_languages(table, first, second, wanted, flagged)


def pick_two(table: Table, columns: list[Column], wanted: Wanted) -> tuple[Column, Column]:
    """Try the surest evidence first, and take the first that leaves exactly two columns."""
    texts = [column for column in columns if column.declared or (column.is_text and column.role != "other")]
    bases = {primary(language) for language in wanted if language} or {"zh", "en"}
    exact = [column for column in columns if column.declared and column.declared in wanted]
    others = bases - {primary(column.declared or "") for column in exact}
    for two in (
        columns,
        [column for column in columns if column in exact or (exact and primary(column.declared or "") in others)],
        [column for column in columns if column.declared and primary(column.declared) in bases and any(wanted)],
        [column for column in columns if column.declared],
        [column for column in columns if column.role in ("source", "target")],
        texts,
        [column for column in texts if column.language and primary(column.language) in bases],
    ):
        if len(two) == 2:
            return (two[1], two[0]) if two[0].role == "target" or two[1].role == "source" else (two[0], two[1])
    raise UserError(
        f"{table.name}: can't tell which two columns hold the sentences. Name them, source first, by title or number, "
        f"as in --columns 1 2. It begins:{table.preview()}"
    )


def agreement(first: Column, second: Column, languages: Wanted) -> float:
    """How many of the two columns are in these languages. The exact code breaks a tie between zh-TW and zh-CN."""
    matches = [(c.language, want) for c, want in zip((first, second), languages, strict=True) if c.language and want]
    same_base = sum(primary(found) == primary(want) for found, want in matches)
    return same_base + sum(0.1 for found, want in matches if found == want and "-" in want)


def name_languages(table: Table, first: Column, second: Column, wanted: Wanted, flagged: bool) -> tuple[str, str]:
    source, target = wanted[0] or first.declared, wanted[1] or second.declared
    if source or target or {first.seen, second.seen} == {"zh", "en"}:
        source = source or (first.seen if first.seen in ("zh", "en") else None)
        target = target or (second.seen if second.seen in ("zh", "en") else None)
    if not source or not target:
        raise UserError(
            f"{table.name}: can't tell its languages. Name them, as in --source-lang de --target-lang en. "
            f"It begins:{table.preview()}"
        )
    for column, language, flag in zip((first, second), (source, target), wanted, strict=True):
        if found := contradiction(column, primary(language), guessing=not (flagged and flag)):
            raise UserError(
                f"{table.name}: {table.label(column.number)} should be in {language}, but {found}. Check the file, "
                f"or set --source-lang, --target-lang and --columns. It begins:{table.preview()}"
            )
    return source, target


def contradiction(column: Column, language: str, guessing: bool) -> str | None:
    if column.declared and primary(column.declared) != language and (guessing or not column.guessed):
        return f"it is marked as {column.declared}"
    if not guessing:
        return None
    if language == "zh" and column.seen not in ("zh", None):
        return f"its text looks like {column.seen}"
    if language == "zh" and column.seen is None and column.is_text:
        return "its text isn't Chinese"
    if language == "en" and column.seen in SCRIPTS:
        return f"its text looks like {column.seen}"
    return None


def merge_regions(table: Table, flags: Wanted) -> Table:
    """A memory may call its English en-US here and en-GB there. Unless a flag names one, those are one column."""
    codes = [table.language_of(title) or "" for title in table.header]
    regional = {flag for flag in flags if flag and "-" in flag}

    def belong_together(first: int, second: int) -> bool:
        one, other = codes[first], codes[second]
        if not (one and other and same_language(one, other)) or (one != other and regional & {one, other}):
            return False
        return not any(len(cells) > second and cells[first] and cells[second] for _, cells in table.rows)

    groups: dict[int, list[int]] = {}
    for number in range(len(codes)):
        groups.setdefault(next((first for first in groups if belong_together(first, number)), number), []).append(
            number
        )
    if len(groups) == len(codes):
        return table
    header = [
        table.header[at] if len({codes[n] for n in group}) == 1 else without_region(codes[at])
        for at, group in groups.items()
    ]
    rows = (
        (line, ["".join(cells[number] for number in group if number < len(cells)) for group in groups.values()])
        for line, cells in table.rows
    )
    return replace(table, grid=rows, header=header)
