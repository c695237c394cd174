"""Loading a model or an adapter, from a folder or the Hub, with the installed classes and without unpickling."""

import hashlib
import json
import logging
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pickle import UnpicklingError

import torch
import transformers
from safetensors import SafetensorError
from transformers import PreTrainedModel
from transformers.dynamic_module_utils import get_class_from_dynamic_module

from minitf_hub.errors import UserError, command, first_line, in_full, require
from minitf_hub.formats.text_files import read_json
from minitf_hub.store import layout
from minitf_hub.store.download import find_folder
from minitf_hub.store.kinds import kind_of_model
from minitf_hub.store.saved_model import SavedModel, check_tokenizer, export_refusal, load_tokenizer
from modeling_minitf import (
    MiniTFForCausalLM,
    MiniTFForConditionalGeneration,
)
from modeling_minitf.fingerprint import OtherCode

CLASSES: dict[str, type[PreTrainedModel]] = {"minitf": MiniTFForConditionalGeneration, "minitf_lm": MiniTFForCausalLM}


class OtherCodeError(UserError):
    """The model is there, but the installed code isn't the one that it needs."""


def load_model(name: str, base: str | None = None, trust: bool = False, use: str = "This") -> SavedModel:
    """On the CPU, in fp32. `base` says where an adapter's base model is now. `trust` runs a folder's own code."""
    folder, revision = find_folder(name, code=trust)
    return load_folder(name, folder, revision, base, trust, use)


def load_folder(name: str, folder: Path, revision: str | None, base: str | None, trust: bool, use: str) -> SavedModel:
    if (folder / layout.ADAPTER_CONFIG).exists():
        return load_adapter(name if revision else str(folder), folder, revision, base, trust)
    if base:
        raise UserError(f"--base is for adapters, and {name} is a whole model.")
    return load_full_model(name, folder, revision, trust, use)


def load_base(name: str, digest: str | None = None, trust: bool = False) -> SavedModel:
    """A model to fine-tune. `digest` is that of the weights which a resumed run began with."""
    folder, revision = find_folder(name, code=trust)
    if (folder / layout.ADAPTER_CONFIG).exists():
        merge = command("minitf", "export", name, "merged", "--format", "merged")
        raise UserError(f"{name} is an adapter. To fine-tune it further, merge it first: {merge}")
    base = load_full_model(name, version_of(folder, digest), revision, trust, "--from")
    base.refuse_if_exported("--from")
    return base


def version_of(folder: Path, digest: str | None) -> Path:
    """Where the model with these weights is: a run that was resumed keeps its earlier models."""
    earlier = folder / layout.EARLIER / (digest or "")[:12]
    return earlier if digest and earlier.is_dir() else folder


def load_full_model(name: str, folder: Path, revision: str | None, trust: bool, use: str) -> SavedModel:
    if layout.is_export(folder):
        raise export_refusal(name, use)
    model = load_weights(model_class(name, folder, trust), name, folder)
    tokenizer = load_tokenizer(folder, kind_of_model(model.config))
    check_tokenizer(name, model.config, tokenizer)
    return SavedModel(model, tokenizer, name if revision else str(folder), folder, revision)


def model_class(name: str, folder: Path, trust: bool) -> type[PreTrainedModel]:
    if not (folder / "config.json").exists():
        if (folder / layout.GGUF_FILE).exists():
            raise UserError(f"{name} is a GGUF export. Run it with llama.cpp, and share it with `hf upload`.")
        message = f"{name} holds no model: it has no config.json."
        if (folder / layout.RECIPE_FILE).exists():
            message += f" Its training hasn't finished. Resume it with: {layout.resume_command(name)}"
        raise UserError(message)
    config = read_json(folder / "config.json")
    if (kind := config.get("model_type")) not in CLASSES:
        raise UserError(f"{name} is a {kind} model, not a MiniTF one. `minitf import` converts some others.")
    if quantizer := config.get("quantization_config", {}).get("quant_method"):
        import_bitsandbytes()
        require("torchao" if quantizer == "torchao" else "bitsandbytes", "export")
    if trust and (folder / "modeling_minitf.py").exists():
        own = get_class_from_dynamic_module(config["auto_map"]["AutoModel"], folder)
        own.register_for_auto_class(CLASSES[kind]._auto_class)  # so that saving it copies its files
        return own
    return CLASSES[kind]


def load_weights(kind: type[PreTrainedModel], name: str, folder: Path, pickled: bool = False) -> PreTrainedModel:
    """In fp32 whatever was stored, because a CPU without bf16 would emulate it a hundred times slower.

    `pickled` weights go through torch's `weights_only` loader, which builds tensors and runs no code.
    """
    transformers.logging.disable_progress_bar()  # a model this small loads in an instant
    options = {
        "dtype": torch.float32,
        "use_safetensors": not pickled,
        "weights_only": True,
        "device_map": "cpu",  # or int4 would go to any GPU
    }
    try:
        model, found = kind.from_pretrained(folder, **options, trust_remote_code=False, output_loading_info=True)
    except OtherCode:
        raise OtherCodeError(
            f"{name} was saved by code that computes something else than the installed modeling_minitf: one of them "
            "has been edited. To run the folder's own .py files, add --trust-remote-code. Read a stranger's first."
        ) from None
    except (OSError, ValueError, RuntimeError, SafetensorError, UnpicklingError) as error:
        raise UserError(f"{name} can't be loaded: {first_line(error)}.") from None
    if wrong := sorted({*found["missing_keys"], *found["unexpected_keys"]}):
        raise UserError(f"{name}: the weights don't match config.json, starting with {wrong[0]}.")
    return model.eval()


def import_bitsandbytes() -> None:
    """peft imports it if it is installed. It would then ask the Hub for a kernel, through the `kernels` package."""
    if "bitsandbytes" not in sys.modules and find_spec("bitsandbytes"):
        logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
        hidden = sys.modules.get("kernels")
        sys.modules["kernels"] = None  # type: ignore[assignment]
        try:
            import_module("bitsandbytes")
        finally:
            del sys.modules["kernels"]
            if hidden:
                sys.modules["kernels"] = hidden


def load_adapter(name: str, folder: Path, revision: str | None, moved_base: str | None, trust: bool) -> SavedModel:
    import_bitsandbytes()
    from peft import PeftModel

    config, record = read_json(folder / layout.ADAPTER_CONFIG), folder / layout.BASE_RECORD
    digest = read_json(record)["sha256"] if record.exists() else None  # plain peft keeps no such record
    base_name = moved_base or config.get("base_model_name_or_path") or "(not recorded)"
    fix = "If it has moved, say where it is with --base MODEL."
    try:
        base_folder, base_revision = find_folder(base_name, None if moved_base else config.get("revision"), code=trust)
        base = load_full_model(base_name, version_of(base_folder, digest), base_revision, trust, "An adapter")
    except OtherCodeError:
        raise
    except UserError as error:
        raise UserError(f"{name} is an adapter, and its base model is missing. {error} {fix}") from None
    if digest and digest != weights_digest(base.model):
        raise UserError(f"{base_name} has different weights from the model that {name} was trained on. {fix}")
    if not (folder / layout.ADAPTER_WEIGHTS).exists():
        raise UserError(f"{name} has no {layout.ADAPTER_WEIGHTS}. Pickled weights are never loaded.")

    # Fine-tuning may have added tokens or a chat template, or taught the model some of its dictionary's words.
    has_own = (folder / "tokenizer.json").exists()
    tokenizer = load_tokenizer(folder, base.kind) if has_own else base.tokenizer
    if len(tokenizer) > base.model.config.vocab_size:
        base.model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    check_tokenizer(name, base.model.config, tokenizer)
    if (folder / layout.GENERATION_CONFIG).exists():
        base.model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    try:
        model = PeftModel.from_pretrained(base.model, str(folder), torch_device="cpu")
    except (ValueError, RuntimeError, SafetensorError) as error:
        raise UserError(f"{name} doesn't fit {base_name}: {in_full(error)}.") from None
    return SavedModel(model.eval(), tokenizer, name, folder, revision, base)


def save_adapter(model: PreTrainedModel, base: SavedModel, folder: Path) -> None:
    """A standard peft adapter, and the record by which `load_adapter` finds and recognises its base model."""
    config = model.peft_config["default"]
    config.base_model_name_or_path, config.revision = base.name, base.revision
    model.save_pretrained(folder, save_embedding_layers=False)
    model.get_base_model().generation_config.save_pretrained(folder)
    (folder / layout.CARD_FILE).unlink()  # peft's blank card
    record = {"format": 1, "sha256": weights_digest(base.model)}
    (folder / layout.BASE_RECORD).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")


def weights_digest(model: torch.nn.Module) -> str:
    """Identifies a model by its weights, however and wherever they were saved."""
    hasher = hashlib.sha256()
    for name, weight in sorted(model.state_dict().items()):
        hasher.update(name.encode())
        hasher.update(weight.float().cpu().numpy().tobytes())
    return hasher.hexdigest()
