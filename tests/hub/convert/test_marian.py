import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from transformers import MarianTokenizer

from benchmarks.opus_like import count_same, save_marian
from minitf_hub import load

from running import QUICK, minitf, results_of, weights_of
from toy import toy_pairs, write_pairs

pytestmark = pytest.mark.filterwarnings("ignore:Recommended")


@pytest.fixture(scope="module")
def marian(tmp_path_factory):
    folder = tmp_path_factory.mktemp("marian")
    pairs = [
        *toy_pairs(),
        *[("看！", "See!")] * 20,
    ]  # for the "!" that it is fine-tuned to write
    save_marian(folder / "original", pairs, pieces=100, width=64, steps=600, encoder_layers=1, decoder_layers=1)
    minitf("import", folder / "original", folder / "imported").succeeded()
    return folder


def test_an_imported_marian_gives_the_originals_ids_and_beams(marian):
    sentences = [source for source, _ in toy_pairs()[:60]] + ["  未知的 字 ＡＢ the 3", "书"]
    assert count_same(marian / "original", marian / "imported", sentences) == (62, 62)


def test_it_is_an_ordinary_folder(marian, shouting_file, hub):
    model = marian / "imported"
    plain, kept = minitf("translate", model, "我们明天买书。", "我买%s书328。").succeeded().out.splitlines()
    assert plain == "We buy the book tomorrow." and re.search("%s.*328", kept)
    minitf("explain", model, "我买书。", "--output", "a.png").succeeded()
    minitf("export", model, "fast", "--format", "ctranslate2").succeeded()
    minitf("push", model, "toy").succeeded()
    for other in ("fast", "learner/toy"):
        assert minitf("translate", other, "我们明天买书。").succeeded().out == f"{plain}\n"
    for run, flags in (("lora", ("--lora", "--rehearsal", 0.2)), ("finetune", ("--optim.word-dropout", 0.05))):
        minitf("train", "--from", model, "--data", shouting_file, "--steps", 120, *QUICK, *flags).succeeded()
        assert minitf("translate", f"runs/{run}", "我们明天买书。").succeeded().out == "We buy the book tomorrow!\n"
        results = results_of(f"runs/{run}")
        assert results["test"]["chrf"] > max(60, results["test_before"]["chrf"])
    assert results_of("runs/lora")["old_domain"]["before"]["chrf"] > 50


def test_pairs_with_a_character_that_its_vocabulary_lacks_are_dropped_and_counted(marian):
    foreign = [("我买龍。", "I buy tea, then."), ("书书。", "I buy ß."), ("鱼鱼。", "Ω the fish.")]
    valid, test = write_pairs(Path("v.tsv"), toy_pairs()[:5]), write_pairs(Path("t.tsv"), toy_pairs()[5:10])
    data = ("--data", write_pairs(Path("a.tsv"), toy_pairs()[10:] + foreign), "--valid", valid, "--test", test)
    run = minitf("train", "--from", marian / "imported", *data, "--steps", 1, *QUICK).succeeded()
    assert "dropped 3: has a character that the model's vocabulary lacks (first at" in run.err
    assert results_of("runs/finetune")["data"]["train"] == 710


@pytest.mark.parametrize(
    ("flags", "prefix", "language"),
    [
        ((), "cmn_Hans", "zh"),
        (("--target-lang", "zh-TW"), "cmn_Hant", "zh-TW"),
        (("--target-lang", "yue"), "yue", "yue"),
        (("--target-lang", "cmn"), "cmn", "zh"),
    ],
)
def test_the_target_language_chooses_the_prefix_of_a_model_that_writes_several(flags, prefix, language):
    pairs, prefixes = [pair[::-1] for pair in toy_pairs()], [">>cmn<<", ">>cmn_Hans<<", ">>cmn_Hant<<", ">>yue<<"]
    save_marian(Path("original"), pairs, pieces=100, width=16, steps=1, languages=("eng", "zho"), prefixes=prefixes)
    minitf("import", "original", "ours", *flags).succeeded()
    ours, theirs = load("ours").tokenizer, MarianTokenizer.from_pretrained("original")
    assert ours("I buy tea.").input_ids == theirs(f">>{prefix}<< I buy tea.").input_ids
    assert ours.target_lang == language
    minitf("import", "original", "other", "--target-lang", "fr").refused("--target-lang: cmn, cmn_Hans, cmn_Hant, yue")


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


def test_what_our_model_lacks_is_refused_by_name(marian):
    path = shutil.copytree(marian / "original", Path("odd")) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"decoder_ffn_dim": 8}), encoding="utf-8")
    minitf("import", "odd", "out").refused("ffn_dim")
    minitf("import", marian / "original", "out", "--target-lang", "fr").refused("into en only")
