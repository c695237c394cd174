import os
import signal
import sys
from pathlib import Path

import psutil
import pytest
import torch
from torch.testing import assert_close

from minitf_train import loop
from minitf_train.distributed.devices import start_accelerator
from minitf_train.distributed.workers import count_workers
from minitf_train.recipes.schema import Recipe

from launching import SAME_BATCHES, assert_same_within_rounding
from running import MINITF, TINY, in_process, minitf, results_of, weights_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked")


def in_a_worker(monkeypatch, act):
    """At the third step."""
    step = loop.train_step

    def acting(accelerator, state, *rest):
        if accelerator.process_index == 1 and state.progress.step == 2:
            act()
        return step(accelerator, state, *rest)

    monkeypatch.setattr(loop, "train_step", acting)


def test_three_workers_train_the_model_that_one_process_does(toy_file):
    for workers in (1, 3):
        minitf(
            "train", "--data", toy_file, "--output-dir", f"by-{workers}", "--workers", workers, *SAME_BATCHES
        ).succeeded()
    assert "3 workers" in results_of("by-3")["hardware"]
    assert_same_within_rounding("by-3", "by-1")


def test_a_run_on_workers_resumes_exactly_whichever_of_them_is_interrupted(toy_file, monkeypatch):
    flags = ("train", "--data", toy_file, *TINY, "--steps", 8, "--workers", 2, "--model.dropout", 0.1)
    minitf(*flags, "--output-dir", "whole").succeeded()
    with monkeypatch.context() as patch:
        in_a_worker(patch, lambda: signal.raise_signal(signal.SIGINT))
        minitf(*flags, "--output-dir", "broken").refused("Interrupted")
    assert "from step 3" in minitf("train", "--resume", "--output-dir", "broken").succeeded().err
    assert_close(weights_of("broken"), weights_of("whole"), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "A worker process was killed"),
        (lambda: bytes(2**60), "Out of memory"),
    ],
)
def test_a_workers_failure_ends_the_run_with_its_cause_and_leaves_no_process(toy_file, monkeypatch, fault, message):
    before = psutil.Process().children()
    in_a_worker(monkeypatch, fault)
    minitf("train", "--data", toy_file, *TINY, "--steps", 8, "--workers", 3).refused(message, "--resume")
    assert psutil.Process().children() == before
    assert Path("runs/translate/checkpoint/state.safetensors").exists()


def test_without_a_compiler_the_run_goes_on(toy_file):
    command = (*MINITF, "train", "--data", toy_file, *TINY, "--steps", 2, "--compile")
    run = in_process(*command, CXX="no-such-compiler", TORCHINDUCTOR_CACHE_DIR=str(Path("cache").absolute()))
    assert "Going on without compiling" in run.succeeded().err


@pytest.mark.slow
def test_compiled_workers_train_the_same_model(toy_file):
    for name in ("compile", "no-compile"):
        run = in_process(
            *MINITF, "train", "--data", toy_file, "--output-dir", name, f"--{name}", "--workers", 2, *SAME_BATCHES
        )
        assert "without compiling" not in run.succeeded().err
    assert_same_within_rounding("compile", "no-compile")


def test_nothing_is_forked_where_torch_sees_a_gpu(toy_file, monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    accelerator = start_accelerator("fp32", device="cpu")
    assert count_workers(accelerator, Recipe(workers=2)) == 1
