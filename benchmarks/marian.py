"""transformers' Marian as a rival: our data, tokenizer, batching, schedule and precision, with AdamW."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers import MarianConfig, MarianMTModel

from minitf_train import hardware
from minitf_train.checkpoint import State
from minitf_train.folder import CHECKPOINT
from minitf_train.loop import fit
from minitf_train.models import translator_generation
from minitf_train.preparation import Prepared
from minitf_train.speed import use_fastest_attention
from minitf_train.spreading import spread

LABEL_SMOOTHING = 0.1  # the usual one


def plain_width(config: Any) -> int:
    """The width of a two-matrix feed-forward network with as many weights as this model's."""
    return config.intermediate_size * 3 // 2 if config.activation == "swiglu" else config.intermediate_size


def marian_like(config: Any) -> MarianMTModel:
    """A Marian with the same vocabularies, depths, width, heads and number of weights."""
    sides = {"attention_heads": config.num_attention_heads, "ffn_dim": plain_width(config)}
    marian = MarianConfig(
        vocab_size=config.source_vocab_size,
        decoder_vocab_size=config.vocab_size,
        share_encoder_decoder_embeddings=False,
        d_model=config.hidden_size,
        encoder_layers=config.encoder_layers,
        decoder_layers=config.decoder_layers,
        **{f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in sides.items()},
        activation_function="relu",
        scale_embedding=True,
        dropout=config.dropout,
        max_position_embeddings=config.max_position_embeddings,
        **{f"{name}_token_id": getattr(config, f"{name}_token_id") for name in ("pad", "bos", "eos", "decoder_start")},
        forced_eos_token_id=None,
    )
    return MarianMTModel(marian)


def train_marian(ours: Prepared, minutes: float, rate: float, decay: float) -> tuple[MarianMTModel, State]:
    # Marian is post-norm, which needs the longer warm-up.
    optim = replace(ours.recipe.optim, name="adamw", learning_rate=rate, weight_decay=decay, warmup=0.1)
    optim = replace(optim, label_smoothing=LABEL_SMOOTHING, word_dropout=0.0)
    recipe = replace(ours.recipe, minutes=minutes, optim=optim)
    accelerator = hardware.start_accelerator("auto")
    torch.manual_seed(recipe.seed)
    model = marian_like(ours.config).to(accelerator.device)
    model.generation_config = translator_generation(recipe, ours.config)
    use_fastest_attention(model, ours.train)
    state = spread(accelerator, model, optim, identity={})
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, CHECKPOINT).mkdir()
        fit(accelerator, state, ours.train, ours.valid, recipe, Path(scratch))
    state.set_weights(state.best)
    return accelerator.unwrap_model(model, keep_fp32_wrapper=False).eval(), state
