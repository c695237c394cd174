"""GPUs are faked here: torch is told that there is one, and nothing may then be put on it."""

import pytest
import torch
from transformers.quantizers.quantizer_bnb_4bit import Bnb4BitHfQuantizer

from minitf_hub import load
from minitf_hub.devices import choose_device

from running import QUICK, minitf


@pytest.fixture
def gpu(monkeypatch):
    def fake(capability, built=("sm_75", "sm_80", "sm_90", "compute_120")):
        monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Tesla V100")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: list(built))

    return fake


@pytest.mark.parametrize(
    ("capability", "expected"), [((7, 0), "cpu"), ((6, 1), "cpu"), ((8, 6), "cuda"), ((13, 0), "cuda")]
)
def test_a_gpu_is_chosen_only_if_torch_has_kernels_for_it(gpu, capability, expected, capsys):
    gpu(capability)
    assert choose_device() == expected
    assert ("no kernels for the Tesla V100" in capsys.readouterr().err) == (expected == "cpu")


def test_a_run_that_was_put_on_the_cpu_is_scored_there_and_so_is_any_command(toy_file, trained, monkeypatch):
    monkeypatch.setattr("minitf_hub.inference.torch_engine.choose_device", lambda wanted: wanted or "cuda")
    minitf("train", "--from", trained, "--data", toy_file, "--steps", 1, *QUICK, "--device", "cpu").succeeded()
    for arguments in (
        ("translate", trained, "书"),
        ("doctor", trained),
        ("explain", trained, "书", "--output", "a.png"),
    ):
        minitf(*arguments, "--device", "cpu").succeeded()


def test_an_int4_model_is_loaded_on_the_cpu_where_bitsandbytes_would_choose_a_gpu(pretrained, monkeypatch):
    choose = Bnb4BitHfQuantizer.update_device_map
    monkeypatch.setattr(
        Bnb4BitHfQuantizer, "update_device_map", lambda self, given: choose(self, given or {"": "cuda"})
    )
    minitf("export", pretrained, "out", "--format", "int4").succeeded()
    assert load("out").model.device.type == "cpu"


def test_a_missing_device_and_running_out_of_memory_get_a_message(trained, monkeypatch):
    minitf("translate", trained, "书", "--device", "mps").refused("no such device")
    monkeypatch.setattr("minitf_hub.inference.translator.translate", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    minitf("translate", trained, "书").refused("Out of memory", "--beams")


def test_a_model_loads_on_any_device_that_training_would_choose(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("xpu"))
    assert choose_device(choose_device()) == "xpu"
