"""Loading a model or an adapter, from a folder or the Hub, with the installed classes and without unpickling."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers
from safetensors import SafetensorError
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from minitf_hub import layout
from minitf_hub.errors import UserError, command, first_line, require
from minitf_hub.files.text import read_json
from minitf_hub.remote import find_folder
from minitf_hub.translating.ctranslate2 import CTranslate2Model
from modeling_minitf import (
    MiniTFForCausalLM,
    MiniTFForConditionalGeneration,
    MiniTFTokenizer,
)
from modeling_minitf.tokenization_minitf import SOURCE_FILE

CLASSES = {"minitf": MiniTFForConditionalGeneration, "minitf_lm": MiniTFForCausalLM}  # by model_type


@dataclass(frozen=True, repr=False)
class Loaded:
    model: PreTrainedModel  # or what stands in for one: a PeftModel or a CTranslate2Model
    tokenizer: PreTrainedTokenizerFast
    name: str  # an absolute path, or a Hub id
    folder: Path
    revision: str | None  # the commit, for a Hub id
    base: "Loaded | None" = None  # an adapter's

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @property
    def languages(self) -> tuple[str, str]:
        return self.tokenizer.source_lang, self.tokenizer.target_lang


def load_model(name: str, base: str | None = None) -> Loaded:
    """`base` says where an adapter's base model is now. The model is on the CPU, in fp32."""
    folder, revision = find_folder(name)
    if (folder / layout.ADAPTER_CONFIG).exists():
        return load_adapter(name if revision else str(folder), folder, revision, base)
    if base:
        raise UserError(f"--base is for adapters, and {name} is a whole model.")
    return load_full_model(name, folder, revision)


def on_best_device(loaded: Loaded) -> Loaded:
    if isinstance(loaded.model, CTranslate2Model):
        return loaded
    loaded.model.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    if loaded.model.config.is_encoder_decoder and loaded.model.device.type == "cpu":
        loaded.model.set_attn_implementation("eager")  # the fused kernel goes head by head, which is slow for sentences
    return loaded


def load_base(name: str) -> Loaded:
    """A model to fine-tune."""
    folder, revision = find_folder(name)
    if (folder / layout.ADAPTER_CONFIG).exists():
        merge = command("minitf", "export", name, "merged", "--format", "merged")
        raise UserError(f"{name} is an adapter. To fine-tune it further, merge it first: {merge}")
    return refuse_exports(load_full_model(name, folder, revision), "--from")


def refuse_exports(loaded: Loaded, use: str) -> Loaded:
    if isinstance(loaded.model, CTranslate2Model) or getattr(loaded.model.config, "quantization_config", None):
        raise UserError(f"{loaded.name} is a quantized or CTranslate2 export. {use} needs the model it was made from.")
    return loaded


def load_full_model(name: str, folder: Path, revision: str | None) -> Loaded:
    if (folder / layout.CTRANSLATE2_CONFIG).exists():
        saved = read_json(folder / layout.CTRANSLATE2_CONFIG)
        tokenizer = load_tokenizer(folder, saved["config"]["model_type"] == "minitf")
        model = CTranslate2Model(folder, saved, tokenizer)
    else:
        model = load_weights(model_class(name, folder), name, folder)
        tokenizer = load_tokenizer(folder, model.config.is_encoder_decoder)
    return Loaded(model, tokenizer, name if revision else str(folder), folder, revision)


def model_class(name: str, folder: Path) -> type[PreTrainedModel]:
    if not (folder / "config.json").exists():
        if (folder / layout.GGUF_FILE).exists():
            raise UserError(f"{name} is a GGUF export. Run it with llama.cpp, and share it with `hf upload`.")
        advice = f" Its training hasn't finished. Resume it with: {layout.resume_command(name)}"
        raise UserError(
            f"{name} holds no model: it has no config.json.{advice * (folder / layout.RECIPE_FILE).exists()}"
        )
    config = read_json(folder / "config.json")
    if (kind := config.get("model_type")) not in CLASSES:
        raise UserError(f"{name} is a {kind} model, not a MiniTF one. `minitf import` converts the Llama family.")
    if quantizer := config.get("quantization_config", {}).get("quant_method"):
        require("torchao" if quantizer == "torchao" else "bitsandbytes", "export")
    return CLASSES[kind]


def load_weights(kind: type[PreTrainedModel], name: str, folder: Path) -> PreTrainedModel:
    """In fp32 whatever was stored, because a CPU without bf16 would emulate it a hundred times slower."""
    transformers.logging.disable_progress_bar()  # a model this small loads in an instant
    try:
        model, found = kind.from_pretrained(
            folder, dtype=torch.float32, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise UserError(f"{name} can't be loaded from safetensors: {first_line(error)}.") from None
    if wrong := sorted({*found["missing_keys"], *found["unexpected_keys"]}):
        raise UserError(f"{name}: the weights don't match config.json, starting with {wrong[0]}.")
    return model.eval()


def load_tokenizer(folder: Path, translator: bool = True) -> PreTrainedTokenizerFast:
    for file in ("tokenizer.json", "tokenizer_config.json", *([SOURCE_FILE] if translator else [])):
        if not (folder / file).exists():
            raise UserError(f"{folder} has no {file}. Save the tokenizer beside the model: tokenizer.save_pretrained")
        read_json(folder / file)  # names the file, if it is damaged
    return (MiniTFTokenizer if translator else PreTrainedTokenizerFast).from_pretrained(folder)


def load_adapter(name: str, folder: Path, revision: str | None, moved_base: str | None) -> Loaded:
    from peft import PeftModel

    config = read_json(folder / layout.ADAPTER_CONFIG)
    base_name = moved_base or config.get("base_model_name_or_path") or "(not recorded)"
    fix = "If it has moved, say where it is with --base MODEL."
    try:
        base = load_full_model(base_name, *find_folder(base_name, None if moved_base else config.get("revision")))
    except UserError as error:
        raise UserError(f"{name} is an adapter, and its base model is missing. {error} {fix}") from None
    # Adapters saved by plain peft have no such record.
    if (folder / layout.BASE_RECORD).exists() and read_json(folder / layout.BASE_RECORD)["sha256"] != weights_digest(
        base.model
    ):
        raise UserError(f"{base_name} has different weights from the model that {name} was trained on. {fix}")
    if not (folder / layout.ADAPTER_WEIGHTS).exists():
        raise UserError(f"{name} has no {layout.ADAPTER_WEIGHTS}. Pickled weights are never loaded.")
    try:
        model = PeftModel.from_pretrained(base.model, str(folder), torch_device="cpu")
    except (ValueError, RuntimeError, SafetensorError) as error:
        raise UserError(f"{name} doesn't load onto {base_name}: {first_line(error)}. {fix}") from None
    # Fine-tuning may have given the tokenizer a chat template, or taught the model some of its dictionary's words.
    has_own = (folder / "tokenizer.json").exists()
    tokenizer = load_tokenizer(folder, model.config.is_encoder_decoder) if has_own else base.tokenizer
    return Loaded(model.eval(), tokenizer, name, folder, revision, base)


def save_adapter(model: PreTrainedModel, base: Loaded, folder: Path) -> None:
    """A standard peft adapter, and the record by which `load_adapter` finds and recognises its base model."""
    config = model.peft_config["default"]
    config.base_model_name_or_path, config.revision = base.name, base.revision
    model.save_pretrained(folder, save_embedding_layers=False)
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
