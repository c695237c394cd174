"""A trained translator, run on a learner's own functions."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer

from minitf_hub.errors import UserError
from minitf_hub.inference.loading import load_translator
from minitf_hub.languages import primary
from minitf_hub.store.card import EXAMPLES
from minitf_train.lab.exercises import Answers, describe_failure
from modeling_minitf import attention, masks, norms, positions

DEFAULT_MODEL = "runs/translate"


@contextmanager
def swapped_in(answers: Answers, calls: Counter[str]) -> Iterator[None]:
    """Each stand-in turns the product's arguments into the exercise's."""
    update = DynamicLayer.update

    def call(name: str, *arguments: Any) -> Any:
        calls[name] += 1
        return answers[name](*arguments)

    def eager_attention(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, **_: float) -> Any:
        key, value = (each.repeat_interleave(module.num_key_value_groups, dim=1) for each in (key, value))
        allowed = (mask[0, 0] == 0).expand(query.shape[2], key.shape[2])  # there is one sentence, so no padding
        return call("attention", query, key, value, allowed).transpose(1, 2), None

    def rotate(heads: Tensor, rotation: positions.Rotation) -> Tensor:
        cos, sin = (each[0, 0, :, heads.shape[-1] // 2 :] for each in rotation)
        return call("rotate", heads, torch.atan2(sin, cos))

    def add_sinusoids(_: Any, hidden: Tensor, position_ids: Tensor) -> tuple[Tensor, None]:
        return hidden + call("sinusoidal_positions", int(position_ids.max()) + 1, hidden.shape[-1])[position_ids], None

    def cache_step(layer: Any, key: Tensor, value: Tensor, *rest: Any, **options: Any) -> tuple[Tensor, Tensor]:
        if key.shape[2] > 1 or not layer.get_seq_length():
            return update(layer, key, value, *rest, **options)
        _, layer.keys, layer.values = call("cache_step", key, key, value, layer.keys, layer.values)
        return layer.keys, layer.values

    stand_ins: list[tuple[Any, str, Any]] = [
        (attention, "eager_attention", eager_attention),
        (attention, "rotate", rotate),
        (attention.Attention, "split_heads", lambda self, x: call("split_heads", x, x.shape[-1] // self.head_dim)),
        (masks, "causal_mask", lambda queries, keys, _: call("causal_mask", keys)[-queries:]),
        (norms.RMSNorm, "forward", lambda self, hidden: call("rms_norm", hidden, self.weight, self.eps)),
        (positions.SinusoidalPositions, "forward", add_sinusoids),
        (DynamicLayer, "update", cache_step),
    ]
    with ExitStack() as patches:
        for owner, name, stand_in in stand_ins:
            patches.enter_context(patch.object(owner, name, stand_in))
        yield


def run_on(answers: Answers, model: str | None) -> str:
    if not model and not Path(DEFAULT_MODEL).exists():
        return "To see a real model run on them, train one with `minitf train --minutes 1`, and check again."
    translator = load_translator(model or DEFAULT_MODEL, device="cpu")
    translator.saved.refuse_if_exported("This")
    text = EXAMPLES.get(primary(translator.languages[0]), "1 2 3")
    [expected] = translator.translate(text)
    calls = Counter[str]()
    try:
        with swapped_in(answers, calls):
            [found] = translator.translate(text)
    except Exception as error:
        raise UserError(
            f"One of your functions works only for the shapes of its check. {describe_failure(error)}"
        ) from None
    if found.text != expected.text:
        raise UserError(
            f"On your functions the model writes {found.text!r}, and not {expected.text!r}. Is a size fixed in one?"
        )
    used = ", ".join(f"{name} {count} times" for name, count in calls.items())
    return (
        f"{Path(translator.name).name} translates {text}\n  on MiniTF's functions: {expected.text}\n"
        f"  on yours:              {found.text}\nIt called your {used}."
    )
