"""From a recipe's `model` settings to a config and a model, of either form."""

from copy import deepcopy
from dataclasses import asdict, replace
from typing import Any

import torch
from transformers import GenerationConfig

from minitf_hub.errors import UserError
from minitf_hub.load import CLASSES, Loaded
from minitf_hub.writing import default_generation
from minitf_train.lora import add_adapter
from minitf_train.recipe import Model, Recipe, applies
from minitf_train.recipe_files import flag
from modeling_minitf import MiniTFConfig, MiniTFLMConfig

DROPOUTS = ("dropout", "attention_dropout")


def make_config(recipe: Recipe, tokenizer: Any, start: Loaded | None) -> Any:
    chosen = {name: value for name, value in asdict(recipe.model).items() if value is not None}
    if start:
        config = deepcopy(start.model.config)
        config.update({name: chosen[name] for name in DROPOUTS})
        return config
    try:
        if recipe.task == "translate":
            return MiniTFConfig(**chosen, vocab_size=len(tokenizer), source_vocab_size=len(tokenizer.source))
        return MiniTFLMConfig(**chosen, vocab_size=len(tokenizer))
    except ValueError as error:
        raise UserError(f"The --model settings don't fit together. {error}") from None


def settings_of(config: Any) -> Model:
    task = "translate" if config.is_encoder_decoder else "lm"
    return Model(**{name: getattr(config, name) for name in vars(Model()) if applies(f"model.{name}", task)})


def inherit_architecture(model: Model, config: Any) -> Model:
    """A fine-tune has its base model's architecture. Only dropout is free."""
    chosen = {name: value for name, value in asdict(model).items() if value is not None}
    for name, value in chosen.items():
        if name not in DROPOUTS and value != getattr(config, name):
            raise UserError(
                f"{flag(f'model.{name}')} is {value}, but the model given as --from has {getattr(config, name)}. "
                "Fine-tuning keeps the architecture."
            )
    return replace(settings_of(config), **chosen)


def new_model(config: Any) -> Any:
    return CLASSES[config.model_type](config)


def build_model(recipe: Recipe, config: Any, start: Loaded | None) -> Any:
    torch.manual_seed(recipe.seed)
    model = new_model(config)
    if recipe.task == "translate":
        model.generation_config = translator_generation(recipe, config)
    else:
        ends = start.model.generation_config.eos_token_id if start else None
        model.generation_config = default_generation(config, chats=recipe.task == "instruct", ends=ends)
    if start:
        model.load_state_dict(start.model.state_dict())
    if recipe.gradient_checkpointing:
        enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
        enable()  # transformers has renamed it
    return add_adapter(model, recipe.adapter) if recipe.lora else model


def translator_generation(recipe: Recipe, config: Any) -> GenerationConfig:
    """What a plain `model.generate` does. transformers' own default would stop after 20 tokens."""
    beams = recipe.decoding.beams
    return GenerationConfig(
        max_length=config.max_position_embeddings,
        num_beams=beams,
        **({"length_penalty": recipe.decoding.length_penalty} if beams > 1 else {}),
        **{f"{name}_token_id": getattr(config, f"{name}_token_id") for name in ("pad", "bos", "eos", "decoder_start")},
    )
