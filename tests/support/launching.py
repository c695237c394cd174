"""Starting two real processes, and comparing their run with that of one."""

import socket
import sys

import pytest
from torch.testing import assert_close

from running import ROOT, TINY, in_process, metrics_of, weights_of

# Batches of 97 split unevenly and end the epoch on a single pair, which leaves one process without work.
SAME_BATCHES = (*TINY, "--steps", 10, "--batch.pairs", 97, "--precision", "fp32")


def free_port():
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        return spare.getsockname()[1]


def launch(*flags, launcher=("--multi_gpu", "--num_processes", 2), script=ROOT / "train" / "run.py", port=None):
    address = ("--main_process_ip", "127.0.0.1", "--main_process_port", port or free_port())
    accelerate = (sys.executable, "-m", "accelerate.commands.launch")
    return in_process(*accelerate, *launcher, *address, script, *flags)


def assert_same_within_rounding(folder, other):
    for name in ("loss", "valid_loss", "grad_norm"):
        expected = [line[name] for line in metrics_of(other) if name in line]
        assert [line[name] for line in metrics_of(folder) if name in line] == pytest.approx(expected, rel=1e-4)
    assert_close(weights_of(folder), weights_of(other), atol=2e-4, rtol=0)
