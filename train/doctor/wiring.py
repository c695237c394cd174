"""Checks on the model's code and its starting weights. They need no data, and no training."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from minitf_train.doctor.finding import Finding
from modeling_minitf.stack import MiniTFStack

TIME = 12
STEADY = (1e-3, 30.0)  # the typical size of a number in a token's vector


def random_inputs(config: Any, device: torch.device) -> tuple[dict[str, Tensor], str]:
    """Some tokens, and the name of the input that the causal stack reads."""
    generator, shape = torch.Generator().manual_seed(0), (4, min(TIME, config.max_position_embeddings))
    sizes = {"input_ids": config.vocab_size}
    if config.is_encoder_decoder:
        sizes = {"input_ids": config.source_vocab_size, "decoder_input_ids": config.vocab_size}
    inputs = {name: torch.randint(size, shape, generator=generator).to(device) for name, size in sizes.items()}
    return inputs, list(sizes)[-1]


@torch.no_grad()
def check_causality(model: Any) -> Iterator[Finding]:
    """A model that can see the next token learns to copy it: its loss is excellent, and it can't write."""
    inputs, written = random_inputs(model.config, model.device)
    half = inputs[written].shape[1] // 2
    changed = inputs[written].clone()
    changed[:, half:] = (changed[:, half:] + 1) % model.config.vocab_size
    before, after = (
        model.eval()(**inputs | {written: ids}, use_cache=False).logits[:, :half] for ids in (inputs[written], changed)
    )
    if half and (moved := (before - after).abs().max().item()) > 1e-5 * max(1, before.abs().max().item()):
        yield Finding(
            "causal-mask-leaks",
            f"Changing the tokens after the first {half} moved the logits of those {half} by {moved:.2g}, and not by 0 "
            f"(with {model.config._attn_implementation} attention).",
            "an edit to the model: the mask isn't made, or is made and never added to the scores.",
            "no flag mends this. Look at `self_context` in stack.py, and at `mask` and `is_causal` in attention.py.",
        )


@torch.no_grad()
def check_activations(model: Any) -> Iterator[Finding]:
    """`model` is untrained. Each block should pass on vectors of about the size that it was given."""
    stacks = {name: module for name, module in model.named_modules() if isinstance(module, MiniTFStack)}
    sizes: dict[Any, float] = {}

    def record(block: Any, _: Any, hidden: Tensor) -> None:
        sizes[block] = hidden.double().square().mean().sqrt().nan_to_num(math.inf).item()

    hooks = [block.register_forward_hook(record) for stack in stacks.values() for block in stack.layers]
    model.eval()(**random_inputs(model.config, model.device)[0], use_cache=False)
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
