"""Training and decoding speed, as ratios to Marian of the same shape and to the machine's matmul rate."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tyro
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.marian import marian_like
from benchmarks.running import print_table, take_turns
from benchmarks.translators import prepared_like
from minitf_hub.load import Loaded, on_best_device
from minitf_train import hardware
from minitf_train.optim import make_optimizer
from minitf_train.preparation import Prepared
from minitf_train.speed import use_fastest_attention
from minitf_train.tasks.loss import summed_loss
from modeling_minitf import MiniTFForConditionalGeneration
from modeling_minitf.translation import batches, generate_with

FIRST_TRANSLATION = """
import sys, time
from transformers import GenerationMixin, PreTrainedModel
started = time.perf_counter()
from minitf_train.cli import main
main(["translate", sys.argv[1], "我们明天去图书馆。"])
print(time.perf_counter() - started)
"""


def main(run: Path, rounds: int = 5) -> None:
    """`run` is a finished run, whose shape, data and optimizer are used. The rivals take turns, and medians count."""
    prepared = prepared_like(run)
    ours, marian = MiniTFForConditionalGeneration(prepared.config), marian_like(prepared.config)
    rows = prepared.train.batches(prepared.recipe.batch, np.random.default_rng(0))[:10]

    def stock_loss(logits: torch.Tensor, labels: torch.Tensor, smoothing: float) -> torch.Tensor:
        flat = (logits.flatten(0, 1).float(), labels.flatten())
        return torch.nn.functional.cross_entropy(*flat, label_smoothing=smoothing, reduction="sum")

    ours = on_best_device(Loaded(ours, prepared.tokenizer, "", run, None)).model
    marian.to(ours.device)
    decoding = {
        beams: take_turns([decoder(model, prepared, beams) for model in (ours, marian)], rounds) for beams in (1, 4)
    }
    use_fastest_attention(ours, prepared.train)
    steps = [trainer(ours, summed_loss, prepared, rows), trainer(marian, stock_loss, prepared, rows)]
    training = take_turns(steps, rounds)
    with FlopCounterMode(display=False) as counter:
        steps[0]()
    rate, peak = counter.get_total_flops() / training[0], matmul_rate(rounds)

    def row(name: str, count: int, seconds: list[float]) -> dict[str, object]:
        speeds = {"MiniTF": f"{count / seconds[0]:.0f}", "Marian": f"{count / seconds[1]:.0f}"}
        return {"pairs a second": name, **speeds, "ratio": f"{seconds[1] / seconds[0]:.2f}"}

    sentences = len(prepared.held_out["valid"])
    decoding_rows = [row(f"decoding, {beams} beam(s)", sentences, seconds) for beams, seconds in decoding.items()]
    print_table([row("training", sum(map(len, rows)), training), *decoding_rows])
    print(f"\nTraining runs at {rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of a large matmul's {peak / 1e9:.0f}.")
    first = subprocess.run([sys.executable, "-c", FIRST_TRANSLATION, run], check=True, stdout=subprocess.PIPE)
    print(f"The first translation comes {float(first.stdout.split()[-1]):.1f} s after transformers is imported.")


def trainer(
    model: Any, loss: Callable[..., torch.Tensor], prepared: Prepared, rows: list[np.ndarray]
) -> Callable[[], None]:
    accelerator, optim = hardware.start_accelerator("auto"), prepared.recipe.optim
    optimizer = make_optimizer(model.to(accelerator.device).train(), optim, accelerator.mixed_precision)

    def steps() -> None:
        for inputs, labels in map(prepared.train.collate, rows):
            with accelerator.autocast():
                logits = model(**{name: ids.to(model.device) for name, ids in inputs.items()}, use_cache=False).logits
            total = loss(logits, labels.to(model.device), optim.label_smoothing)
            total.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), optim.clip_norm)
            optimizer.step()
            optimizer.zero_grad()
            total.item()  # waits for a GPU

    return steps


def decoder(model: Any, prepared: Prepared, beams: int) -> Callable[[], object]:
    """Both write exactly 12 tokens a sentence, so that what they have learned doesn't count.

    Ours decodes as `minitf translate` does, and Marian through its plain `generate`.
    """
    tokenizer = prepared.tokenizer
    ids = {f"{pair.line}": tokenizer.encode(pair.source) for pair in prepared.held_out["valid"]}
    options = {"num_beams": beams, "min_new_tokens": 12, "max_new_tokens": 12}

    def plain(rows: list[list[int]]) -> object:
        return model.generate(
            **tokenizer.pad({"input_ids": rows}, return_tensors="pt").to(model.device), **options
        ).tolist()

    is_ours = isinstance(model.eval(), MiniTFForConditionalGeneration)
    generate = generate_with(model, tokenizer, **options) if is_ours else plain
    return lambda: [generate([ids[key] for key in batch]) for batch in batches(ids)]


def matmul_rate(rounds: int) -> float:
    accelerator, size = hardware.start_accelerator("auto"), 2048
    matrix = torch.randn(size, size, device=accelerator.device)
    with accelerator.autocast():
        [seconds] = take_turns([lambda: (matrix @ matrix)[0, 0].item()], rounds)
    return 2 * size**3 / seconds


if __name__ == "__main__":
    tyro.cli(main)
