"""A trace as text: about two screens, unless some layers are asked for in full."""

import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from minitf_hub.trace.records import STAGES, AttentionMap, Guess, Record, Step

MOST_COLUMNS, MOST_STEPS, MOST_LAYERS = 12, 10, 3  # unless layers are asked for
LONGEST_CELL = 22


def render_text(record: Record, layers: Sequence[int], kind: str | None) -> str:
    maps = record.maps_in(layers, kind)
    most = None if layers else MOST_COLUMNS
    sections = {
        "tokens": tokens(record, most),
        "embeddings": embeddings(record),
        "vectors": vectors(maps if layers else [each for each in maps if each.layer <= MOST_LAYERS]),
        "mask": masks(maps),
        "weights": every_head(maps) if layers else one_head(maps),
        "residual": (f"{stack.name}  {' → '.join(f'{size:.3g}' for size in stack.sizes)}" for stack in record.stacks),
        "decoding": decoding(record, None if layers else MOST_STEPS),
    }
    lines = [f"{record.text}  →  {record.output}", *record.notes]
    for number, (stage, body) in enumerate(sections.items(), 1):
        title, function, meaning = STAGES[stage]
        lines += ["", f"{number}. {title} ({function})", f"   {meaning}", *(f"   {line}" for line in body)]
    if not layers:
        lines += ["", "For every head and every step, add --layers 1. For a page to explore, add --output FILE.html."]
    return "\n".join(line.rstrip() for line in lines)


def width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(width(row[column]) for row in rows if column < len(row)) for column in range(max(map(len, rows)))]
    for row in rows:
        yield "  ".join(cell + " " * (size - width(cell)) for cell, size in zip(row, widths, strict=False))


def first_numbers(vector: np.ndarray, count: int = 3) -> str:
    return " ".join(f"{number:5.2f}" for number in vector[:count]) + " …"


def tokens(record: Record, most: int | None) -> Iterator[str]:
    for stack in record.stacks:
        labels = stack.labels[:most]
        more = [f"and {len(stack.labels) - len(labels)} more"] if len(labels) < len(stack.labels) else []
        spelled = ("".join(label.tokens) for label in labels)
        ids = (",".join(map(str, label.ids)) for label in labels)
        yield from table([[f"The {stack.name} reads", *spelled, *more], ["ids", *ids]])


def embeddings(record: Record) -> Iterator[str]:
    rows = [
        [stack.name, str(list(stack.shape)), f"{stack.labels[0].text} is", first_numbers(stack.embeddings[0], 6)]
        for stack in record.stacks
    ]
    return table([["", "[batch, time, hidden]"], *rows])


def vectors(maps: Sequence[AttentionMap]) -> Iterator[str]:
    rows = [["", "Q [heads, time, d]", "K", "V"]]
    for each in maps:
        parts = zip(each.shapes, (each.query, each.key, each.value), strict=True)
        rows.append([each.title, *(f"{list(shape[1:])} {first_numbers(array[0, 0], 2)}" for shape, array in parts)])
    return table(rows)


def masks(maps: Sequence[AttentionMap]) -> Iterator[str]:
    for each in {each.kind: each for each in maps}.values():
        if each.allowed.all():
            yield f"{each.kind}: every query may look at every key."
        else:
            yield f"{each.kind}: ■ may be looked at, and · may not. These are the first rows."
            yield from (
                "  " + " ".join("■" if cell else "·" for cell in row[:MOST_COLUMNS]) for row in each.allowed[:4]
            )


def one_head(maps: Sequence[AttentionMap]) -> Iterator[str]:
    """The first map, where attention is still about the words, and the last, where it decides the output."""
    yield from head_table(maps[0], 0, MOST_COLUMNS)
    if maps[-1].kind != maps[0].kind:
        yield from head_table(maps[-1], None, MOST_COLUMNS)


def every_head(maps: Sequence[AttentionMap]) -> Iterator[str]:
    for each in maps:
        for head in range(len(each.weights)):
            yield from head_table(each, head, None)


def head_table(each: AttentionMap, head: int | None, most: int | None) -> Iterator[str]:
    weights = each.weights.mean(axis=0) if head is None else each.weights[head]
    cut = f", for the first {most} tokens" if most and max(weights.shape) > most else ""
    which = "the mean of its heads" if head is None else f"head {head + 1}"
    yield f"{each.title}, {which}: where each row's token looks, in %{cut}"
    rows = [["", *each.keys[:most]]]
    for query, row, allowed in list(zip(each.queries, weights, each.allowed, strict=True))[:most]:
        cells = [f"{100 * weight:.0f}" if is_allowed else "·" for weight, is_allowed in zip(row, allowed, strict=True)]
        rows.append([query, *cells[:most]])
    yield from (f"  {line}" for line in table(rows))


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else f"{share:.2%}"


def listed(guesses: Sequence[Guess]) -> str:
    shortened = (
        each.text if len(each.text) <= LONGEST_CELL else f"…{each.text[1 - LONGEST_CELL :]}" for each in guesses
    )
    return " | ".join(f"{text} {percent(each.probability)}" for text, each in zip(shortened, guesses, strict=True))


def decoding(record: Record, most: int | None) -> Iterator[str]:
    def rows_of(step: Step) -> list[list[str]]:
        beams = [["", "beams", listed(step.beams)]] if step.beams else []
        return [[step.token, "likeliest", listed(step.likeliest)], *beams]

    steps = record.steps[:most]
    yield from table([row for step in steps for row in rows_of(step)])
    if len(steps) < len(record.steps):
        yield f"… and {len(record.steps) - len(steps)} more steps"
    if record.candidates:
        yield "The finished beams, with the mean probability of their tokens:"
        yield from (f"  {each.probability:4.0%}  {each.text}" for each in record.candidates)
