"""Attention as a picture: a square for each head, in which each row shows where a token looks."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import Any

import regex
from matplotlib import font_manager
from matplotlib.figure import Figure

from minitf_hub.trace.records import AttentionMap

CELL, WIDEST = 0.18, 9.0  # inches
MOST_PIXELS = 40e6
UPRIGHT = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}。、，]+")


@cache
def label_style() -> dict[str, Any]:
    """matplotlib's own font has no Chinese. A `$` in a text isn't the start of a formula."""
    from noto_cjk_sans_otc import FONT_PATH

    font_manager.fontManager.addfont(FONT_PATH)
    chinese = font_manager.FontProperties(fname=FONT_PATH).get_name()
    return {"family": ["DejaVu Sans", chinese], "size": 9, "parse_math": False}


def draw_attention(maps: Sequence[AttentionMap]) -> Figure:
    """Heads stand side by side while the picture stays narrow enough to read, and otherwise below each other."""
    heads, width = len(maps[0].weights), max(1.6, CELL * max(len(each.keys) for each in maps)) + 1
    columns = max(
        count for count in range(1, heads + 1) if count == 1 or (heads % count == 0 and count * width <= WIDEST)
    )
    heights = [CELL * len(each.queries) + 1.1 for each in maps for _ in range(heads // columns)]
    size = (columns * width, sum(heights))
    figure = Figure(
        size, dpi=min(120, math.sqrt(MOST_PIXELS / math.prod(size)), 60_000 / size[1]), layout="constrained"
    )
    grid = figure.subplots(len(heights), columns, squeeze=False, height_ratios=heights)
    for axes, (each, head) in zip(grid.flat, product(maps, range(heads)), strict=True):
        axes.imshow(each.weights[head], cmap="Blues", vmin=0, vmax=1, aspect="auto")
        keys = ["\n".join(key) if UPRIGHT.fullmatch(key) else key for key in each.keys]
        axes.set_xticks(range(len(keys)), keys, **label_style())
        for label, key in zip(axes.get_xticklabels(), each.keys, strict=True):
            label.set_rotation(0 if UPRIGHT.fullmatch(key) or len(key) == 1 else 90)
        axes.set_yticks(range(len(each.queries)), each.queries, **label_style())
        axes.set_title(f"{each.title}, head {head + 1}", loc="left", size=9, weight="bold")
        axes.tick_params(length=0)
        axes.set_frame_on(False)
    return figure
