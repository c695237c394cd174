import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from benchmarks.opus_like import count_same, save_marian

from running import QUICK, minitf, results_of, weights_of
from toy import toy_pairs, write_pairs

pytestmark = pytest.mark.filterwarnings("ignore:Recommended")


@pytest.fixture(scope="module")
def marian(tmp_path_factory):
    folder = tmp_path_factory.mktemp("marian")
    save_marian(folder / "original", toy_pairs(), pieces=100, width=64, steps=250, encoder_layers=1, decoder_layers=1)
    minitf("import", folder / "original", folder / "imported").succeeded()
    return folder


def test_an_imported_marian_gives_the_originals_ids_and_beams(marian):
    sentences = [source for source, _ in toy_pairs()[:60]] + ["  未知的 字 ＡＢ the 3", "书"]
    assert count_same(marian / "original", marian / "imported", sentences) == (62, 62)


def test_it_is_an_ordinary_folder(marian, hub):
    model = marian / "imported"
    plain, kept = minitf("translate", model, "我们明天买书。", "我买%s书328。").succeeded().out.splitlines()
    assert re.fullmatch(r"We buy .+ tomorrow\.", plain) and re.search("%s.*328", kept)
    minitf("explain", model, "我买书。", "--output", "a.png").succeeded()
    minitf("export", model, "fast", "--format", "ctranslate2").succeeded()
    minitf("push", model, "toy").succeeded()
    for other in ("fast", "learner/toy"):
        assert minitf("translate", other, "我们明天买书。").succeeded().out == f"{plain}\n"
    unpointed = write_pairs(Path("unpointed.tsv"), [(source, target[:-1]) for source, target in toy_pairs()])
    for run, flags in (("lora", ["--lora"]), ("finetune", [])):
        minitf("train", "--from", model, "--data", unpointed, "--steps", 40, *QUICK, *flags).succeeded()
        assert re.fullmatch(r"We [a-z ]+\n", minitf("translate", f"runs/{run}", "我们明天买书。").succeeded().out)
    minitf("train", "--from", model, "--lora", "--data", unpointed, "--steps", 1, *QUICK, "--rehearsal", 1).succeeded()
    assert results_of("runs/lora-2")["old_domain"]["before"]["chrf"] > 50


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung").absolute(),)


def test_pickled_weights_go_through_the_safe_loader_only(marian):
    shutil.copytree(marian / "original", "old", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save(weights_of(marian / "original"), "old/pytorch_model.bin")
    minitf("import", "old", "new").succeeded()
    assert_close(weights_of("new"), weights_of(marian / "imported"), atol=0, rtol=0)
    torch.save({"weight": Trap()}, "old/pytorch_model.bin")
    minitf("import", "old", "other").refused("can't be loaded")
    assert not Path("sprung").exists() and not Path("other").exists()


@pytest.mark.parametrize(
    ("file", "change", "phrase"),
    [("config.json", {"decoder_ffn_dim": 8}, "ffn_dim"), ("vocab.json", {">>fra<<": 999}, "several target")],
)
def test_what_our_model_lacks_is_refused_by_name(marian, file, change, phrase):
    path = shutil.copytree(marian / "original", Path("odd")) / file
    path.write_text(json.dumps(json.loads(path.read_bytes()) | change), encoding="utf-8")
    minitf("import", "odd", "out").refused(phrase)
