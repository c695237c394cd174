"""Attention as a picture or as HTML: a square for each head, in which each row shows where a token looks."""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import regex
from matplotlib import font_manager
from matplotlib.figure import Figure

CELL, WIDEST = 0.18, 9.0  # inches
MOST_PIXELS = 40e6
UPRIGHT = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}。、，]+")
STYLE = """<style>
.minitf-heads { display: flex; flex-wrap: wrap; gap: 1rem; background: #fff; padding: 0.5rem; }
.minitf-heads div { overflow-x: auto; max-width: 100%; }
.minitf-heads table, .minitf-heads tr, .minitf-heads td, .minitf-heads th { border: 0 !important; background: none; }
.minitf-heads table { border-collapse: collapse; width: auto !important; margin: 0 !important; }
.minitf-heads * { font: 13px/18px system-ui, sans-serif !important; color: #222 !important; white-space: nowrap; }
.minitf-heads caption { text-align: left; font-weight: 600 !important; caption-side: top; }
.minitf-heads td { min-width: 18px; padding: 0 !important; vertical-align: top; }
.minitf-heads th { text-align: right; padding: 0 4px !important; position: sticky; left: 0; background: #fff; }
.minitf-heads span { writing-mode: vertical-rl; padding-top: 4px; }
</style>"""


@dataclass(frozen=True)
class AttentionMap:
    kind: str  # encoder, decoder or cross
    layer: int  # from 1
    weights: np.ndarray  # [heads, queries, keys]
    queries: list[str]
    keys: list[str]

    @property
    def title(self) -> str:
        return f"{self.kind} {self.layer}"


def attention_html(maps: Sequence[AttentionMap]) -> str:
    """Its labels are text, so they keep their size. Heads wrap, and a long sentence scrolls."""
    tables = []
    for each in maps:
        keys = "".join(f"<td><span>{html.escape(key)}</span></td>" for key in each.keys)
        for number, head in enumerate(each.weights, 1):
            rows = "".join(
                f"<tr><th>{html.escape(query)}</th>{''.join(map(shaded, row))}</tr>"
                for query, row in zip(each.queries, head.tolist(), strict=True)
            )
            title = f"<caption>{each.title}, head {number}</caption>"
            tables.append(f"<div><table>{title}{rows}<tr><th></th>{keys}</tr></table></div>")
    return f'{STYLE}<div class="minitf-heads">{"".join(tables)}</div>'


def shaded(weight: float) -> str:
    return f'<td title="{weight:.0%}" style="background: rgba(8, 69, 148, {0.03 + 0.97 * weight:.2f})"></td>'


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
