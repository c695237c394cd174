"""From a recipe to a model that is ready to train: a new one, or a trained one with or without an adapter."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from minitf_hub.errors import UserError
from minitf_hub.store.kinds import kind_of_model
from minitf_hub.store.saved_model import SavedModel, vocabulary_record
from minitf_hub.store.weights import CLASSES, import_bitsandbytes
from minitf_train.distributed.state import check_weights, trained_parameters
from minitf_train.recipes.schema import Adapter, Model, Recipe
from minitf_train.tasks.task import Task
from modeling_minitf import MiniTFTokenizer
from modeling_minitf.compat import check_layer_names
from modeling_minitf.configuration_minitf import MiniTFBaseConfig


def make_config(config_class: type[MiniTFBaseConfig], settings: Model, **sizes: int) -> MiniTFBaseConfig:
    try:
        config = config_class(**{name: value for name, value in vars(settings).items() if value is not None}, **sizes)
        check_layer_names(config)
    except ValueError as error:
        raise UserError(f"The --model settings don't fit together. {error}") from None
    return config


def model_class_for(task: Task, base: SavedModel | None) -> type[PreTrainedModel]:
    """A base model may run on its folder's own code."""
    return type(base.model) if base else CLASSES[task.config_class.model_type]


def new_model(
    recipe: Recipe, task: Task, tokenizer: PreTrainedTokenizerFast, base: SavedModel | None
) -> PreTrainedModel:
    """With random weights, or with those of the model to fine-tune."""
    if base:
        config = deepcopy(base.model.config)
        config.update({"dropout": recipe.model.dropout, "attention_dropout": recipe.model.attention_dropout})
    else:
        source = {"source_vocab_size": len(tokenizer.source)} if isinstance(tokenizer, MiniTFTokenizer) else {}
        config = make_config(task.config_class, recipe.model, vocab_size=len(tokenizer), **source)
        config.vocabulary = vocabulary_record(tokenizer, len(tokenizer))
    torch.manual_seed(recipe.seed)
    model = model_class_for(task, base)(config)
    model.generation_config = task.generation_config(recipe, config, tokenizer, base)
    if base:
        model.load_state_dict(base.model.state_dict())
    if recipe.optim.embedding_dropout:
        drop_embeddings(model, recipe.optim.embedding_dropout)
    if recipe.gradient_checkpointing:
        enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
        enable()  # transformers has renamed it
    return add_adapter(model, recipe.adapter) if recipe.lora else model


def drop_embeddings(model: PreTrainedModel, share: float) -> None:
    """A small corpus is memorised mostly in the embeddings. Dropout there alone takes almost no time."""
    for stack in model.modules():
        if hasattr(stack, "embed_tokens"):
            stack.dropout.p = max(stack.dropout.p, share)


def add_adapter(model: PreTrainedModel, adapter: Adapter) -> PreTrainedModel:
    """LoRA: each chosen matrix W is frozen, and a low-rank change B·A to it is trained instead."""
    import_bitsandbytes()
    from peft import LoraConfig, get_peft_model

    layers = {name for name, layer in model.named_modules() if isinstance(layer, nn.Linear | nn.Embedding)}
    targets = set()
    for target in adapter.targets:
        matches = {name for name in layers if f".{name}".endswith(f".{target}")}
        if target == "all-linear":
            matches = {name for name in layers if name.endswith("_proj")}
        if not matches:
            names = ", ".join(sorted({name.rpartition(".")[2] for name in layers}))
            raise UserError(f"--adapter.targets {target}: the model has no such layer. It has all-linear, {names}.")
        targets |= matches

    output = model.get_output_embeddings().weight
    tied = sorted(name for name in layers if model.get_submodule(name).weight is output)
    if len(tied) > 1 and targets.intersection(tied):
        raise UserError(
            f"--adapter.targets: {' and '.join(tied)} are one tied matrix, so a change to either would merge into "
            "both and give another model than was trained. Leave them out, or fine-tune without --lora."
        )
    task = kind_of_model(model.config).peft_task
    config = LoraConfig(task_type=task, r=adapter.rank, lora_alpha=adapter.alpha, target_modules=sorted(targets))
    return get_peft_model(model, config)


def with_weights(model: PreTrainedModel, weights: dict[str, Tensor]) -> PreTrainedModel:
    check_weights(weights, trained_parameters(model))
    for name, parameter in trained_parameters(model).items():
        parameter.data.copy_(weights[name])
    return model.eval()
