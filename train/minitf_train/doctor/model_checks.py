"""Checks on the model: its code and its starting weights, which need no training, and then what it generates."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from minitf_hub.convert.agreement import random_inputs
from minitf_train.doctor.finding import Finding
from minitf_train.tasks.task import Answer

STEADY = (1e-3, 30.0)  # the typical size of a number in a token's vector
LOOP = re.compile(r"(.{1,40}?)\1{3,}", re.DOTALL)
MOST_FAULTY = 0.3


@contextmanager
def silenced(model: PreTrainedModel, *names: str) -> Iterator[None]:
    """While this lasts, those sublayers of every block give nothing but zeros."""

    def zeros(_: Any, given: Any, output: Any) -> Any:
        return (torch.zeros_like(output[0]), *output[1:]) if isinstance(output, tuple) else torch.zeros_like(output)

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if name.rpartition(".")[2] in names:
                hooks.enter_context(module.register_forward_hook(zeros))
        yield


@torch.no_grad()
def logits_move(model: PreTrainedModel, name: str, first: int) -> float:
    """How far the `first` few logits move when the later tokens of one input change. Rounding counts as 0."""
    inputs = random_inputs(model.config, model.device)
    changed = inputs[name].clone()
    changed[:, first:] = (changed[:, first:] == 0).long()
    before, after = (
        model.eval()(**inputs | {name: ids}, use_cache=False).logits[:, :first] for ids in (inputs[name], changed)
    )
    moved = (before - after).abs().max().item()
    return moved if moved > 1e-5 * max(1, before.abs().max().item()) else 0.0


def check_causality(model: PreTrainedModel) -> Iterator[Finding]:
    """A model that can see the next token learns to copy it: its loss is excellent, and it can't generate."""
    *_, (name, ids) = random_inputs(model.config, model.device).items()
    half = ids.shape[1] // 2
    if not half or not (moved := logits_move(model, name, half)):
        return
    with silenced(model, "cross_attn"):
        is_in_self_attention = logits_move(model, name, half)
    cause = "an edit to the model: the mask isn't made, or is made and never added to the scores."
    place = "`causal_mask` in masks.py, and at `mask` in attention.py"
    if not is_in_self_attention:
        cause = "cross-attention, which has no causal mask, takes its keys and values from the decoder's own tokens."
        place = "`memory` in blocks.py and in attention.py"
    yield Finding(
        "causal-mask-leaks",
        f"Changing the tokens after the first {half} moved the logits of those {half} by {moved:.2g}, and not by 0 "
        f"(with {model.config._attn_implementation} attention).",
        cause,
        f"no flag fixes this. Look at {place}.",
    )


@torch.no_grad()
def check_wiring(model: PreTrainedModel) -> Iterator[Finding]:
    """`model` is untrained. Edits that let a run go on, and keep it from learning."""
    inputs = random_inputs(model.config, model.device)
    with silenced(model, "self_attn", "cross_attn", "mlp"):
        logits = model.eval()(**inputs, use_cache=False).logits
    if (logits == logits[:1, :1]).all():
        yield Finding(
            "residual-lost",
            "When attention and the feed-forward network are made to give zeros, every token gets the same logits.",
            "an edit: a block no longer adds its sublayer's result to its input, so each token's own vector is lost.",
            "no flag fixes this. Look at `residual` in blocks.py.",
        )
    elif model.config.is_encoder_decoder:
        other = inputs | {"input_ids": (inputs["input_ids"] == 0).long()}
        if model(**inputs, use_cache=False).logits.equal(model(**other, use_cache=False).logits):
            yield Finding(
                "source-ignored",
                "With another source, the model gives exactly the same logits.",
                "an edit has cut cross-attention off from the encoder, so the decoder is a language model.",
                "no flag fixes this. Look at `memory` in blocks.py and in attention.py.",
            )


@torch.no_grad()
def check_activations(model: PreTrainedModel) -> Iterator[Finding]:
    """`model` is untrained. Each block should pass on vectors of about the size that it was given."""
    stacks = {name: module for name, module in model.named_modules() if hasattr(module, "layers")}
    sizes: dict[Any, float] = {}

    def record(block: Any, _: Any, hidden: Tensor) -> None:
        sizes[block] = hidden.double().square().mean().sqrt().nan_to_num(math.inf).item()

    hooks = [block.register_forward_hook(record) for stack in stacks.values() for block in stack.layers]
    model.eval()(**random_inputs(model.config, model.device), use_cache=False)
    for hook in hooks:
        hook.remove()
    for name, stack in stacks.items():
        found = [sizes[block] for block in stack.layers]
        grows = max(found) > STEADY[1] or found[-1] > 100 * found[0]
        if grows or min(found) < STEADY[0] or found[-1] < found[0] / 100:
            yield Finding(
                f"activations-{'grow' if grows else 'vanish'}",
                f"Before training, the {name}'s vectors have these sizes after each layer (root mean square): "
                f"{', '.join(f'{size:.2g}' for size in found)}. From {STEADY[0]:g} to {STEADY[1]:g} is usual.",
                f"starting weights that are too {'large' if grows else 'small'} ({model.config.initializer_range:g}), "
                "or an edit that has lost a norm or a residual connection.",
                "--model.initializer-range 0.02",
            )
            return


def loops(text: str) -> bool:
    """A few dots or zeros in a row are ordinary."""
    return any(len(match[0].encode()) >= 16 and match[0].strip() for match in LOOP.finditer(text))


def check_answers(answers: Sequence[Answer]) -> Iterator[Finding]:
    faults = (
        ("output-repeats", "say the same thing four times or more in a row", [a for a in answers if loops(a.text)]),
        ("output-never-ends", "run on to the length limit", [a for a in answers if a.overran]),
    )
    for name, fault, faulty in faults:
        if len(faulty) > MOST_FAULTY * len(answers):
            yield Finding(
                name,
                f"{len(faulty)} of {len(answers)} outputs for validation inputs {fault}.",
                "a model that hasn't learned enough to know where it is in its text, or data that does the same.",
                "fix any other finding first. Then train for longer (--minutes), or on more data.",
                [f"{answer.question[:60]!r}  →  {answer.text[:80]!r}" for answer in faulty[:3]],
            )
