"""transformers' Marian as a rival: our data, tokenizer, loop and precision, with AdamW and batches sorted by length."""

from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch
from transformers import MarianConfig, MarianMTModel, PreTrainedConfig

from benchmarks.preparing import scratch_run
from minitf_train.data.batches import Dataset
from minitf_train.data.sampler import BatchSampler
from minitf_train.distributed.devices import start_accelerator
from minitf_train.distributed.processes import prepare_distributed
from minitf_train.distributed.state import State
from minitf_train.loop import fit
from minitf_train.model import make_config
from minitf_train.optim import make_optimizer
from minitf_train.progress import Schedule
from minitf_train.recipes.schema import ResolvedBatch
from minitf_train.stages.preparing import Prepared
from minitf_train.stages.speed import use_fastest_attention
from minitf_train.tasks.translation.pair_dataset import PairDataset
from minitf_train.tasks.translation.translation_task import TranslationTask
from modeling_minitf import MiniTFConfig

LABEL_SMOOTHING = 0.1  # the usual one


class Marian(MarianMTModel):
    """Marian's own loss has no label smoothing, and can't be given a batch in parts. This is torch's."""

    def __call__(self, labels: Any = None, num_items_in_batch: int = 1, smoothing: float = 0, **inputs: Any) -> Any:
        if labels is None:
            return super().__call__(**inputs)
        output = super().__call__(**inputs | {"use_cache": False})
        flat = (output.logits.flatten(0, 1).float(), labels.flatten())
        total = torch.nn.functional.cross_entropy(*flat, label_smoothing=smoothing, reduction="sum")
        output.loss = total / num_items_in_batch
        return output


class SortedPairs(PairDataset):
    """Marian can't take packed rows. Each pair has a row, and a batch has pairs of like length."""

    @classmethod
    def of(cls, pairs: Dataset) -> "SortedPairs":
        return cls(**{field.name: getattr(pairs, field.name) for field in fields(cls)})

    def epoch(self, batch: ResolvedBatch, rng: np.random.Generator) -> np.ndarray:
        """The pairs that one epoch of ours would show, in its order."""
        return np.concatenate(super().batches(replace(batch, pairs=len(self)), rng))

    def batches(self, batch: ResolvedBatch, rng: np.random.Generator) -> list[np.ndarray]:
        return batches_by_length(self.lengths, self.epoch(batch, rng), batch.tokens, rng)

    def collate(self, rows: np.ndarray) -> dict[str, torch.Tensor]:
        inputs = {name: ids for name, ids in super().collate(rows).items() if not name.endswith("position_ids")}
        return {"attention_mask": inputs["input_ids"] != self.pad_id} | inputs


def config_of(ours: Prepared) -> PreTrainedConfig:
    return make_config(
        MiniTFConfig, ours.recipe.model, vocab_size=len(ours.tokenizer), source_vocab_size=len(ours.tokenizer.source)
    )


def plain_width(config: PreTrainedConfig) -> int:
    """The width of a two-matrix feed-forward network with as many weights as this model's."""
    return config.intermediate_size * 3 // 2 if config.activation == "swiglu" else config.intermediate_size


def marian_like(config: PreTrainedConfig) -> MarianMTModel:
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
    return Marian(marian)


def train_marian(ours: Prepared, minutes: float, rate: float, decay: float) -> tuple[MarianMTModel, State]:
    # Marian is post-norm, which needs the longer warm-up.
    optim = replace(ours.recipe.optim, name="adamw", learning_rate=rate, weight_decay=decay, warmup=0.1)
    optim = replace(optim, label_smoothing=LABEL_SMOOTHING, word_dropout=0.0, embedding_dropout=0.0)
    recipe = replace(ours.recipe, minutes=minutes, optim=optim)
    accelerator = start_accelerator("auto")
    torch.manual_seed(recipe.seed)
    model = marian_like(config_of(ours)).to(accelerator.device)
    model.generation_config = TranslationTask().generation_config(recipe, model.config, ours.tokenizer, None)
    use_fastest_attention(model, ours.encoded.train, accelerator.mixed_precision)
    optimizer = make_optimizer(model, optim, accelerator.mixed_precision)
    state = prepare_distributed(accelerator, model, optimizer, optim.clip_norm)
    schedule = Schedule(recipe, state.progress, BatchSampler(SortedPairs.of(ours.encoded.train), recipe))
    fit(accelerator, state, schedule, SortedPairs.of(ours.encoded.valid), scratch_run())
    state.set_weights(state.best)
    return model.eval(), state


def batches_by_length(lengths: np.ndarray, order: np.ndarray, size: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Examples of like length go together, so that little is padding. `lengths` is [rows, 2]: source and target."""
    # Within each target length the source length runs up and down by turns, which keeps it alike where a batch spans
    # two target lengths.
    source, target = lengths[order].T
    order = order[np.lexsort((np.where(target % 2, -source, source), target))]
    starts = [0]
    longest_source = 0
    for index, (source_length, target_length) in enumerate(lengths[order].tolist()):
        longest_source = max(longest_source, source_length)
        if index > starts[-1] and (index + 1 - starts[-1]) * (longest_source + target_length) > size:
            starts.append(index)
            longest_source = source_length
    batches = np.split(order, starts[1:])
    return [batches[index] for index in rng.permutation(len(batches))]
