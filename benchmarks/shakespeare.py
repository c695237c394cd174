"""A character model of Tiny Shakespeare, validated on the last tenth, beside nanoGPT's published losses."""

import math
from pathlib import Path
from typing import Literal

import tyro

from benchmarks.running import print_table, train

NANOGPT = {"small": 1.88, "large": 1.4697}  # its CPU example, and its GPU example


def main(text: Path, size: Literal["small", "large"] = "small", folder: Path = Path("runs/shakespeare")) -> None:
    """`small` has no more weights and tokens than nanoGPT's CPU example. `large` has a budget in minutes."""
    recipe = Path(__file__).with_name("recipes") / f"shakespeare-{size}.toml"
    results = train(folder / size, "--recipe", recipe, "--data", text)
    row = {
        "weights": f"{results['parameters']:,}",
        "steps": f"{results['steps']:,}",
        "windows": f"{results['examples_seen']:,}",
        "minutes": f"{results['train_seconds'] / 60:.1f}",
        # The text is ASCII, so this is for each character, and the cost of our end-of-document tokens is in it.
        "validation loss": f"{results['valid']['bits_per_byte'] * math.log(2):.4f}",
        "nanoGPT": NANOGPT[size],
    }
    print_table([row])


if __name__ == "__main__":
    tyro.cli(main)
