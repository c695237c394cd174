"""Training and decoding speed, as ratios to Marian of the same shape and to the machine's matmul rate."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import tyro
from torch.utils.flop_counter import FlopCounterMode
from transformers import PreTrainedModel

from benchmarks.marian import config_of, marian_like
from benchmarks.running import print_table, take_turns
from benchmarks.translators import prepared_like
from minitf_hub.inference.torch_engine import on_device
from minitf_hub.store.saved_model import SavedModel
from minitf_train.distributed.devices import start_accelerator
from minitf_train.distributed.processes import prepare_distributed
from minitf_train.loop import train_step
from minitf_train.optim import make_optimizer
from minitf_train.stages.preparing import Prepared
from minitf_train.stages.speed import use_fastest_attention
from modeling_minitf import MiniTFForConditionalGeneration
from modeling_minitf.text_translation import batches


def main(run: Path, rounds: int = 5) -> None:
    """`run` is a finished run, whose shape, data and optimizer are used. The rivals take turns, and medians count."""
    prepared = prepared_like(run)
    ours, marian = MiniTFForConditionalGeneration(config_of(prepared)), marian_like(config_of(prepared))
    rows = prepared.encoded.train.batches(prepared.recipe.batch, np.random.default_rng(0))[:10]

    ours = on_device(SavedModel(ours, prepared.tokenizer, "", run, None)).model
    marian = on_device(SavedModel(marian, prepared.tokenizer, "", run, None)).model
    decoding = {
        beams: take_turns([decoder(model, prepared, beams) for model in (ours, marian)], rounds) for beams in (1, 4)
    }
    use_fastest_attention(ours, prepared.encoded.train)
    steps = [trainer(ours, prepared, rows), trainer(marian, prepared, rows)]
    training = take_turns(steps, rounds)
    with FlopCounterMode(display=False) as counter:
        steps[0]()
    rate, peak = counter.get_total_flops() / training[0], matmul_rate(rounds)

    def row(name: str, count: int, seconds: list[float]) -> dict[str, object]:
        speeds = {"MiniTF": f"{count / seconds[0]:.0f}", "Marian": f"{count / seconds[1]:.0f}"}
        return {"pairs a second": name, **speeds, "ratio": f"{seconds[1] / seconds[0]:.2f}"}

    sentences = len(prepared.encoded.held_out["valid"])
    decoding_rows = [row(f"decoding, {beams} beam(s)", sentences, seconds) for beams, seconds in decoding.items()]
    print_table([row("training", sum(map(len, rows)), training), *decoding_rows])
    print(f"\nTraining runs at {rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of a large matmul's {peak / 1e9:.0f}.")


def trainer(model: PreTrainedModel, prepared: Prepared, batches: list[np.ndarray]) -> Callable[[], object]:
    accelerator, recipe = start_accelerator("auto"), prepared.recipe
    recipe = replace(recipe, optim=replace(recipe.optim, word_dropout=0.0))
    optimizer = make_optimizer(model.to(accelerator.device), recipe.optim, accelerator.mixed_precision)
    state = prepare_distributed(accelerator, model, optimizer, recipe.optim.clip_norm)
    return lambda: [train_step(accelerator, state, prepared.encoded.train, rows, recipe, rate=1e-3) for rows in batches]


def decoder(model: PreTrainedModel, prepared: Prepared, beams: int) -> Callable[[], object]:
    """Both go through `generate` under inference mode, and write 12 tokens a sentence, whatever they have learned."""
    tokenizer = prepared.tokenizer
    ids = {pair.line: tokenizer.encode(pair.source) for pair in prepared.encoded.held_out["valid"]}
    inputs = [
        tokenizer.pad({"input_ids": [ids[key] for key in batch]}, return_tensors="pt").to(model.device)
        for batch in batches(ids)
    ]
    options = {"num_beams": beams, "min_new_tokens": 12, "max_new_tokens": 12}
    model.eval()
    return torch.inference_mode()(lambda: [model.generate(**batch, **options).tolist() for batch in inputs])


def matmul_rate(rounds: int) -> float:
    accelerator, size = start_accelerator("auto"), 2048
    matrix = torch.randn(size, size, device=accelerator.device)
    with accelerator.autocast():
        [seconds] = take_turns([lambda: (matrix @ matrix)[0, 0].item()], rounds)
    return 2 * size**3 / seconds


if __name__ == "__main__":
    tyro.cli(main)
