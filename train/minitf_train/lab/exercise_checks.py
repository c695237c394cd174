"""Checking the exercises. The solution to each is the code that the product runs, called with the exercise's arguments.

A slip is recognised by its result, which is the solution's for other arguments, or is changed afterwards.
"""

from collections.abc import Callable
from copy import deepcopy
from itertools import product
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import DynamicCache, TopPLogitsWarper

from minitf_hub.store.weights import import_bitsandbytes
from minitf_train.lab.exercises import Answers, describe_failure
from modeling_minitf import MiniTFLMConfig, attention, loss, masks, norms, positions

UNGROUPED: Any = SimpleNamespace(num_key_value_groups=1)


class Exercise(NamedTuple):
    arguments: tuple[Any, ...]
    solution: Any
    slips: dict[str, Any]  # what each gives


def attend(
    query: Tensor, key: Tensor, value: Tensor, allowed: Tensor | None = None, scaling: float = 0
) -> tuple[Tensor, Tensor]:
    bias = torch.zeros(()) if allowed is None else masks.as_bias(allowed, query.dtype)
    gathered, weights = attention.eager_attention(
        UNGROUPED, query, key, value, bias, scaling or query.shape[-1] ** -0.5, 0.0
    )
    return gathered.transpose(1, 2), weights


def attention_exercise() -> Exercise:
    query, key, value = torch.randn(2, 3, 4, 8), torch.randn(2, 3, 5, 8), torch.randn(2, 3, 5, 8)
    allowed = masks.causal_mask(4, 5, query.device)
    allowed[-1, 0] = False
    unmasked, weights = attend(query, key, value)
    scores = query @ key.mT / 8**0.5
    over_queries = scores.where(allowed, -torch.inf).softmax(-2) @ value
    slips = {
        "your scores aren't divided by √d": attend(query, key, value, allowed, 1)[0],
        "your scores are divided by d, and not by √d": attend(query, key, value, allowed, 1 / 8)[0],
        "the mask isn't applied. masked_fill returns a new tensor, and leaves the old one as it was": unmasked,
        "the mask is the wrong way round: True allows": attend(query, key, value, ~allowed)[0],
        "the mask comes after the softmax, so the weights no longer sum to 1": (weights * allowed) @ value,
        "a masked score of 0 still gets weight. Use -torch.inf": (scores * allowed).softmax(-1) @ value,
        "the softmax is over the queries, and should be over the keys": over_queries,
    }
    return Exercise((query, key, value, allowed), attend(query, key, value, allowed)[0], slips)


def causal_mask_exercise() -> Exercise:
    mask = masks.causal_mask(5, 5, torch.device("cpu"))
    slips = {
        "the mask is one place off: a token can't see itself": mask.tril(-1),
        "the mask is one place off: a token can see the next one": torch.ones_like(mask).tril(1),
        "the triangle is flipped: a token sees the future, and not the past": mask.T,
        "True and False are swapped: True allows": ~mask,
    }
    return Exercise((5,), mask, slips)


def split_heads_exercise() -> Exercise:
    projected = torch.randn(2, 5, 12)
    split = attention.Attention(MiniTFLMConfig(hidden_size=12, num_attention_heads=3), 0, True).split_heads(projected)
    reshaped = projected.reshape(split.shape)
    interleaved = projected.reshape(2, 5, 4, 3).permute(0, 3, 1, 2)
    slips = {
        "reshaping straight to the result mixes up tokens. Split the last dimension, and then transpose": reshaped,
        "the heads have to come before the time": split.transpose(1, 2),
        "each head takes every few numbers, and should take one whole piece": interleaved,
    }
    return Exercise((projected, 3), split, slips)


def sinusoidal_exercise() -> Exercise:
    table = positions.SinusoidalPositions(MiniTFLMConfig())(torch.zeros(7, 8), torch.arange(7))[0]
    sines, cosines = table[:6].chunk(2, dim=-1)
    slow = torch.arange(6)[:, None] * positions.clock_speeds(8, 100.0, table.device)
    alternating = torch.stack([sines, cosines], -1).flatten(1)
    slips = {
        "sines and cosines alternate, as in the paper. Here all the sines come first": alternating,
        "the cosines come first, and the sines should": torch.cat([cosines, sines], -1),
        "positions count from 0, and yours count from 1": table[1:],
        "the exponent is i / size, and should be 2i / size": torch.cat([slow.sin(), slow.cos()], -1),
    }
    return Exercise((6, 8), table[:6], slips)


def rotate_exercise() -> Exercise:
    heads, angles = torch.randn(2, 3, 5, 8), torch.randn(5, 4)
    cos, sin = angles.cos().repeat(1, 2), angles.sin()

    def turned(vectors: Tensor, first: Tensor, second: Tensor) -> Tensor:
        return positions.rotate(vectors, (cos, torch.cat([first, second], -1)))

    neighbours = turned(torch.cat([heads[..., ::2], heads[..., 1::2]], -1), -sin, sin)
    in_pairs = torch.stack(neighbours.chunk(2, -1), -1).flatten(-2)
    slips = {
        "the points turn the wrong way: check the signs of the sines": turned(heads, sin, -sin),
        "the minus is missing from x cos - y sin": turned(heads, sin, sin),
        "your points are pairs of neighbours. Here the xs are the first half, and the ys the second": in_pairs,
    }
    return Exercise((heads, angles), turned(heads, -sin, sin), slips)


def rms_norm_exercise() -> Exercise:
    hidden, weight, eps = torch.randn(2, 5, 8) + 1, torch.randn(8), 0.1
    plain = norms.RMSNorm(8, eps)
    root = hidden.square().mean(-1, keepdim=True).sqrt()
    centred = hidden - hidden.mean(-1, keepdim=True)
    overall_root = (hidden.square().mean() + eps).sqrt()
    slips = {
        "the result isn't multiplied by the weight": plain(hidden),
        "you subtract the mean, as LayerNorm does, and RMSNorm doesn't": plain(centred) * weight,
        "eps is missing": hidden / root * weight,
        "eps belongs inside the square root": hidden / (root + eps) * weight,
        "the square root is missing": hidden / (root.square() + eps) * weight,
        "the mean is over the whole tensor, and should be over each vector": hidden / overall_root * weight,
    }
    return Exercise((hidden, weight, eps), plain(hidden) * weight, slips)


def cross_entropy_exercise() -> Exercise:
    logits, labels = torch.randn(2, 4, 120), torch.tensor([[3, 1, 4, 1], [5, 9, loss.IGNORE, loss.IGNORE]])
    right = loss.cross_entropy(logits, labels)
    slips = {
        "the minus sign is missing": -right,
        "that is the sum, and should be the mean": 6 * right,
        "padding is counted in what the sum is divided by": 6 / 8 * right,
        "padding is scored as token 0": loss.cross_entropy(logits, labels.clamp(min=0)),
        "padding is scored: an index of -100 counts from the end": loss.cross_entropy(logits, labels % 120),
        "the softmax is taken twice": loss.cross_entropy(logits.softmax(-1), labels),
    }
    return Exercise((logits, labels), right, slips)


def top_p_exercise() -> Exercise:
    probabilities = torch.tensor([0.05, 0.4, 0.1, 0.3, 0.15])

    def kept(p: float) -> Tensor:
        return TopPLogitsWarper(p)(None, probabilities.log()[None])[0].softmax(-1)

    slips = {
        "the token that takes the sum past p is cut off, and should be kept": kept(0.6),
        "those that are kept aren't scaled to sum to 1": probabilities * (kept(0.8) > 0),
        "the result is sorted, and should be in the tokens' own order": kept(0.8).sort(descending=True).values,
    }
    return Exercise((probabilities, 0.8), kept(0.8), slips)


def cache_step_exercise() -> Exercise:
    query, key, value = torch.randn(3, 2, 3, 1, 8)
    past_keys, past_values = torch.randn(2, 2, 3, 4, 8)
    cache = DynamicCache()
    cache.update(past_keys, past_values, 0)
    keys, values = cache.update(key, value, 0)
    output = attend(query, keys, values)[0]
    of_the_past = attend(query, past_keys, past_values)[0]
    first = values[:, :, :1]
    slips = {
        "the new token is put first, and belongs last": (output, keys.roll(1, 2), values.roll(1, 2)),
        "the query sees only the past, and has to see its own token too": (of_the_past, keys, values),
        "the query sees only its own token, and not the cache": (value, keys, values),
        "a causal mask hides all but the first key. The newest token may see every one": (first, keys, values),
        "your scores aren't divided by √d": (attend(query, keys, values, None, 1)[0], keys, values),
        "the old cache is returned, without the new token": (output, past_keys, past_values),
    }
    return Exercise((query, key, value, past_keys, past_values), (output, keys, values), slips)


def beam_step_exercise() -> Exercise:
    """transformers does this inside `generate`, so here every way is simply tried."""
    so_far = torch.tensor([-0.5, -1.0, -3.0])
    following = torch.tensor([[0.1, 0.45, 0.05, 0.4], [0.55, 0.2, 0.15, 0.1], [0.02, 0.03, 0.9, 0.05]]).log()

    def best(totals: Tensor) -> tuple[Tensor, ...]:
        ways = sorted(product(range(3), range(4)), key=lambda way: -totals[way].item())[:3]
        parents, tokens = torch.tensor(ways).T
        return totals[parents, tokens], parents, tokens

    totals = so_far[:, None] + following
    scores, parents, tokens = best(totals)
    each_its_own = (totals.amax(1), torch.arange(3), totals.argmax(1))
    places = 4 * parents + tokens
    slips = {
        "each beam's score so far isn't added": best(following),
        "log-probabilities are multiplied, and should be added": best(so_far[:, None] * following),
        "each beam keeps its own best token, but one beam may have several of the best": each_its_own,
        "the parents and the tokens are swapped": (scores, tokens, parents),
        "the tokens are places in the flattened table. Take them modulo its width": (scores, parents, places),
    }
    return Exercise((so_far, following), (scores, parents, tokens), slips)


def lora_exercise() -> Exercise:
    import_bitsandbytes()
    from peft import LoraConfig, inject_adapter_in_model

    config = LoraConfig(r=2, lora_alpha=6, target_modules=["0"], init_lora_weights=False)
    [layer] = inject_adapter_in_model(config, nn.Sequential(nn.Linear(8, 5, bias=False)))
    hidden = torch.randn(2, 3, 8)
    frozen = layer.base_layer(hidden)
    change = layer(hidden) - frozen
    slips = {
        "the change isn't scaled by alpha / rank": frozen + change / 3,
        "alpha isn't divided by the rank": frozen + change * 2,
        "the frozen weight is left out": change,
        "the change is left out": frozen,
    }
    matrices = (each.weight.detach() for each in (layer.base_layer, layer.lora_A["default"], layer.lora_B["default"]))
    return Exercise((hidden, *matrices, 6), layer(hidden), slips)


EXERCISES: dict[str, Callable[[], Exercise]] = {
    "attention": attention_exercise,
    "causal_mask": causal_mask_exercise,
    "split_heads": split_heads_exercise,
    "sinusoidal_positions": sinusoidal_exercise,
    "rotate": rotate_exercise,
    "rms_norm": rms_norm_exercise,
    "cross_entropy": cross_entropy_exercise,
    "top_p": top_p_exercise,
    "cache_step": cache_step_exercise,
    "beam_step": beam_step_exercise,
    "lora": lora_exercise,
}


@torch.no_grad()
def check_all(answers: Answers) -> dict[str, str | None]:
    """Each exercise's likely slip, or None if it passes."""
    found = {}
    for name, make in EXERCISES.items():
        torch.manual_seed(0)
        found[name] = check(answers[name], make()) if name in answers else "the file has no function of this name."
    return found


def check(answer: Callable[..., Any], exercise: Exercise) -> str | None:
    arguments = deepcopy(exercise.arguments)
    try:
        result = answer(*arguments)
    except NotImplementedError:
        return "it isn't written yet."
    except Exception as error:
        return describe_failure(error)
    if not same(arguments, exercise.arguments):
        return "it changes a tensor that it was given. Make a new one."
    if same(result, exercise.solution):
        is_bool = getattr(exercise.solution, "dtype", None) == torch.bool
        return "the values are right, but should be of bool." if is_bool and result.dtype != torch.bool else None
    if slip := next((slip for slip, wrong in exercise.slips.items() if same(result, wrong)), None):
        return f"{slip}."
    if shape_of(result) != shape_of(exercise.solution):
        return f"it returns {shape_of(result)}, and should return {shape_of(exercise.solution)}."
    if isinstance(result, Tensor) and not result.isfinite().all():
        return "the result has NaN or infinity in it."
    return "the shape is right, and the values aren't. Hold each line against the description."


def same(first: Any, second: Any) -> bool:
    if isinstance(first, tuple | list) and isinstance(second, tuple | list):
        return len(first) == len(second) and all(map(same, first, second))
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return first.shape == second.shape and torch.allclose(
            first.double(), second.double(), atol=1e-4, equal_nan=True
        )
    return type(first) is type(second) and first == second


def shape_of(result: Any) -> str:
    if isinstance(result, tuple | list):
        return f"({', '.join(map(shape_of, result))})"
    return f"a tensor of shape {list(result.shape)}" if isinstance(result, Tensor) else repr(result)[:40]
