"""`accelerate launch train/run.py` is `minitf train`, with the same flags."""

import sys

from minitf_train.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["train", *sys.argv[1:]]))
