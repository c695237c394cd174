"""Fitting the model to the corpus and the budget. A setting that the recipe or a flag gives is never touched.

docs/training.md states the rule in a table.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from minitf_hub.errors import UserError
from minitf_train.recipe import Model, Recipe, Vocabulary

T = TypeVar("T")

BATCH_FOR_WIDTH = {64: 1024, 96: 2048, 128: 3072, 192: 4096, 256: 4096, 384: 8192, 512: 16384}
WEIGHTS_PER_SQUARED_WIDTH = {"translator": 58, "layer": 12}  # in 3 + 2 blocks, and in one of a language model
TOKENS_SEEN_PER_WEIGHT = 4  # with fewer, a narrower model gets further in the same time
WEIGHTS_PER_CORPUS_TOKEN = 6  # with more, the extra weights only memorise
DROPOUT_FROM_EPOCHS = {0: 0.0, 12: 0.1, 40: 0.2, 100: 0.3}
MIN_BATCHES_PER_EPOCH = 32
CONTEXT, LONGEST_EXAMPLE = 256, 1024  # a new language model's positions, and the most that are trained on at once


def fill(settings: T, **values: Any) -> T:
    open_ones = {name: value for name, value in values.items() if getattr(settings, name) is None}
    return replace(settings, **open_ones)  # type: ignore[type-var]


def vocabulary_sizes(vocabulary: Vocabulary, pairs: int) -> tuple[int, int]:
    """A token that the corpus rarely shows is never learned, so the vocabularies grow slowly with it."""
    scale = max(0.25, (pairs / 55_000) ** 0.3)
    return vocabulary.source_size or int(round(5500 * scale, -2)), vocabulary.target_size or int(
        round(4000 * scale, -2)
    )


def text_vocabulary_size(text_bytes: int) -> int:
    return int(min(32_000, max(1000, round(4000 * (text_bytes / 2e6) ** 0.3, -2))))


def with_context(recipe: Recipe) -> Recipe:
    """A language model's positions, and the length of its examples."""
    positions = recipe.model.max_position_embeddings or recipe.batch.context or CONTEXT
    if (recipe.batch.context or 0) > positions:
        raise UserError(f"--batch.context is {recipe.batch.context}, but the model has {positions} positions.")
    batch = fill(recipe.batch, context=min(positions, LONGEST_EXAMPLE))
    return replace(recipe, model=fill(recipe.model, max_position_embeddings=positions), batch=batch)


def with_width(recipe: Recipe, width: int, corpus_tokens: int) -> Recipe:
    """The shape, the batch and the learning rate that go with a width."""
    heads = width // 32 if width % 32 == 0 else 4
    model = fill(recipe.model, hidden_size=width, num_attention_heads=heads)
    if recipe.task == "translate":
        model = fill(model, intermediate_size=2 * width)
    else:
        model = fill(model, intermediate_size=32 * math.ceil(width / 12), num_hidden_layers=max(4, width // 64 + 1))
    usual = BATCH_FOR_WIDTH[min(BATCH_FOR_WIDTH, key=lambda known: abs(known - width))]
    batch = fill(recipe.batch, tokens=max(256, min(usual, corpus_tokens // MIN_BATCHES_PER_EPOCH)))

    usual_rate = (0.015 if recipe.optim.name == "muon" else 0.002) * min(1, math.sqrt(128 / width))
    optim = recipe.optim
    if recipe.from_ and recipe.task != "translate":  # a wider model knows more, and has more to lose
        usual_rate = (0.01 if recipe.lora else 0.002) * min(1, 128 / width) ** 2
        optim = fill(optim, weight_decay=0.01)
    return replace(recipe, model=model, batch=batch, optim=fill(optim, learning_rate=float(f"{usual_rate:.2g}")))


def block_weights(model: Model) -> int:
    per_width = WEIGHTS_PER_SQUARED_WIDTH
    factor = per_width["layer"] * model.num_hidden_layers if model.num_hidden_layers else per_width["translator"]
    return factor * (model.hidden_size or 0) ** 2


def fit_to_budget(recipe: Recipe, corpus_tokens: int, pairs: int, speed: Callable[[Recipe], float]) -> Recipe:
    """`speed` measures the tokens a second that a recipe trains on this machine. Only a budget in minutes asks it."""

    def tokens_seen(candidate: Recipe) -> float:
        if recipe.minutes:
            return 60 * recipe.minutes * speed(candidate)
        if recipe.steps:
            size = candidate.batch.pairs * corpus_tokens / pairs if candidate.batch.pairs else candidate.batch.size()
            return recipe.steps * size
        return (recipe.epochs or 0) * corpus_tokens

    first, *wider = [recipe.model.hidden_size] if recipe.model.hidden_size else BATCH_FOR_WIDTH
    chosen, seen = with_width(recipe, first, corpus_tokens), None
    for width in wider:
        candidate = with_width(recipe, width, corpus_tokens)
        weights = block_weights(candidate.model)
        if weights > WEIGHTS_PER_CORPUS_TOKEN * corpus_tokens:
            break
        if (tokens := tokens_seen(candidate)) < TOKENS_SEEN_PER_WEIGHT * weights:
            break
        chosen, seen = candidate, tokens

    if chosen.model.dropout is not None and chosen.optim.weight_decay is not None:
        return chosen
    return with_regularisation(chosen, (seen or tokens_seen(chosen)) / corpus_tokens, corpus_tokens)


def with_regularisation(recipe: Recipe, epochs: float, corpus_tokens: int) -> Recipe:
    dropout = max(share for least, share in DROPOUT_FROM_EPOCHS.items() if epochs >= least)
    # Weight decay forgets a batch over 1 / (rate * decay) steps. About an epoch stops memorising at no cost in speed,
    # but a run of many short epochs has to remember for longer to learn at all.
    memory_steps = max(2 / 3, 0.07 * epochs) * corpus_tokens / recipe.batch.size()
    decay = min(1.5, 1 / (recipe.optim.peak_rate() * memory_steps))
    optim = fill(recipe.optim, weight_decay=float(f"{decay:.2g}"))
    return replace(recipe, model=fill(recipe.model, dropout=dropout), optim=optim)
