"""Loading a model or an adapter, from a folder or the Hub, with the installed classes and without unpickling."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from minitf_hub.engine import ENGINE_FILE, Engine
from minitf_hub.errors import UserError, command, first_line, require
from minitf_hub.layout import GGUF_FILE, RECIPE_FILE, resume_command
from minitf_hub.remote import find_folder
from modeling_minitf import (
    MiniTFConfig,
    MiniTFForCausalLM,
    MiniTFForConditionalGeneration,
    MiniTFLMConfig,
    MiniTFTokenizer,
)
from modeling_minitf.tokenization_minitf import SOURCE_FILE

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
BASE_RECORD, CHAT_TEMPLATE = "base_model.json", "chat_template.jinja"
CLASSES = {MiniTFConfig.model_type: MiniTFForConditionalGeneration, MiniTFLMConfig.model_type: MiniTFForCausalLM}


@dataclass(frozen=True)
class Loaded:
    model: Any
    tokenizer: Any
    name: str  # an absolute path, or a Hub id
    folder: Path
    revision: str | None  # the commit, for a Hub id
    base: "Loaded | None" = None  # an adapter's

    @property
    def languages(self) -> tuple[str, str]:
        return self.tokenizer.source_lang, self.tokenizer.target_lang

    def as_model(self, model: Any) -> "Loaded":
        return replace(self, model=model, base=None)


def load(name: str, base: str | None = None) -> Loaded:
    """`base` says where an adapter's base model is now. The model is on the CPU, in fp32."""
    folder, revision = find_folder(name)
    if (folder / ADAPTER_CONFIG).exists():
        return load_adapter(name if revision else str(folder), folder, revision, base)
    if base:
        raise UserError(f"--base is for adapters, and {name} is a whole model.")
    return load_whole(name, folder, revision)


def load_translator(name: str, base: str | None = None) -> Loaded:
    loaded = load(name, base)
    if not loaded.model.config.is_encoder_decoder:
        raise UserError(f"{name} is a language model, and this command needs a translator. Use generate or chat.")
    return on_best_device(loaded)


def load_language_model(name: str, base: str | None = None) -> Loaded:
    loaded = load(name, base)
    if loaded.model.config.is_encoder_decoder:
        raise UserError(f"{name} is a translator, and this command needs a language model. Use translate.")
    return on_best_device(loaded)


def on_best_device(loaded: Loaded) -> Loaded:
    if isinstance(loaded.model, Engine):
        return loaded
    loaded.model.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    if loaded.model.config.is_encoder_decoder and loaded.model.device.type == "cpu":
        loaded.model.set_attn_implementation("eager")  # the fused kernel goes head by head, which is slow for sentences
    return loaded


def load_base(name: str, task: str) -> Loaded:
    """A model to fine-tune."""
    folder, revision = find_folder(name)
    if (folder / ADAPTER_CONFIG).exists():
        merge = command("minitf", "export", name, "merged", "--format", "merged")
        raise UserError(f"{name} is an adapter. To fine-tune it further, merge it first: {merge}")
    loaded = refuse_exports(load_whole(name, folder, revision), "--from")
    if loaded.model.config.is_encoder_decoder and task != "translate":
        raise UserError(f"{name} is a translator, and --recipe {task} needs a language model.")
    if not loaded.model.config.is_encoder_decoder and task == "translate":
        raise UserError(f"{name} is a language model. Add --recipe instruct for instructions, or --recipe lm for text.")
    return loaded


def refuse_exports(loaded: Loaded, use: str) -> Loaded:
    if isinstance(loaded.model, Engine) or getattr(loaded.model.config, "quantization_config", None):
        raise UserError(f"{loaded.name} is a quantized or CTranslate2 export. {use} needs the model it was made from.")
    return loaded


def load_engine(name: str, folder: Path, revision: str | None) -> Loaded:
    saved = read_json(folder / ENGINE_FILE)
    tokenizer = load_tokenizer(folder, saved["config"]["model_type"] == MiniTFConfig.model_type)
    try:
        return Loaded(Engine(folder, saved, tokenizer), tokenizer, name if revision else str(folder), folder, revision)
    except (RuntimeError, ValueError) as error:
        raise UserError(f"{name} can't be loaded: {first_line(error)}.") from None


def load_whole(name: str, folder: Path, revision: str | None) -> Loaded:
    if (folder / ENGINE_FILE).exists():
        return load_engine(name, folder, revision)
    if (folder / GGUF_FILE).exists() and not (folder / "config.json").exists():
        raise UserError(f"{name} is a GGUF export. Run it with llama.cpp, and share it with `hf upload`.")
    if not (folder / "config.json").exists():
        resume = resume_command(name)
        advice = f" Its training hasn't finished. Go on with: {resume}" if (folder / RECIPE_FILE).exists() else ""
        raise UserError(f"{name} holds no model: it has no config.json.{advice}")
    config = read_json(folder / "config.json")
    if (kind := config.get("model_type")) not in CLASSES:
        raise UserError(f"{name} is a {kind} model, not a MiniTF one. `minitf import` converts the Llama family.")

    if quantizer := config.get("quantization_config", {}).get("quant_method"):
        require("torchao" if quantizer == "torchao" else "bitsandbytes", "export")

    transformers.logging.disable_progress_bar()  # a model this small loads in an instant
    try:
        # fp32 whatever was stored, because a CPU without bf16 would emulate it a hundred times slower.
        model, found = CLASSES[kind].from_pretrained(
            folder, dtype=torch.float32, use_safetensors=True, output_loading_info=True
        )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise UserError(f"{name} can't be loaded: {first_line(error)}.") from None
    if wrong := sorted({*found["missing_keys"], *found["unexpected_keys"]}):
        raise UserError(f"{name}: the weights don't match config.json, starting with {wrong[0]}.")
    tokenizer = load_tokenizer(folder, model.config.is_encoder_decoder)
    return Loaded(model.eval(), tokenizer, name if revision else str(folder), folder, revision)


def load_tokenizer(folder: Path, translator: bool = True) -> Any:
    for file in ("tokenizer.json", "tokenizer_config.json", *([SOURCE_FILE] if translator else [])):
        if not (folder / file).exists():
            raise UserError(f"{folder} has no {file}. Save the tokenizer beside the model: tokenizer.save_pretrained")
        read_json(folder / file)  # names the file, if it is damaged
    return (MiniTFTokenizer if translator else transformers.PreTrainedTokenizerFast).from_pretrained(folder)


def load_adapter(name: str, folder: Path, revision: str | None, moved_base: str | None) -> Loaded:
    from peft import PeftModel

    config = read_json(folder / ADAPTER_CONFIG)
    base_name = moved_base or config.get("base_model_name_or_path") or "(not recorded)"
    cure = "If it has moved, say where it is with --base MODEL."
    try:
        base = load_whole(base_name, *find_folder(base_name, None if moved_base else config.get("revision")))
    except UserError as error:
        raise UserError(f"{name} is an adapter, and its base model is missing. {error} {cure}") from None
    # Adapters saved by plain peft have no such record.
    if (folder / BASE_RECORD).exists() and read_json(folder / BASE_RECORD)["sha256"] != weights_digest(base.model):
        raise UserError(f"{base_name} has different weights from the model that {name} was trained on. {cure}")
    if not (folder / ADAPTER_WEIGHTS).exists():
        raise UserError(f"{name} has no {ADAPTER_WEIGHTS}. Pickled weights are never loaded.")
    try:
        model = PeftModel.from_pretrained(base.model, str(folder), torch_device="cpu")
    except (ValueError, RuntimeError, SafetensorError) as error:
        raise UserError(f"{name} doesn't load onto {base_name}: {first_line(error)}. {cure}") from None
    # Instruction tuning gives the tokenizer a chat template, which the base's may lack.
    tokenizer = load_tokenizer(folder, translator=False) if (folder / CHAT_TEMPLATE).exists() else base.tokenizer
    return Loaded(model.eval(), tokenizer, name, folder, revision, base)


def weights_digest(model: torch.nn.Module) -> str:
    """Identifies a model by its weights, however and wherever they were saved."""
    hasher = hashlib.sha256()
    for name, weight in sorted(model.state_dict().items()):
        hasher.update(name.encode())
        hasher.update(weight.float().cpu().numpy().tobytes())
    return hasher.hexdigest()


def read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}.") from None


def beam_options(beams: int | None) -> dict[str, Any]:
    """What to give `generate` for a --beams flag."""
    if beams is not None and not 1 <= beams <= 64:
        raise UserError(f"--beams is {beams}, but must be from 1 to 64.")
    return {} if beams is None else {"num_beams": beams} | ({"length_penalty": 1.0} if beams == 1 else {})
