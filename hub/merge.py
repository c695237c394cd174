"""Folding an adapter into its base model, for a folder that stands alone."""

from pathlib import Path
from typing import Any

import torch

from minitf_hub.card import write_card
from minitf_hub.errors import UserError
from minitf_hub.folders import new_folder
from minitf_hub.layout import RESULTS_FILE
from minitf_hub.load import load, read_json

TOLERANCE = 1e-3  # rounding stays far below this, and a wrong merge far above


def export_merged(name: str, folder: Path, base: str | None = None) -> float:
    """Returns the largest difference between the saved model's logits and the original's."""
    with new_folder(folder) as stage:
        original = load(name, base)
        expected = probe(original.model)
        model = original.model.merge_and_unload() if original.base else original.model
        model.save_pretrained(stage)
        original.tokenizer.save_pretrained(stage)
        merged = load(str(stage))
        difference = (probe(merged.model) - expected).abs().max().item()
        if not difference < TOLERANCE:
            raise UserError(
                f"{name} doesn't merge faithfully: logits differ by up to {difference:.2g}, so nothing was written. "
                "An adapter on tied embeddings or lm_head does this. Use it unmerged, or train it without them."
            )
        results = original.folder / RESULTS_FILE
        write_card(stage, merged, read_json(results) if results.exists() else None, original.base or original)
    return difference


@torch.no_grad()
def probe(model: Any) -> torch.Tensor:
    """The logits for some fixed random tokens."""
    config, generator = model.config, torch.Generator().manual_seed(0)
    shape = (4, min(16, config.max_position_embeddings))
    target = torch.randint(config.vocab_size, shape, generator=generator)
    if not config.is_encoder_decoder:
        return model(input_ids=target).logits
    source = torch.randint(config.source_vocab_size, shape, generator=generator)
    return model(input_ids=source, decoder_input_ids=target).logits
