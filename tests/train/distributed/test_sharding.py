"""Two real processes that each hold only a part, against one process that holds everything."""

import json
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from launching import SAME_BATCHES, assert_same_within_rounding, launch
from running import FP32, ROOT, minitf, results_of, weights_of
from toy import OPTIONS, inputs_for, tiny_model, tokens

slow = pytest.mark.slow

# Training, with a note of how much each process holds, and a stop after step 4 if it is asked for.
WATCHED = """
import json, os, signal, sys
from minitf_train import cli, loop, trainer

def held(tensors):
    return sum((t.to_local() if hasattr(t, "to_local") else t).numel() for t in tensors if t.ndim)

def fit(accelerator, state, *rest):
    advance = state.progress.advance
    def counted(*given):
        advance(*given)
        inner = state.optimizer
        while hasattr(inner, "optimizer"):
            inner = inner.optimizer
        weights = [weight for group in inner.param_groups[:3] for weight in group["params"]]  # the model's own
        moments = [t for weight in weights for t in inner.state[weight].values()]
        with open(f"held-{os.environ['RANK']}.json", "w") as file:
            json.dump({"weights": held(state.trained.values()), "moments": held(moments)}, file)
        if state.progress.step == 3:
            signal.raise_signal(signal.SIGINT)
    state.progress.advance = counted
    loop.fit(accelerator, state, *rest)

trainer.fit = fit
sys.exit(cli.main(["train", *sys.argv[1:]]))
"""

INFERENCE = """
import os, sys, torch, modeling_minitf
from transformers import AutoModel
from transformers.distributed import DistributedConfig

results = {}
for name, inputs in torch.load("inputs.pt").items():
    model = AutoModel.from_pretrained(name, distributed_config=DistributedConfig(**{sys.argv[1]: 2}))
    matrices = [weight for key, weight in model.named_parameters() if "_proj.weight" in key]
    own = sum((weight.to_local() if hasattr(weight, "to_local") else weight).numel() for weight in matrices)
    with torch.no_grad():
        logits = model(**inputs).logits
    written = [model.generate(**options) for options in torch.load("generating.pt")]
    results[name] = {"own": own, "logits": logits, "written": written}
torch.save(results, f"results-{os.environ['RANK']}.pt")
torch.distributed.destroy_process_group()
"""


def launcher_for(engine):
    return ("--config_file", ROOT / "train" / "launch" / f"{engine}.yaml")


@pytest.mark.parametrize("engine", ["fsdp2", pytest.param("deepspeed", marks=slow)])
def test_a_sharded_run_is_split_stops_resumes_and_ends_as_one_process_does(engine, toy_file):
    flags = ("--data", toy_file, *SAME_BATCHES, "--batch.micro-tokens", 400, "--decoding.beams", 1)
    plain = () if engine == "fsdp2" else ("--optim.name", "adamw", "--optim.no-composed-embeddings")
    minitf("train", *flags, "--output-dir", "alone", *plain).succeeded()
    Path("watched.py").write_text(WATCHED, encoding="utf-8")
    stopped = launch(*flags, "--output-dir", "run", launcher=launcher_for(engine), script="watched.py")
    assert "Interrupted" in stopped.err, stopped.err
    assert ("this run uses AdamW" in stopped.err) == (engine == "deepspeed")

    total = results_of("alone")["parameters"]
    for rank in range(2):
        held = json.loads(Path(f"held-{rank}.json").read_bytes())
        assert held["weights"] == pytest.approx(total / 2 if engine == "fsdp2" else total, rel=0.02)
        assert 0.5 * total < held["moments"] < 1.02 * total  # one process would hold two for most weights
    launch("--resume", "--output-dir", "run", launcher=launcher_for(engine)).succeeded()
    assert engine in results_of("run")["hardware"].lower()
    assert_same_within_rounding("run", "alone")
    assert Path("run/config.json").read_bytes() == Path("alone/config.json").read_bytes()


@slow
@pytest.mark.parametrize("engine", ["fsdp2", "deepspeed"])
def test_a_language_model_takes_a_sharded_lora(engine, pretrained, instructions_file):
    flags = ("--recipe", "instruct", "--from", pretrained, "--lora", "--data", instructions_file, "--steps", 5)
    flags += FP32
    minitf("train", *flags, "--output-dir", "alone").succeeded()
    launch(*flags, "--output-dir", "run", launcher=launcher_for(engine)).succeeded()
    assert_close(*(weights_of(run, "adapter_model.safetensors") for run in ("run", "alone")), atol=2e-4, rtol=0)


@pytest.mark.parametrize("split", [pytest.param("tp_size", marks=slow), "pp_size"])
def test_a_model_split_over_two_processes_gives_the_logits_and_tokens_of_one(split):
    models = {
        name: tiny_model("lm", **OPTIONS[name]) for name in ("llama", "textbook", "sinusoidal-gqa", "window-learned")
    }
    if split == "tp_size":
        models["translator"] = tiny_model("translator", qk_norm=True)
    inputs = {name: inputs_for(model, tokens(2, 8)) for name, model in models.items()}
    torch.save(inputs, "inputs.pt")
    plain = {"input_ids": tokens(2, 8), "min_new_tokens": 10, "max_new_tokens": 10}
    padded = plain | {"attention_mask": torch.arange(8) >= torch.tensor([[0], [3]])}
    generating = [plain, padded, padded | {"num_beams": 2}]
    torch.save(generating, "generating.pt")
    for name, model in models.items():
        model.save_pretrained(name)
    Path("split.py").write_text(INFERENCE, encoding="utf-8")
    launch(split, script="split.py").succeeded()
    for results in (torch.load(f"results-{rank}.pt") for rank in range(2)):
        for name, model in models.items():
            assert 2 * results[name]["own"] == sum(
                w.numel() for n, w in model.named_parameters() if "_proj.weight" in n
            )
            assert_close(results[name]["logits"], model(**inputs[name]).logits, atol=1e-4, rtol=0)
            for written, options in zip(results[name]["written"], generating, strict=True):
                assert written.equal(model.generate(**options))
