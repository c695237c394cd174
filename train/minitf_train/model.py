"""From a recipe to a model that is ready to train, and how fast that trains on this machine."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from statistics import median

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch._dynamo.exc import TorchDynamoException
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from minitf_hub.console import say
from minitf_hub.errors import UserError, first_line
from minitf_hub.loaded import Loaded, vocabulary_record
from minitf_hub.loading import CLASSES, import_bitsandbytes
from minitf_train.data.batches import Dataset, fixed_batches, model_inputs
from minitf_train.optim import make_optimizer
from minitf_train.recipes.schema import Adapter, Model, Recipe, ResolvedRecipe
from minitf_train.tasks.task import Task
from modeling_minitf import MiniTFTokenizer
from modeling_minitf.configuration_minitf import MiniTFBaseConfig
from modeling_minitf.stack import check_layer_names

SHORT = 64  # tokens
TIMED_STEPS, PROBED_EXAMPLES = 3, 20_000


def make_config(config_class: type[MiniTFBaseConfig], settings: Model, **sizes: int) -> MiniTFBaseConfig:
    try:
        config = config_class(**{name: value for name, value in vars(settings).items() if value is not None}, **sizes)
        check_layer_names(config)
    except ValueError as error:
        raise UserError(f"The --model settings don't fit together. {error}") from None
    return config


def new_model(recipe: Recipe, task: Task, tokenizer: PreTrainedTokenizerFast, base: Loaded | None) -> PreTrainedModel:
    """With random weights, or with those of the model to fine-tune."""
    if base:
        config = deepcopy(base.model.config)
        config.update({"dropout": recipe.model.dropout, "attention_dropout": recipe.model.attention_dropout})
    else:
        source = {"source_vocab_size": len(tokenizer.source)} if isinstance(tokenizer, MiniTFTokenizer) else {}
        config = make_config(task.config_class, recipe.model, vocab_size=len(tokenizer), **source)
        config.vocabulary = vocabulary_record(tokenizer, len(tokenizer))
    torch.manual_seed(recipe.seed)
    model = (type(base.model) if base else CLASSES[config.model_type])(config)
    model.generation_config = task.generation_config(recipe, config, base)
    if base:
        model.load_state_dict(base.model.state_dict())
    if recipe.gradient_checkpointing:
        enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
        enable()  # transformers has renamed it
    return add_adapter(model, recipe.adapter) if recipe.lora else model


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
    task = "SEQ_2_SEQ_LM" if model.config.is_encoder_decoder else "CAUSAL_LM"
    config = LoraConfig(task_type=task, r=adapter.rank, lora_alpha=adapter.alpha, target_modules=sorted(targets))
    return get_peft_model(model, config)


def trained_parameters(model: PreTrainedModel) -> dict[str, Tensor]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def check_weights(weights: dict[str, Tensor], parameters: dict[str, Tensor]) -> None:
    """A checkpoint holds exactly the parameters that are trained. The rest are the base model's."""
    stored, wanted = ({(name, tensor.shape) for name, tensor in each.items()} for each in (weights, parameters))
    if wrong := stored ^ wanted:
        raise UserError(
            f"The checkpoint holds another architecture than the run's recipe describes, starting with "
            f"{min(wrong)[0]}. Was the recipe or the model's code edited?"
        )


def with_weights(model: PreTrainedModel, weights: dict[str, Tensor]) -> PreTrainedModel:
    check_weights(weights, trained_parameters(model))
    for name, parameter in trained_parameters(model).items():
        parameter.data.copy_(weights[name])
    return model.eval()


def use_fastest_attention(model: PreTrainedModel, dataset: Dataset) -> None:
    """On a CPU the fused kernel works head by head, and for short sentences one batched product is faster."""
    if model.device.type == "cpu" and dataset.mean_length() < SHORT:
        model.set_attn_implementation("eager")


def tokens_per_second(
    accelerator: Accelerator, model: PreTrainedModel, dataset: Dataset, recipe: ResolvedRecipe, workers: int = 1
) -> float:
    """Time a few real steps of a model that is then thrown away. Other processes are taken to be as fast."""
    use_fastest_attention(model.to(accelerator.device).train(), dataset)
    optimizer = make_optimizer(model, recipe.optim, accelerator.mixed_precision)
    processes = accelerator.num_processes * workers
    share = min(recipe.batch.tokens // processes + 1, recipe.batch.micro_tokens)
    batches = dataset.sample(PROBED_EXAMPLES).batches(replace(recipe.batch, tokens=share), np.random.default_rng(0))

    def rate(rows: np.ndarray) -> float:
        started = time.perf_counter()
        with accelerator.autocast():
            loss = model(**model_inputs(dataset, rows, accelerator.device)).loss
        loss.backward()
        updating = time.perf_counter()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()  # waits for a GPU
        return dataset.tokens(rows) / (updating - started + (time.perf_counter() - updating) / workers)

    rates = [rate(rows) for rows in batches[:TIMED_STEPS] * 2]  # the first pass pays for planning each shape's kernels
    return processes * float(median(rates[len(rates) // 2 :]))


@contextmanager
def compiled(
    accelerator: Accelerator, model: PreTrainedModel, dataset: Dataset, recipe: ResolvedRecipe
) -> Iterator[None]:
    """Fuse each block's elementwise operations. Blocks of one kind share their code, so this beats compiling the model.

    It always starts from the same batch, so that a resumed run gets the same kernels.
    """
    if not recipe.compile:
        yield
        return
    say("Compiling the model, which takes a minute or two. --no-compile leaves this out.")
    blocks = [module for module in model.modules() if type(module).__name__ == "Block"]
    # The compiler takes two sizes that are equal in its example to be always equal, and a size of 1 to be always 1.
    examples = (model_inputs(dataset, rows, accelerator.device) for rows in fixed_batches(dataset.sample(2000)))
    example = max(examples, key=lambda batch: len({size for each in batch.values() for size in each.shape} - {1}))
    for block in blocks:
        block.forward = torch.compile(block.forward, dynamic=True)
    try:
        with accelerator.autocast():
            loss = model(**example).loss
        loss.backward()
    except TorchDynamoException as error:
        say(f"Going on without compiling, which needs a C++ compiler: {first_line(error)}.")
        for block in blocks:
            del block.forward
    model.zero_grad()
    with torch.compiler.set_stance("eager_on_recompile"):  # validating and generating aren't worth compiling for
        yield
