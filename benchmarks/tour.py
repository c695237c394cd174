"""The claims of docs/tour.md, measured: norm placement, warm-up, positions, noisy data, and the cache."""

import json
import random
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any

import torch
import tyro

from benchmarks.running import print_table, take_turns
from minitf_hub.corpus.pairs import Hints, read_corpus
from minitf_hub.formats.output import write_tsv
from minitf_train import cli
from minitf_train.data.split import sentence_keys, split
from minitf_train.recipes.schema import Split
from modeling_minitf import MiniTFForCausalLM, MiniTFLMConfig

SMALL = (
    "--model.hidden-size 64 --model.dropout 0 --vocabulary.target-size 2000 --decoding.beams 1 --checks.validations 2 "
    "--no-marks --dictionary none"  # the model alone is compared
)
ADAMW = "--optim.name adamw --optim.learning-rate 0.01 --optim.weight-decay 0.01"
RUNS = {
    "pre-norm, AdamW, warm-up": f"{ADAMW} --optim.warmup 0.2",
    "pre-norm, AdamW, no warm-up": f"{ADAMW} --optim.warmup 0",
    "post-norm, AdamW, warm-up": f"{ADAMW} --optim.warmup 0.2 --model.norm-placement post",
    "post-norm, AdamW, no warm-up": f"{ADAMW} --optim.warmup 0 --model.norm-placement post",
    "rotary positions, clean data": "",
    "learned positions": "--model.positions learned",
    "sinusoidal positions": "--model.positions sinusoidal",
    "no positions": "--model.positions none",
    "a third of the pairs misaligned": "",
}


def main(data: str = "tatoeba", steps: int = 600, folder: Path = Path("runs/tour")) -> None:
    """Every run is a small translator with the same steps and the same clean validation pairs."""
    folder.mkdir(parents=True, exist_ok=True)
    write_splits(data, folder)
    print_table([{"run": name, **train(name, flags, steps, folder)} for name, flags in RUNS.items()])
    print()
    print_table([cache_speed(length) for length in (32, 256)])


def write_splits(data: str, folder: Path) -> None:
    corpus = read_corpus([data], Hints())
    splits = split(corpus.pairs, None, None, sentence_keys(corpus.languages), Split(1000, 20), corpus.drops)
    parts = {name: [pair[:2] for pair in getattr(splits, name)] for name in ("train", "valid", "test")}
    noisy = random.Random(0).sample(parts["train"], len(parts["train"]))
    third = len(noisy) // 3
    parts["noisy"] = [(noisy[at][0], noisy[at + 1][1]) for at in range(third)] + noisy[third:]
    for name, pairs in parts.items():
        write_tsv(folder / f"{name}.tsv", [corpus.languages, *pairs])


def train(name: str, flags: str, steps: int, folder: Path) -> dict[str, Any]:
    """A finished run isn't repeated."""
    run, data = folder / "-".join(name.replace(",", "").split()), "noisy" if "misaligned" in name else "train"
    files = {"data": data, "valid": "valid", "test": "test"}
    arguments = [word for flag, file in files.items() for word in (f"--{flag}", str(folder / f"{file}.tsv"))]
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(StringIO()))
        log = stack.enter_context(redirect_stderr(StringIO()))
        arguments += ["--output-dir", str(run), "--steps", str(steps), *SMALL.split(), *flags.split()]
        if not (run / "results.json").exists() and cli.main(["train", *arguments]):
            raise SystemExit(log.getvalue())
    scores = json.loads((run / "results.json").read_bytes())["valid"]
    return {"validation loss": f"{scores['loss']:.2f}", "validation BLEU": f"{scores['bleu']:.1f}"}


def cache_speed(length: int) -> dict[str, object]:
    model = MiniTFForCausalLM(
        MiniTFLMConfig(hidden_size=128, intermediate_size=352, max_position_embeddings=512)
    ).eval()
    options = dict(input_ids=torch.tensor([[5]]), min_new_tokens=length, max_new_tokens=length)
    kept, repeated = take_turns([lambda on=on: model.generate(**options, use_cache=on) for on in (True, False)], 3)
    return {"tokens written": length, "times faster with the cache": f"{repeated / kept:.1f}"}


if __name__ == "__main__":
    tyro.cli(main)
