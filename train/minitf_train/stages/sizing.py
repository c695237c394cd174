"""From what the user asked for to what the run uses. A setting that the recipe or a flag gives is never touched.

The rest come from the base model, the data and the budget. docs/training.md states the rule in a table.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from minitf_hub.errors import UserError
from minitf_train.data.batches import Dataset
from minitf_train.model import make_config
from minitf_train.progress import VALIDATION_RATIO
from minitf_train.recipes.request import flag, flat_settings, from_settings
from minitf_train.recipes.schema import Model, Recipe, ResolvedRecipe, applies
from minitf_train.tasks.task import Task
from modeling_minitf.configuration_minitf import MiniTFBaseConfig

BATCH_FOR_WIDTH = {64: 1024, 96: 2048, 128: 3072, 192: 4096, 256: 4096, 384: 8192, 512: 16384}
PARAMETERS_PER_SQUARED_WIDTH = {"encoder_layers": 10, "decoder_layers": 14, "num_hidden_layers": 12}  # in a block
PARAMETERS_PER_CORPUS_TOKEN = 6  # with more, the extra parameters only memorise
MIN_BATCHES_PER_EPOCH = 32
COMPILE_FROM_MINUTES = 30  # compiling takes a minute or two, and saves a sixth of each step
VALIDATIONS = 10
MIN_VALIDATION_TOKENS = 2048
DROPOUTS = ("dropout", "attention_dropout")


class Rule(NamedTuple):
    """What differs between the tasks. In each table, a value holds from its key upwards."""

    # By the corpus's tokens for each parameter. Where they are many, the model can't memorise them.
    tokens_seen_per_parameter: dict[int, float]  # with fewer, a narrower model gets further in the same time
    # Weight decay forgets a batch over 1 / (rate * decay) steps. Less than an epoch stops memorising at no cost in
    # speed, but a run of many short epochs has to remember for longer to learn at all.
    memory_in_epochs: dict[int, float]
    memory_as_share_of_run: float
    # By the run's epochs.
    dropout: dict[int, float]
    embedding_dropout: dict[int, float]


TRANSLATING = Rule(
    tokens_seen_per_parameter={0: 4, 1: 5, 2: 6},
    memory_in_epochs={0: 0.55, 2: 1.1},
    memory_as_share_of_run=0.055,
    dropout={0: 0.0, 25: 0.1, 50: 0.2, 100: 0.3},
    embedding_dropout={0: 0.0, 4: 0.1, 10: 0.2},
)
WRITING = Rule(
    tokens_seen_per_parameter={0: 8},
    memory_in_epochs={0: 2 / 3},
    memory_as_share_of_run=0.07,
    dropout={0: 0.0, 12: 0.1, 40: 0.2, 100: 0.3},
    embedding_dropout={0: 0.0},
)
RULES = {"translate": TRANSLATING, "lm": WRITING, "instruct": WRITING, "seq2seq": WRITING}


def resolve(
    recipe: Recipe,
    task: Task,
    found: dict[str, Any],  # the settings that follow from the data
    train: Dataset,
    valid_tokens: int,
    base: MiniTFBaseConfig | None,
    speed: Callable[[ResolvedRecipe], float],  # tokens a second on this machine; only a budget in minutes asks
) -> ResolvedRecipe:
    if base:
        check_architecture(recipe.model, base)
        recipe = fill(recipe, settings_of(base))
    recipe = fill(recipe, found)
    if recipe.model.dropout is not None:  # whoever has settled that has not asked for more
        recipe = fill(recipe, {"optim.embedding_dropout": 0.0})
    corpus_tokens = train.size()

    def tokens_seen(candidate: ResolvedRecipe) -> float:
        amount, unit = candidate.budget
        batch = candidate.batch
        if unit == "minutes":
            in_time = 60 * amount * speed(fill(candidate, {"optim.weight_decay": 0.0}))
            return min(in_time, (candidate.max_epochs or math.inf) * corpus_tokens)
        if unit == "steps":
            return amount * (batch.pairs * corpus_tokens / len(train) if batch.pairs else batch.tokens)
        return amount * corpus_tokens

    first, *wider = [recipe.model.hidden_size] if recipe.model.hidden_size else BATCH_FOR_WIDTH
    chosen = with_width(recipe, task, first, corpus_tokens)
    seen = None
    for width in wider:
        candidate = with_width(recipe, task, width, corpus_tokens)
        parameters = block_parameters(candidate, task)
        if parameters > PARAMETERS_PER_CORPUS_TOKEN * corpus_tokens:
            break
        tokens = tokens_seen(candidate)
        if tokens < look_up(RULES[recipe.task].tokens_seen_per_parameter, corpus_tokens / parameters) * parameters:
            break
        chosen = candidate
        seen = tokens

    if None in (chosen.model.dropout, chosen.optim.weight_decay, *vars(chosen.checks).values()):
        seen = seen or tokens_seen(chosen)
        chosen = with_regularisation(chosen, task, seen / corpus_tokens, corpus_tokens)
        chosen = with_validation(chosen, seen, valid_tokens)
    chosen = fill(chosen, {"compile": (chosen.minutes or 0) >= COMPILE_FROM_MINUTES and not chosen.from_})
    return fill(chosen, settings_of(make_config(task.config_class, chosen.model)))  # the config's own defaults


def fill(recipe: Recipe, values: dict[str, Any]) -> ResolvedRecipe:
    """Set those of the task's settings that are still open."""
    settings = flat_settings(recipe)
    settings |= {key: value for key, value in values.items() if settings[key] is None and applies(key, recipe.task)}
    return ResolvedRecipe.of(from_settings(settings))


def settings_of(config: MiniTFBaseConfig) -> dict[str, Any]:
    return {f"model.{name}": getattr(config, name, None) for name in vars(Model())}


def check_architecture(model: Model, base: MiniTFBaseConfig) -> None:
    """A fine-tune has its base model's architecture. Only dropout is free."""
    for name, value in vars(model).items():
        if name not in DROPOUTS and value not in (None, getattr(base, name, None)):
            raise UserError(
                f"{flag(f'model.{name}')} is {value}, but the model given as --from has {getattr(base, name)}. "
                "Fine-tuning keeps the architecture."
            )


def with_width(recipe: Recipe, task: Task, width: int, corpus_tokens: int) -> ResolvedRecipe:
    """The shape, the batch and the learning rate that go with a width."""
    width, heads = shape(recipe.model, width)
    batch = BATCH_FOR_WIDTH[min(BATCH_FOR_WIDTH, key=lambda known: abs(known - width))]
    rate = (0.002 if recipe.optim.name == "adamw" else 0.015) * min(1, math.sqrt(128 / width))
    settings = {
        "model.hidden_size": width,
        "model.num_attention_heads": heads,
        "batch.tokens": max(256, min(batch, corpus_tokens // MIN_BATCHES_PER_EPOCH)),
        "optim.learning_rate": rate,
    } | task.defaults(recipe, width)
    return fill(recipe, settings | {"optim.learning_rate": float(f"{settings['optim.learning_rate']:.2g}")})


def shape(model: Model, width: int) -> tuple[int, int]:
    """A width near this one and its heads, which fit whatever the user has settled. A head is about 32 wide."""
    group = model.num_key_value_heads or 1
    usual = group * math.ceil((width // 32 if width % 32 == 0 else 4) / group)
    if not model.hidden_size:
        heads = model.num_attention_heads or usual
        return 4 * heads * math.ceil(width / (4 * heads)), heads
    fitting = [heads for heads in range(group, width, group) if width % (2 * heads) == 0]
    return width, min(fitting, key=lambda heads: abs(heads - usual), default=usual)


def block_parameters(recipe: Recipe, task: Task) -> int:
    config = make_config(task.config_class, recipe.model)
    depths = {name: vars(config).get(name, 0) for name in PARAMETERS_PER_SQUARED_WIDTH}
    return sum(PARAMETERS_PER_SQUARED_WIDTH[name] * depth for name, depth in depths.items()) * config.hidden_size**2


def with_regularisation(recipe: ResolvedRecipe, task: Task, epochs: float, corpus_tokens: int) -> ResolvedRecipe:
    rule = RULES[recipe.task]
    least_memory = look_up(rule.memory_in_epochs, corpus_tokens / block_parameters(recipe, task))
    memory_epochs = max(least_memory, rule.memory_as_share_of_run * epochs)
    memory_steps = memory_epochs * corpus_tokens / recipe.batch.tokens
    decay = min(1.5, 1 / (recipe.optim.learning_rate * memory_steps))
    settings = {
        "model.dropout": look_up(rule.dropout, epochs),
        "optim.embedding_dropout": look_up(rule.embedding_dropout, epochs),
        "optim.weight_decay": float(f"{decay:.2g}"),
    }
    return fill(recipe, settings)


def look_up(table: dict[int, float], key: float) -> float:
    return max(value for least, value in table.items() if key >= least)


def with_validation(recipe: ResolvedRecipe, tokens_seen: float, valid_tokens: int) -> ResolvedRecipe:
    """A short run validates on a part of the validation data, and a very short one less often too."""
    allowed = tokens_seen * VALIDATION_RATIO
    least = min(valid_tokens, MIN_VALIDATION_TOKENS)
    count = recipe.checks.validations or max(1, min(VALIDATIONS, int(allowed / least)))
    tokens = min(valid_tokens, max(least, int(allowed / count)))
    return fill(recipe, {"checks.validations": count, "checks.validation_tokens": tokens})
