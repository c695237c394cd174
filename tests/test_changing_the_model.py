"""Edits to a copy of the source, made as docs/changing-the-model.md says."""

import inspect
import json
import os
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModel

from minitf_hub import load
from modeling_minitf import attention, blocks, kernels, loss

from running import ROOT, TINY, TINY_LM, in_process, metrics_of, minitf, results_of, without_our_package
from toy import tiny_model

PAGE = (ROOT / "docs/changing-the-model.md").read_text(encoding="utf-8")
CHANGES = re.findall(r"```diff\n(.*?)```\s*```bash\n(.*?)```", PAGE, re.DOTALL)
SHORT = ("--steps", 30, *TINY, "--decoding.beams", 1)

TRAIN_AND_REPORT = """
import json, sys, torch
from minitf_hub import load
from minitf_train.cli import main
assert not main(sys.argv[2:])
ids = torch.tensor([[5, 6, 7]])
print(json.dumps(load(sys.argv[1]).model(input_ids=ids, decoder_input_ids=ids).logits[0, -1].tolist()))
"""
RELOAD = """
import sys, torch, transformers
ids, model = torch.tensor([[5, 6, 7]]), transformers.AutoModel.from_pretrained(sys.argv[1], trust_remote_code=True)
print(model(input_ids=ids, decoder_input_ids=ids).logits[0, -1].tolist())
"""


@pytest.fixture(scope="module")
def baseline(toy_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "baseline"
    minitf("train", "--data", toy_file, "--output-dir", folder, *SHORT).succeeded()
    return folder


def edited_copy(diff):
    shutil.copytree(ROOT / "modeling_minitf", "clone/modeling_minitf", ignore=shutil.ignore_patterns("__pycache__"))
    for name, hunk in re.findall(r"--- (\S+)\n((?:(?!--- )[-+].*\n)+)", diff):
        old, new = ("".join(line[1:] for line in hunk.splitlines(True) if line[0] == sign) for sign in "-+")
        text = Path("clone", name).read_text(encoding="utf-8")
        assert text.count(old) == 1
        Path("clone", name).write_text(text.replace(old, new), encoding="utf-8")
    return os.pathsep.join([str(Path("clone").absolute()), os.environ.get("PYTHONPATH", "")])


@pytest.mark.parametrize(("diff", "commands"), CHANGES, ids=["activation", "attention", "experts"])
def test_a_worked_change_is_trained_saved_reloaded_and_compared(diff, commands, baseline, toy_file):
    (_, *train), (_, *compare) = map(shlex.split, commands.splitlines())
    folder = train[-1]
    run = in_process(
        sys.executable, "-c", TRAIN_AND_REPORT, folder, *train, "--data", toy_file, *SHORT, PYTHONPATH=edited_copy(diff)
    )
    logits = torch.tensor(json.loads(run.succeeded().out.splitlines()[-1]))
    assert ("always uses your formula" in run.err) == ("sigmoid" in diff)
    assert results_of(folder)["valid"]["loss"] != pytest.approx(results_of(baseline)["valid"]["loss"], abs=1e-3)
    assert_close(torch.tensor(json.loads(without_our_package(RELOAD, folder).out)), logits, atol=1e-4, rtol=0)

    # This process has the unedited code.
    minitf("translate", folder, "书").refused("computes something else", "--trust-remote-code")
    with pytest.raises(ValueError, match="trust_remote_code=True"):
        AutoModel.from_pretrained(folder)
    ids = torch.tensor([[5, 6, 7]])
    for model in (
        load(folder, trust_remote_code=True).model,
        AutoModel.from_pretrained(folder, trust_remote_code=True),
    ):
        assert_close(model(input_ids=ids, decoder_input_ids=ids).logits[0, -1], logits, atol=1e-4, rtol=0)
    for precision in ("fp32", "int8"):
        export = ("export", folder, "out", "--format", "ctranslate2", "--precision", precision, "--trust-remote-code")
        minitf(*export).refused("nothing was written", "fixed layers only")
    minitf("doctor", folder, "--trust-remote-code").succeeded()
    shutil.copytree(baseline, "runs/baseline")
    assert re.search(r"\.py +edited\n.*differs from baseline", minitf(*compare).succeeded().out, re.DOTALL)


def sigmoid_attention(module, query, key, value, mask, scaling, **_):
    weights = (query @ key.mT * scaling + mask).sigmoid()
    return (weights @ value).transpose(1, 2), weights


def test_with_an_edit_installed_a_language_model_trains_with_it_and_unedited_runs_are_refused(
    pretrained, text_file, monkeypatch
):
    flags = ("--data", text_file, *TINY_LM, "--model.max-position-embeddings", 128, "--steps", 3, "--output-dir")
    minitf("train", *flags, "plain").succeeded()
    monkeypatch.setattr(attention, "eager_attention", sigmoid_attention)
    minitf("train", *flags, "edited").succeeded()
    assert metrics_of("edited")[0]["loss"] != pytest.approx(metrics_of("plain")[0]["loss"], abs=1e-4)
    assert AutoModel.from_pretrained("edited", attn_implementation="sdpa").config._attn_implementation == "eager"
    for folder in (pretrained, ROOT / "tests/stored/format-1/lm"):
        minitf("generate", folder, "We").refused("--trust-remote-code")
    minitf("train", "--resume", "--output-dir", "plain", "--steps", 4).refused("has been edited since")


def test_an_edit_that_shows_only_in_long_texts_is_used_and_is_not_run_on_the_stock_code(pretrained, monkeypatch):
    stock = attention.eager_attention

    def short_sighted(module, query, key, value, mask, **options):
        return stock(module, query, key, value * (key.shape[2] < 100), mask, **options)

    ids = torch.full((1, 120), 5)
    before = tiny_model("lm")(ids).logits
    with monkeypatch.context() as edited:
        edited.setattr(attention, "eager_attention", short_sighted)
        assert not torch.allclose(tiny_model("lm")(ids).logits, before, atol=0.01)
        tiny_model("lm").save_pretrained("edited")
    with pytest.raises(ValueError, match="computes something else"):
        AutoModel.from_pretrained("edited")


def test_the_stock_formula_gets_the_fused_kernel_whatever_its_comments_say():
    source = inspect.getsource(attention.eager_attention).replace("  # ", "  # Mine: ").replace('"""', '"""Mine. ', 1)
    Path("commented.py").write_text(f"from __future__ import annotations\n{source}", encoding="utf-8")
    assert kernels.source_digest(runpy.run_path("commented.py")["eager_attention"]) == kernels.STOCK_FORMULA
    assert tiny_model("lm").config._attn_implementation == "sdpa"


def test_training_calls_the_models_own_loss_and_a_layer_can_add_to_it(toy_file, baseline, monkeypatch):
    cross_entropy, forward = loss.cross_entropy, blocks.FeedForward.forward
    monkeypatch.setattr(loss, "cross_entropy", lambda *given: 2 * cross_entropy(*given))

    def with_a_loss(self, hidden):
        self.auxiliary_loss = torch.tensor(10.0)
        return forward(self, hidden)

    monkeypatch.setattr(blocks.FeedForward, "forward", with_a_loss)
    minitf("train", "--data", toy_file, "--output-dir", "run", *SHORT, "--batch.micro-tokens", 200).succeeded()
    assert metrics_of("run")[0]["loss"] == pytest.approx(2 * metrics_of(baseline)[0]["loss"] + 20, abs=1e-3)
    assert results_of("run")["valid"]["loss"] < 20
