"""What happened inside a model for one text, and the same as HTML: a square for each head, and a row for each token."""

import html
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from minitf_hub.errors import UserError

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


MOST_TOKENS = 64  # beyond this, a picture can't be read


@dataclass(frozen=True)
class Trace:
    maps: list[AttentionMap]
    steps: list[tuple[str, list[tuple[str, float]]]]  # each token generated, and the likeliest with their probabilities

    def _repr_html_(self) -> str:
        return attention_html(self.maps)


def check_traceable(text: str, ids: list[int], positions: int) -> int:
    """Returns the most tokens that a picture of this model takes."""
    most = min(MOST_TOKENS, positions)
    if not text.strip():
        raise UserError("The text is empty.")
    if len(ids) > most:
        raise UserError(f"The text has {len(ids):,} tokens, and a picture takes at most {most}. Shorten it.")
    return most
