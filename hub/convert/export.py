"""Writing a model in another form, and checking that it is still the same model."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from minitf_hub.card import write_card
from minitf_hub.convert.agreement import Agreement, compare, trial_for
from minitf_hub.convert.ctranslate2 import write_ctranslate2
from minitf_hub.convert.gguf import read_gguf, write_gguf
from minitf_hub.convert.merge import merged
from minitf_hub.convert.quantize import write_quantized
from minitf_hub.errors import UserError
from minitf_hub.folders import new_folder
from minitf_hub.layout import RESULTS_FILE
from minitf_hub.load import load, read_json, refuse_exports

WEIGHTS = (".safetensors", ".bin", ".gguf")
EXACT, ROUNDED = 0.01, 1.0  # how far a token's log-probability may move: at most, and on average when quantized


@dataclass(frozen=True)
class Exported:
    bytes: int
    fp32_bytes: int
    agreement: Agreement


def export(name: str, folder: Path, form: str, base: str | None = None, int8: bool = False) -> Exported:
    """`int8` is for CTranslate2. Nothing is written unless the result agrees with the original."""
    with new_folder(folder) as stage:
        original = refuse_exports(load(name, base), "export")
        tokenizer, trial = original.tokenizer, trial_for(original.model, original.tokenizer)
        model = merged(original)
        writers: dict[str, Callable[[], Any]] = {
            "merged": lambda: model.save_pretrained(stage),
            "int8": lambda: write_quantized(model, stage, bits=8),
            "int4": lambda: write_quantized(model, stage, bits=4),
            "ctranslate2": lambda: write_ctranslate2(model, tokenizer, stage, int8),
            "gguf": lambda: write_gguf(model, tokenizer, stage),
        }
        writers[form]()
        if form != "gguf":  # which holds its tokenizer
            tokenizer.save_pretrained(stage)

        result = read_gguf(stage, model.config.head_dim) if form == "gguf" else load(str(stage)).model
        agreement, quantized = compare(result, trial), int8 or form in ("int8", "int4")
        if not (agreement.mean < ROUNDED if quantized else agreement.largest < EXACT):
            raise UserError(f"As {form}, {name} is no longer the same model, so nothing was written. {agreement}")
        scores = original.folder / RESULTS_FILE
        results = read_json(scores) if scores.exists() else None
        engine = form if form in ("ctranslate2", "gguf") else None
        described = original.base or original
        write_card(stage, original.as_model(model), results, described, engine=engine, quantized=quantized)
        size = sum(file.stat().st_size for file in stage.iterdir() if file.suffix in WEIGHTS)
    return Exported(size, 4 * model.num_parameters(), agreement)
