"""Writing a model in another form, and checking that it is still the same model."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, PreTrainedModel, TorchAoConfig

from minitf_hub.convert.agreement import Agreement, cases_of, compare, probe
from minitf_hub.convert.ctranslate2_spec import write_ctranslate2
from minitf_hub.convert.gguf import read_gguf, write_gguf
from minitf_hub.convert.llama import write_llama
from minitf_hub.errors import UserError, first_line, require
from minitf_hub.formats.output import new_folder
from minitf_hub.inference.engine import Engine
from minitf_hub.inference.loading import load_any
from minitf_hub.inference.torch_engine import TorchEngine
from minitf_hub.store.card import ENGINES, current_card, make_card, read_results
from minitf_hub.store.saved_model import SavedModel
from minitf_hub.store.weights import import_bitsandbytes, load_model, load_weights

EDITED = "An engine has code for fixed layers only. If the model's are edited, use --format merged or int8."
WEIGHTS = (".safetensors", ".bin", ".gguf")
EXACT, ROUNDED = 0.01, 1.0  # how far a token's log-probability may move: at most, and on average when quantized
MERGED = 1e-3  # rounding stays far below this, and a wrong merge far above


@dataclass(frozen=True)
class Exported:
    bytes: int
    fp32_bytes: int
    agreement: Agreement


def export(
    name: str, folder: Path, form: str, base: str | None = None, int8: bool = False, trust: bool = False
) -> Exported:
    """`int8` is for CTranslate2. Nothing is written unless the result agrees with the original."""
    if int8:  # rounding could hide that the engine computes something else
        with tempfile.TemporaryDirectory() as scratch:
            export(name, Path(scratch, "fp32"), form, base, trust=trust)
    with new_folder(folder) as stage:
        original = load_model(name, base, trust, "export")
        original.refuse_if_exported("export")
        tokenizer = original.tokenizer
        cases = cases_of(TorchEngine(original.model, tokenizer))
        earlier = current_card(original, original.base or original)
        model = merged(original)
        writers: dict[str, Callable[[], Any]] = {
            "merged": lambda: model.save_pretrained(stage),
            "int8": lambda: write_quantized(model, stage, bits=8),
            "int4": lambda: write_quantized(model, stage, bits=4),
            "ctranslate2": lambda: write_ctranslate2(model, tokenizer, stage, int8),
            "gguf": lambda: write_gguf(model, tokenizer, stage),
            "llama": lambda: write_llama(model, stage),
        }
        try:
            writers[form]()
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            if form not in ENGINES:
                raise
            raise UserError(
                f"{form} can't express {name}, so nothing was written ({first_line(error)}). {EDITED}"
            ) from None
        if form != "gguf":  # which holds its tokenizer
            tokenizer.save_pretrained(stage)

        readers: dict[str, Callable[[], Any]] = {
            "gguf": lambda: read_gguf(stage, model.config.head_dim),
            "llama": lambda: load_weights(AutoModelForCausalLM, name, stage),
        }
        if form in readers:
            result: Engine = TorchEngine(readers[form](), tokenizer)
        else:
            result = load_any(str(stage), device="cpu", trust_remote_code=trust).engine
        agreement, quantized = compare(result, cases), int8 or form in ("int8", "int4")
        if not (agreement.mean < ROUNDED if quantized else agreement.largest < EXACT):
            why = f"{agreement} {EDITED}" if form in ENGINES else agreement
            raise UserError(f"As {form}, {name} is no longer the same model, so nothing was written. {why}")
        engine = form if form in ENGINES else None
        exported = replace(original, model=model, base=None)
        card = make_card(exported, read_results(original.folder), original.base or original, engine, quantized)
        card.save(stage, earlier)
        size = sum(file.stat().st_size for file in stage.iterdir() if file.suffix in WEIGHTS)
    return Exported(size, 4 * model.num_parameters(), agreement)


def merged(loaded: SavedModel) -> PreTrainedModel:
    """The model as one plain model. An adapter is used up by this."""
    if not loaded.base:
        return loaded.model
    expected = probe(loaded.model)
    model = loaded.model.merge_and_unload()
    if model.config.tie_word_embeddings:
        model.tie_weights()  # as loading it will
    if not (difference := (probe(model) - expected).abs().max().item()) < MERGED:
        raise UserError(
            f"{loaded.name} doesn't merge faithfully: logits differ by up to {difference:.2g}, so nothing was written. "
            "An adapter on tied embeddings or lm_head does this. Use it unmerged, or train it without them."
        )
    return model


def write_quantized(model: PreTrainedModel, folder: Path, bits: int) -> None:
    """The blocks' matrices, through transformers' quantizers. Embeddings and norms stay in fp32."""
    if bits == 8:
        config = TorchAoConfig(require("torchao.quantization", "export").Int8WeightOnlyConfig(version=2))
    else:
        import_bitsandbytes()
        require("bitsandbytes", "export")  # its nf4 is the only 4-bit format that saves on a CPU
        config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.float32)
    with tempfile.TemporaryDirectory(dir=folder.parent) as plain:  # they quantize while loading
        model.save_pretrained(plain)
        options = {"quantization_config": config, "dtype": torch.float32, "device_map": "cpu"}
        type(model).from_pretrained(plain, **options).save_pretrained(folder)
