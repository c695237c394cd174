"""Adding a LoRA adapter: each chosen matrix W is frozen, and a low-rank change B·A to it is trained instead."""

from typing import Any

from torch import nn

from minitf_hub.errors import UserError
from minitf_train.recipe import Adapter


def add_adapter(model: Any, adapter: Adapter) -> Any:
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
