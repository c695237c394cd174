"""Sampled softmax: a step scores only some of the vocabulary (Jean and others, 2015).

In a small model, scoring every token is up to half of the arithmetic, and nearly all of those tokens are plainly wrong.
So a step scores the batch's own target tokens and a random sample of the others. A token that had one chance in ten
of being drawn stands in for ten like it, so its logit is raised by log 10. The model's own loss then works on these
logits as on any others. Validation and the end of the run use the whole vocabulary.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from minitf_train.data.batches import Dataset, fixed_batches
from modeling_minitf.loss import IGNORE

LEAST_DRAWN = 384
SIZE_STEP = 128  # the number of scored tokens is a multiple of this, so that steps share their shapes
SAMPLED_UNTIL = 0.93  # of the budget
COUNTED_EXAMPLES = 20_000
COUNTED_BATCHES = 200


class SampledSoftmax:
    """Hooks around the model's `forward`. They swap its output layer for a part of it, and renumber the labels."""

    def __init__(self, model: Any, dataset: Dataset, budget_fraction: Callable[[], float]) -> None:
        self.output_layer = model.get_output_embeddings()
        self.budget_fraction = budget_fraction
        if type(self.output_layer) is nn.Linear:  # an adapter's layer, or one of your own, is left to do its work
            counts = count_labels(dataset, self.output_layer.out_features)
            self.popularity = (counts + 1) ** 0.75  # the power lets rare tokens be drawn more often than they occur
            model.register_forward_pre_hook(self.narrow, with_kwargs=True)
            model.register_forward_hook(self.restore, always_call=True)

    def narrow(self, model: nn.Module, args: Any, inputs: dict[str, Any]) -> tuple[Any, dict[str, Any]] | None:
        name = next((name for name in inputs if name.endswith("labels")), None)
        if name is None or not model.training or self.budget_fraction() >= SAMPLED_UNTIL:
            return None
        labels = inputs[name]
        wanted = labels[labels != IGNORE].unique().cpu()
        size = SIZE_STEP * math.ceil((len(wanted) + LEAST_DRAWN) / SIZE_STEP)
        if 2 * size > len(self.popularity):  # there is too little to save
            return None

        tokens, chances = (each.to(labels.device) for each in draw(self.popularity, wanted, size))
        self.output_layer.forward = partial(score_some, self.output_layer, tokens, chances)
        places = torch.searchsorted(tokens, labels.contiguous())
        return args, inputs | {name: places.masked_fill(labels == IGNORE, IGNORE)}

    def restore(self, *_: Any) -> None:
        vars(self.output_layer).pop("forward", None)


def draw(popularity: Tensor, wanted: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """So many different tokens, in rising order, and the chance that each had (priority sampling)."""
    popularity = popularity.index_fill(0, wanted, torch.inf)
    priorities = popularity / torch.rand_like(popularity).clamp(min=1e-9)
    highest = priorities.topk(size + 1)
    threshold = highest.values[-1]  # the priority of the first that is left out
    tokens = highest.indices[:-1].sort().values
    return tokens, (popularity[tokens] / threshold).clamp(max=1)


def score_some(layer: nn.Linear, tokens: Tensor, chances: Tensor, hidden: Tensor) -> Tensor:
    bias = -chances.log()
    if layer.bias is not None:
        bias = bias + layer.bias[tokens]
    return nn.functional.linear(hidden, layer.weight.index_select(0, tokens), bias.to(layer.weight.dtype))


def count_labels(dataset: Dataset, vocabulary_size: int) -> Tensor:
    counts = torch.zeros(vocabulary_size)
    for rows in fixed_batches(dataset.sample(COUNTED_EXAMPLES))[:COUNTED_BATCHES]:
        *_, labels = dataset.collate(rows).values()
        counts += labels[labels != IGNORE].bincount(minlength=vocabulary_size)
    return counts
