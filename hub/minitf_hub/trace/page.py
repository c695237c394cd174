"""A trace as one page. Its script builds the page from JSON, and only ever sets a text as text."""

import base64
import io
import json
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment

from minitf_hub.trace.records import STAGES, AttentionMap, Record

TEMPLATE = Path(__file__).with_name("page.html")
SHOWN_NUMBERS = 6  # of a query, a key or a value
SHOWN_OF_AN_EMBEDDING = 48
SIMPLIFIED_CHINESE = 2  # its place in the font collection
FIRST_CJK = "\u2460"  # from the circled digits on


def render_page(record: Record, font_url: str | None = None) -> str:
    """Without a `font_url`, the Chinese characters that it needs are in the page."""
    stacks = [
        {
            "name": stack.name,
            "labels": [label._asdict() for label in stack.labels],
            "shape": stack.shape,
            "embeddings": rounded(stack.embeddings[:, :SHOWN_OF_AN_EMBEDDING], 3),
            "sizes": rounded(np.array(stack.sizes), 3),
        }
        for stack in record.stacks
    ]
    data = {
        "stacks": stacks,
        "maps": [map_as_json(each) for each in record.maps],
        "steps": [step._asdict() for step in record.steps],
        "candidates": record.candidates,
    }
    characters = set(json.dumps([record.text, record.output, record.notes, data], ensure_ascii=False))
    template = Environment(autoescape=True, trim_blocks=True).from_string(TEMPLATE.read_text(encoding="utf-8"))
    return template.render(
        record=record,
        data=data,
        stages=STAGES,
        font_url=font_url or embedded_font(characters),
        is_framed=bool(font_url),
    )


def map_as_json(each: AttentionMap) -> dict[str, Any]:
    names = {name: getattr(each, name) for name in ("kind", "layer", "queries", "keys", "shapes")}
    vectors = {name: rounded(getattr(each, name)[..., :SHOWN_NUMBERS], 2) for name in ("query", "key", "value")}
    return names | vectors | {"allowed": each.allowed.astype(int).tolist(), "weights": rounded(each.weights, 3)}


def rounded(array: np.ndarray, digits: int) -> list[Any]:
    return np.nan_to_num(array.astype(float)).round(digits).tolist()


def embedded_font(characters: set[str]) -> str | None:
    from fontTools import subset, ttLib
    from noto_cjk_sans_otc import FONT_PATH

    if not (wanted := [ord(each) for each in characters if each >= FIRST_CJK]):
        return None
    font = ttLib.TTFont(FONT_PATH, fontNumber=SIMPLIFIED_CHINESE, lazy=True)
    subsetter = subset.Subsetter(
        subset.Options(layout_features=[], drop_tables=["GSUB", "GPOS", "BASE"], desubroutinize=True)
    )
    subsetter.populate(unicodes=wanted)
    subsetter.subset(font)
    file = io.BytesIO()
    font.save(file)
    return f"data:font/otf;base64,{base64.b64encode(file.getvalue()).decode()}"
