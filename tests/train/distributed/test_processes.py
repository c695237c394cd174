"""`accelerate launch train/run.py`, with two real processes."""

import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from torch.testing import assert_close

from minitf_train import loop

from launching import SAME_BATCHES, assert_same_within_rounding, free_port, launch
from running import QUICK, ROOT, TINY, in_process, minitf, results_of, weights_of

SECOND_PROCESS_CRASHES = """
import os, sys, torch
from minitf_train import cli, loop

def crash(*_):
    patience = torch.distributed.group.WORLD._get_backend(torch.device("cpu")).options._timeout
    raise ValueError(f"crashed with {patience.total_seconds() / 3600:g} hours of patience")

if os.environ["RANK"] == "1":
    loop.train_step = crash
sys.exit(cli.main(["train", *sys.argv[1:]]))
"""


@pytest.fixture(scope="module")
def alone(toy_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    minitf("train", "--data", toy_file, "--output-dir", folder, *SAME_BATCHES).succeeded()
    return folder


def test_accumulation_gives_the_losses_and_weights_of_one_batch(toy_file, alone):
    minitf("train", "--data", toy_file, "--output-dir", "run", *SAME_BATCHES, "--batch.micro-tokens", 150).succeeded()
    assert_same_within_rounding("run", alone)


def test_two_processes_with_accumulation_go_on_from_one_and_give_its_losses_and_weights(toy_file, alone, monkeypatch):
    train_step = loop.train_step
    monkeypatch.setattr(loop, "train_step", lambda *given: signal.raise_signal(signal.SIGINT) or train_step(*given))
    minitf("train", "--data", toy_file, "--output-dir", "run", *SAME_BATCHES).refused("Interrupted")
    run = launch("--resume", "--output-dir", "run", "--batch.micro-tokens", 300).succeeded()
    assert "2 processes" in results_of("run")["hardware"]
    assert run.out.count("BLEU") == run.err.count("pairs for training") == 1
    assert_same_within_rounding("run", alone)


def test_two_processes_train_lora_for_minutes_in_the_launchers_precision(trained, shouting_file):
    launcher = ("--multi_gpu", "--num_processes", 2, "--mixed_precision", "bf16")
    flags = ("--from", trained, "--lora", "--data", shouting_file, "--minutes", 0.03, *QUICK, "--precision", "auto")
    launch(*flags, launcher=launcher).succeeded()
    results = results_of("runs/lora")
    assert results["hardware"].startswith("2 processes")
    assert results["hardware"].endswith("bf16")
    assert results["train_seconds"] >= 1.8
    assert any(
        weight.any()
        for name, weight in weights_of("runs/lora", "adapter_model.safetensors").items()
        if "lora_B" in name
    )


def test_an_error_in_the_first_process_stops_both_and_is_said_once():
    run = launch("--data", "missing.tsv")
    assert run.status != 0
    assert run.err.count("missing.tsv: no such file") == 1


def test_the_processes_wait_hours_for_each_other_but_a_crash_in_the_second_stops_the_first(toy_file, tmp_path):
    (tmp_path / "crash.py").write_text(SECOND_PROCESS_CRASHES, encoding="utf-8")
    run = launch("--data", toy_file, *TINY, "--minutes", 60, script=tmp_path / "crash.py")
    assert run.status != 0
    assert "crashed with 24 hours of patience" in run.err


def test_a_plain_launch_is_the_same_as_minitf_train(toy_file, alone):
    launch("--data", toy_file, *SAME_BATCHES, launcher=()).succeeded()
    assert_close(weights_of("runs/translate"), weights_of(alone), atol=0, rtol=0)


def test_a_second_clone_runs_its_own_code(tmp_path):
    for name in ("modeling_minitf", "hub", "train"):
        shutil.copytree(ROOT / name, tmp_path / "clone" / name, ignore=shutil.ignore_patterns("__pycache__"))
    code = """
import contextlib, runpy, sys
from importlib.util import find_spec
with contextlib.suppress(SystemExit):
    runpy.run_path("clone/train/run.py", run_name="__main__")
print(*(find_spec(name).origin for name in ("minitf_train", "minitf_hub", "modeling_minitf")), sep="\\n")
"""
    origins = in_process(sys.executable, "-c", code, "--minutes", 0).succeeded().out.splitlines()
    assert len(origins) == 3 and all(origin.startswith(str(tmp_path / "clone")) for origin in origins)


def test_two_nodes_train_the_model_that_one_process_does(toy_file):
    flags, port = ("--data", toy_file, *SAME_BATCHES), free_port()

    def node(rank):
        nodes = ("--multi_gpu", "--num_machines", 2, "--num_processes", 2, "--machine_rank", rank)
        return launch(*flags, "--output-dir", "two", launcher=nodes, port=port).succeeded()

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(node, (0, 1))
    assert "2 processes" in first.err and "BLEU" not in second.out
    minitf("train", *flags, "--output-dir", "one").succeeded()
    assert_same_within_rounding("two", "one")
