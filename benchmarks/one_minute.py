"""The rate of the default recipe on one device."""

import tempfile
from pathlib import Path

import tyro

from benchmarks.running import print_table, train


def main(device: str, data: str = "tatoeba") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        results = train(Path(scratch, "run"), "--minutes", 1, "--device", device, "--data", data)
    row = {
        "device": device,
        "parameters": f"{results['parameters']:,}",
        "tokens a second": f"{results['tokens_seen'] / results['train_seconds']:,.0f}",
        "BLEU": f"{results['test']['bleu']:.1f}",
    }
    print_table([row])


if __name__ == "__main__":
    tyro.cli(main)
