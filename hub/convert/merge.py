"""Folding an adapter into its base model, for a folder that stands alone."""

from typing import Any

import torch

from minitf_hub.errors import UserError
from minitf_hub.load import Loaded

TOLERANCE = 1e-3  # rounding stays far below this, and a wrong merge far above


def merged(loaded: Loaded) -> Any:
    """The model as one plain model. An adapter is used up by this."""
    if not loaded.base:
        return loaded.model
    expected = probe(loaded.model)
    model = loaded.model.merge_and_unload()
    if model.config.tie_word_embeddings:
        model.tie_weights()  # as loading it will
    if not (difference := (probe(model) - expected).abs().max().item()) < TOLERANCE:
        raise UserError(
            f"{loaded.name} doesn't merge faithfully: logits differ by up to {difference:.2g}, so nothing was written. "
            "An adapter on tied embeddings or lm_head does this. Use it unmerged, or train it without them."
        )
    return model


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
