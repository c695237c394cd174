"""Attention as a picture: a row for each layer, and in it a square for each head."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure

from minitf_hub.explain import AttentionMap

CELL = 0.17  # inches
MOST_PIXELS = 40e6


@cache
def label_style() -> dict[str, Any]:
    """matplotlib's own font has no Chinese. A `$` in a text isn't the start of a formula."""
    from noto_cjk_sans_otc import FONT_PATH

    font_manager.fontManager.addfont(FONT_PATH)
    chinese = font_manager.FontProperties(fname=FONT_PATH).get_name()
    return {"family": ["DejaVu Sans", chinese], "size": 8, "parse_math": False}


def draw_attention(maps: Sequence[AttentionMap]) -> Figure:
    heads = len(maps[0].weights)
    widest, heights = max(len(each.keys) + 1 for each in maps) * heads, [len(each.queries) for each in maps]
    width, height = max(4, CELL * widest + 1.2), sum(CELL * rows + 1.1 for rows in heights)
    figure = Figure((width, height), dpi=min(120, math.sqrt(MOST_PIXELS / width / height)), layout="constrained")
    for axes, each in zip(figure.subplots(len(maps), squeeze=False, height_ratios=heights)[:, 0], maps, strict=True):
        gapped = np.pad(each.weights, ((0, 0), (0, 0), (0, 1)), constant_values=np.nan)
        axes.imshow(np.hstack(list(gapped))[:, :-1], cmap="Blues", vmin=0, vmax=1, aspect="auto")
        stride = len(each.keys) + 1
        columns = [head * stride + key for head in range(heads) for key in range(len(each.keys))]
        axes.set_xticks(columns, each.keys * heads, rotation=90, **label_style())
        axes.set_yticks(range(len(each.queries)), each.queries, **label_style())
        for head in range(heads):
            name = f"{each.title}, head {head + 1}" if head == 0 else f"head {head + 1}"
            axes.text(head * stride - 0.5, -0.7, name, size=8, weight="bold")
        axes.tick_params(length=0)
        axes.set_frame_on(False)
    return figure
