"""`accelerate launch train/run.py` is `minitf train`, with the same flags and the code of this clone."""

import sys
from pathlib import Path

if __name__ == "__main__":
    clone = Path(__file__).resolve().parents[1]
    sys.path[:0] = [str(clone / "train"), str(clone / "hub"), str(clone)]  # ahead of any installed copy

    from minitf_train.cli import main

    raise SystemExit(main(["train", *sys.argv[1:]]))
