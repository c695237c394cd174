"""A sweep, against the same runs started one by one."""

from itertools import product
from pathlib import Path

import tyro

from benchmarks.running import measure, print_table, train

POSITIONS = ("rotary", "none")


def main(seeds: int = 2, steps: int = 100, folder: Path = Path("runs/sweep-timing")) -> None:
    """Each is the default translator. Times are of whole commands."""
    vary = f"model.positions={','.join(POSITIONS)}"
    sweep = measure("sweep", "--vary", vary, "--seeds", seeds, "--steps", steps, "--output-dir", folder / "sweep")
    if sweep.status:
        raise SystemExit(sweep.output)
    runs = [
        train(folder / f"{kind}-{seed}", "--model.positions", kind, "--seed", seed, "--steps", steps)
        for kind, seed in product(POSITIONS, range(seeds))
    ]
    one_by_one = sum(run["seconds"] for run in runs)
    times = {"sweep": f"{sweep.seconds:.0f} s", "one by one": f"{one_by_one:.0f} s"}
    print_table([{"runs": len(runs), **times, "times as fast": f"{one_by_one / sweep.seconds:.2f}"}])


if __name__ == "__main__":
    tyro.cli(main)
