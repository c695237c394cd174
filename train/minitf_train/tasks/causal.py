"""What pretraining and instruction tuning share: a decoder-only model."""

import math
from typing import Any

import torch
from transformers import GenerationConfig, PreTrainedModel, PreTrainedTokenizerFast

from minitf_hub.errors import UserError
from minitf_hub.inference.generation import default_generation
from minitf_hub.store.kinds import LANGUAGE_MODEL
from minitf_hub.store.saved_model import SavedModel
from minitf_train.data.batches import Dataset, fixed_batches, model_inputs
from minitf_train.loop import total_loss
from minitf_train.recipes.schema import Recipe
from minitf_train.tasks.task import Scores
from modeling_minitf import MiniTFLMConfig
from modeling_minitf.configuration_minitf import MiniTFBaseConfig

CONTEXT = 256  # a new model's positions
LONGEST_EXAMPLE = 1024  # the most tokens that are trained on at once


class CausalTask:
    config_class: type[MiniTFBaseConfig] = MiniTFLMConfig
    kind = LANGUAGE_MODEL
    chats: bool
    poor_loss = 0.6

    def defaults(self, recipe: Recipe, width: int) -> dict[str, Any]:
        if recipe.from_:  # a wider model knows more, and has more to lose
            rate = (0.01 if recipe.lora else 0.002) * min(1, 128 / width) ** 2
            return {"optim.learning_rate": rate, "optim.weight_decay": 0.01}
        return {
            "model.intermediate_size": 32 * math.ceil(width / 12),
            "model.num_hidden_layers": max(4, width // 64 + 1),
        }

    def regression(self, before: Scores, after: Scores) -> str | None:
        if after["loss"] <= before["loss"]:
            return None
        return f"the loss rose from {before['loss']:.3f} to {after['loss']:.3f}"

    def calibrate(self, loaded: SavedModel, valid: Scores) -> None:
        """A language model has nothing to choose."""

    def generation_config(
        self, recipe: Recipe, config: MiniTFBaseConfig, tokenizer: PreTrainedTokenizerFast, base: SavedModel | None
    ) -> GenerationConfig:
        return default_generation(config, self.chats, base.model.generation_config.eos_token_id if base else None)


def refuse_a_translator(base: SavedModel | None, recipe: Recipe) -> None:
    if base and base.kind is not LANGUAGE_MODEL:
        raise UserError(f"{base.name} is a translator, and --recipe {recipe.task} needs a language model.")


def context_of(recipe: Recipe, positions: int | None) -> int:
    """The length of the longest example."""
    if positions and (recipe.batch.context or 0) > positions:
        raise UserError(f"--batch.context is {recipe.batch.context}, but the model has {positions} positions.")
    return recipe.batch.context or min(positions or CONTEXT, LONGEST_EXAMPLE)


def held_out_loss(model: PreTrainedModel, dataset: Dataset) -> tuple[float, int]:
    """The loss summed over all the examples, in nats, and the number of tokens that it covers."""
    batches = fixed_batches(dataset)
    total = total_loss(model, (model_inputs(dataset, rows, torch.device(model.device)) for rows in batches))
    return total.item(), sum(map(dataset.labels, batches))
