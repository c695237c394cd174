"""Another architecture's checkpoint as a MiniTF folder. It is written only if it gives the original's logits."""

from pathlib import Path

import torch

from minitf_hub.convert.agreement import random_inputs
from minitf_hub.convert.gpt2 import convert_gpt2, lacking_for_gpt2
from minitf_hub.convert.llama import FAMILY, convert_llama, lacking_for_llama
from minitf_hub.convert.marian import convert_marian, lacking_for_marian
from minitf_hub.errors import UserError
from minitf_hub.formats.output import new_folder
from minitf_hub.formats.text_files import read_json
from minitf_hub.store.card import make_card
from minitf_hub.store.download import find_folder
from minitf_hub.store.saved_model import SavedModel
from minitf_hub.store.weights import load_model

TOLERANCE = 1e-2  # rounding stays far below this, and a feature that was missed far above
IMPORTERS = dict.fromkeys(FAMILY, (lacking_for_llama, convert_llama))
IMPORTERS |= {"gpt2": (lacking_for_gpt2, convert_gpt2), "marian": (lacking_for_marian, convert_marian)}


def import_model(name: str, folder: Path, target_lang: str | None = None) -> tuple[SavedModel, float]:
    """The imported model, and the largest difference between its logits and those of transformers' own code."""
    with new_folder(folder) as stage:
        source = find_folder(name, weights=False)[0]  # so that a refusal comes before the weights are downloaded
        if not (source / "config.json").exists():
            raise UserError(f"{name} holds no model in transformers' format: it has no config.json.")
        stored = read_json(source / "config.json")
        if (kind := stored.get("model_type", "")) not in IMPORTERS:
            raise UserError(f"{name} has model_type {kind!r}. MiniTF imports these: {', '.join(IMPORTERS)}.")
        lacking, convert = IMPORTERS[kind]
        if used := [feature for feature, is_used in lacking(source, stored).items() if is_used]:
            raise UserError(f"{name} uses what MiniTF doesn't implement: {'; '.join(used)}.")
        if target_lang and kind != "marian":
            raise UserError(f"--target-lang is for translators, and {name} is a language model.")

        original, ours = convert_marian(name, target_lang) if target_lang else convert(name)
        ours.save_pretrained(stage)
        original.tokenizer.save_pretrained(stage)
        imported = load_model(str(stage))
        with torch.no_grad():
            inputs = random_inputs(ours.config, ours.device)
            difference = (imported.model(**inputs).logits - original.model(**inputs).logits).abs().max().item()
        if not difference < TOLERANCE:
            raise UserError(f"{name} uses something that MiniTF doesn't implement: logits differ by {difference:.2g}.")
        make_card(imported, None, base=original).save(stage)
    return imported, difference
