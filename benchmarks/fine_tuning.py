"""LoRA against a full fine-tune: score, speed, file size, and what each forgets."""

import tempfile
from pathlib import Path

import torch
import tyro

from benchmarks.running import evaluate, measure, print_table, train
from minitf_hub.corpus.pairs import Hints, read_corpus
from minitf_hub.store.weights import load_model


def main(model: Path, data: Path, test: Path, old_test: Path, minutes: float = 5) -> None:
    """Fine-tune `model` on `data` both ways, and score on `test` and on `old_test`, from the model's first domain."""

    def row(name: str, folder: Path, share: str = "", speed: str = "") -> dict[str, object]:
        new, old = evaluate(folder, [test]), evaluate(folder, [old_test])
        return {
            "model": name,
            "weights trained": share,
            "pairs a second": speed,
            "weights file": f"{sum(file.stat().st_size for file in folder.glob('*.safetensors')) / 1e6:.1f} MB",
            "new chrF": f"{new['chrf']:.1f}",
            "new BLEU": f"{new['bleu']:.1f}",
            "old BLEU": f"{old['bleu']:.1f}",
        }

    rows = [row("base", model)]
    with tempfile.TemporaryDirectory() as scratch:
        for name, flags in (("LoRA", ["--lora"]), ("full", [])):
            folder = Path(scratch, name)
            run = train(folder, "--from", model, "--data", data, "--test", test, "--minutes", minutes, *flags)
            share, speed = run["trained_parameters"] / run["parameters"], run["examples_seen"] / run["train_seconds"]
            rows.append(row(name, folder, f"{share:.1%}", f"{speed:.0f}"))
        measure("export", Path(scratch, "LoRA"), Path(scratch, "merged"), "--format", "merged")
        difference = largest_difference(Path(scratch, "LoRA"), Path(scratch, "merged"), test)
    print_table(rows)
    print(f"\nThe merged model's logits on the test pairs are within {difference:.1e} of the adapter's.")


@torch.no_grad()
def largest_difference(adapter: Path, merged: Path, test: Path) -> float:
    first, second = load_model(str(adapter)), load_model(str(merged))
    largest = 0.0
    for pair in read_corpus([str(test)], Hints(first.languages)).pairs:
        batch = first.tokenizer(pair.source, text_target=pair.target, truncation=True, return_tensors="pt")
        largest = max(largest, (first.model(**batch).logits - second.model(**batch).logits).abs().max().item())
    return largest


if __name__ == "__main__":
    tyro.cli(main)
