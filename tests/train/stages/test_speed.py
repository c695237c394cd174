from pathlib import Path

import pytest
import torch

from minitf_train.distributed import devices

from launching import SAME_BATCHES, assert_same_within_rounding
from running import MINITF, TINY, in_process, minitf, results_of


def test_workers_are_threads_that_train_the_same_model_and_are_given_back(toy_file, monkeypatch):
    monkeypatch.setattr(devices, "count_cores", lambda: 2)
    for workers in (1, 8):
        flags = ("--data", toy_file, "--output-dir", f"by-{workers}", "--workers", workers, *SAME_BATCHES)
        minitf("train", *flags).succeeded()
    assert "2 thread(s)" in results_of("by-8")["hardware"]
    assert torch.get_num_threads() == 1
    assert_same_within_rounding("by-8", "by-1")


def test_without_a_compiler_the_run_goes_on(toy_file):
    command = (*MINITF, "train", "--data", toy_file, *TINY, "--steps", 2, "--compile")
    run = in_process(*command, CXX="no-such-compiler", TORCHINDUCTOR_CACHE_DIR=str(Path("cache").absolute()))
    assert "Going on without compiling" in run.succeeded().err


@pytest.mark.slow
@pytest.mark.parametrize("dropout", [0, 0.1])
def test_a_compiled_run_trains_the_same_model(toy_file, dropout):
    flags = ("--data", toy_file, *SAME_BATCHES, "--model.dropout", dropout)
    for name in ("compile", "no-compile"):
        run = in_process(*MINITF, "train", *flags, "--output-dir", name, f"--{name}")
        assert "without compiling" not in run.succeeded().err
    assert_same_within_rounding("compile", "no-compile")
