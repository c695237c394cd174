import errno
import os
import re
import shutil
import signal
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from huggingface_hub import ModelCard
from torch.testing import assert_close

from minitf_train import loop, trainer
from minitf_train.checkpoint import read_record
from minitf_train.distributed import cores
from minitf_train.speedups import sampled_softmax
from modeling_minitf import MiniTFTokenizer

from running import QUICK, TINY, in_process, metrics_of, minitf, results_of, snapshot, weights_of
from toy import counted_pairs, toy_pairs, write_pairs

RUN = (*TINY, "--steps", 30, "--model.dropout", 0.1, "--checks.checkpoint-seconds", 0)  # an epoch is 17 steps
RESUME = ("train", "--resume", "--output-dir", "run")

# Dies as kill -9 does, with no clean-up, half-way through writing a file for the given time.
KILLED_IN_A_SAVE = """
import os, sys
from pathlib import Path
from minitf_train.cli import main

name, remaining, replace = sys.argv[1], [int(sys.argv[2])], Path.replace
def die_or_replace(partial, path):
    remaining[0] -= Path(path).name == name
    if remaining[0] == 0:
        os.truncate(partial, partial.stat().st_size // 2)
        os.kill(os.getpid(), 9)
    return replace(partial, path)
Path.replace = die_or_replace
main(sys.argv[3:])
"""


@pytest.fixture(scope="module")
def unbroken(toy_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    minitf("train", "--data", toy_file, "--output-dir", folder, *RUN).succeeded()
    return folder


def at_step(monkeypatch, step, act):
    """Do something once, as that step's gradient is computed."""
    train_step, calls = loop.train_step, []

    def hooked(accelerator, state, *arguments):
        calls.append(1)
        if len(calls) == step:
            act(state.model)
        return train_step(accelerator, state, *arguments)

    monkeypatch.setattr(loop, "train_step", hooked)


def start(data, *flags):
    return minitf("train", "--data", data, "--output-dir", "run", *(flags or RUN))


def saved_progress():
    return read_record(Path("run/checkpoint/state.safetensors"))["progress"]


def assert_same_run(folder, other):
    assert_close(weights_of(folder), weights_of(other), atol=0, rtol=0)
    assert [line | {"seconds": 0} for line in metrics_of(folder)] == [
        line | {"seconds": 0} for line in metrics_of(other)
    ]


def test_kill_9_in_the_middle_of_saves_ends_with_the_same_weights_bit_for_bit(toy_file, unbroken):
    first = ("train", "--data", toy_file, "--output-dir", "run", *RUN)
    for file, time, arguments in (
        ("state.safetensors", 1, first),
        ("state.safetensors", 21, RESUME),
        ("model.safetensors", 1, RESUME),
    ):
        assert in_process(sys.executable, "-c", KILLED_IN_A_SAVE, file, time, *arguments).status in (9, -9)
    minitf(*RESUME).succeeded()
    assert_same_run("run", unbroken)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_a_checkpoint_and_says_how_to_go_on(toy_file, unbroken, monkeypatch, tmp_path, number):
    at_step(monkeypatch, 20, lambda _: signal.raise_signal(number))
    start(toy_file, *RUN, "--checks.checkpoint-seconds", 600).refused("minitf train --resume --output-dir run")
    assert saved_progress()["step"] == 20
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    minitf("train", "--resume", "--output-dir", tmp_path / "run").succeeded()
    assert_same_run(tmp_path / "run", unbroken)


def test_the_default_recipe_resumes_bit_for_bit_with_marks_packing_sampling_and_two_threads(monkeypatch):
    monkeypatch.setattr(sampled_softmax, "LEAST_DRAWN", 64)  # so that a toy vocabulary is sampled too
    monkeypatch.setattr(cores, "count_cores", lambda: 2)
    draws = Mock(wraps=sampled_softmax.draw)
    monkeypatch.setattr(sampled_softmax, "draw", draws)
    data = write_pairs(Path("pairs.tsv"), toy_pairs() + counted_pairs())
    flags = ("--data", data, "--steps", 40, "--workers", 2, "--batch.tokens", 400, "--decoding.beams", 1)
    minitf("train", *flags, "--output-dir", "whole").succeeded()
    assert 30 < draws.call_count < 40 and "2 thread(s)" in results_of("whole")["hardware"]
    at_step(monkeypatch, 13, lambda _: signal.raise_signal(signal.SIGINT))
    minitf("train", *flags, "--output-dir", "run").refused("Interrupted")
    minitf(*RESUME).succeeded()
    assert_close(weights_of("run"), weights_of("whole"), atol=0, rtol=0)


def test_a_budget_in_minutes_goes_on_with_the_time_that_was_left(toy_file, monkeypatch):
    clock = iter(range(10**6))
    monkeypatch.setattr(loop, "time", type("Clock", (), {"perf_counter": lambda: next(clock)}))  # a second a step
    at_step(monkeypatch, 5, lambda _: signal.raise_signal(signal.SIGINT))
    start(toy_file, *TINY, "--minutes", 0.2).refused("Interrupted")
    minitf(*RESUME).succeeded()
    assert (results_of("run")["steps"], results_of("run")["train_seconds"]) == (12, 12)


def test_resuming_accepts_a_larger_budget_and_what_our_messages_advise(unbroken):
    shutil.copytree(unbroken, "run")
    changes = ("--batch.micro-tokens", 200, "--precision", "bf16", "--optim.learning-rate", 0.004)
    minitf(*RESUME, "--steps", 34, *changes).succeeded()
    assert results_of("run")["steps"] == 34
    assert metrics_of("run")[-1]["learning_rate"] == pytest.approx(0.004 * (0.5 / 34) / 0.95)


def test_changed_data_or_architecture_is_refused_by_name_and_nothing_is_lost(unbroken, toy_file, tmp_path):
    shutil.copytree(unbroken, "run")
    before = snapshot("run")
    minitf(*RESUME, "--model.hidden-size", 64).refused("--model.hidden-size was 32")
    minitf(*RESUME, "--batch.tokens", 64).refused("--batch.tokens")
    minitf(*RESUME, "--data", write_pairs(tmp_path / "less.tsv", toy_pairs()[1:])).refused("--data", "less.tsv")
    minitf(*RESUME, "--test", write_pairs(tmp_path / "t.tsv", toy_pairs()[:5])).refused("--test", "doesn't hold what")
    assert snapshot("run") == before
    minitf(*RESUME, "--data", shutil.copy(toy_file, "moved.tsv"), "--steps", 31).succeeded()


def test_a_model_whose_checkpoint_was_deleted_is_not_trained_over(unbroken):
    shutil.copytree(unbroken, "run", ignore=shutil.ignore_patterns("checkpoint"))
    minitf(*RESUME).refused("--from")
    assert_same_run("run", unbroken)


def test_a_damaged_checkpoint_is_reported_and_never_unpickled(unbroken):
    shutil.copytree(unbroken, "run")
    torch.save({"step": 1}, "run/checkpoint/state.safetensors")
    minitf(*RESUME).refused("state.safetensors is damaged")


def test_a_nan_loss_stops_the_run_and_leaves_the_last_good_checkpoint(toy_file, unbroken, monkeypatch):
    at_step(monkeypatch, 8, lambda model: model.lm_head.weight.data.fill_(torch.nan))
    start(toy_file).refused("NaN", "step 8", "--resume --output-dir run --optim.learning-rate 0.0025")
    minitf(*RESUME).succeeded()
    assert_same_run("run", unbroken)


def test_a_full_disk_stops_the_run_and_leaves_the_last_good_checkpoint(toy_file, unbroken, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as disk:
        at_step(disk, 8, lambda _: disk.setattr(os, "fsync", full))
        start(toy_file).refused("Free some disk space", "--resume")
    assert saved_progress()["step"] == 7
    minitf(*RESUME).succeeded()
    assert_same_run("run", unbroken)


def test_running_out_of_memory_names_the_setting_to_lower(toy_file, monkeypatch):
    at_step(monkeypatch, 2, lambda _: torch.empty(2**60, dtype=torch.uint8))
    start(toy_file).refused("Out of memory", "--batch.micro-tokens 256")


def test_weights_that_lack_a_parameter_are_never_saved_as_the_model(toy_file, monkeypatch):
    fit = trainer.fit

    def losing_one(accelerator, state, *rest):
        fit(accelerator, state, *rest)
        del state.best["encoder.norm.weight"]

    monkeypatch.setattr(trainer, "fit", losing_one)
    start(toy_file, *TINY, "--steps", 2).refused("another architecture", "encoder.norm.weight")
    assert not Path("run/model.safetensors").exists()


def test_a_spent_budget_is_refused_and_nothing_is_rewritten(unbroken):
    shutil.copytree(unbroken, "run")
    before = snapshot("run")
    for flags in ((), ("--steps", 10), ("--epochs", 1), ("--decoding.beams", 2)):
        minitf(*RESUME, *flags).refused("nothing left to train", "--resume --output-dir run --")
    assert snapshot("run") == before


def test_resuming_and_exporting_keep_what_the_user_wrote_in_the_card_and_refresh_the_rest(unbroken):
    card = shutil.copytree(unbroken, Path("run")) / "README.md"
    mine = "这是我为自己的小说训练的翻译模型，请不要用于正式的场合。" * 3
    text = (
        card.read_text(encoding="utf-8")
        .replace("## Use", f"{mine}\n\n## Usage")
        .replace("tags:", "license: mit\ntags:")
    )
    card.write_bytes(text.replace("\n", "\r\n").encode("gbk"))
    minitf(*RESUME, "--steps", 150).succeeded()
    minitf("export", "run", "fast", "--format", "ctranslate2").succeeded()
    bleu = results_of("run")["test"]["bleu"]
    for folder in ("run", "fast"):
        new = ModelCard.load(Path(folder, "README.md"))
        assert f"{mine}\n\n## Usage\n" in new.text and "## Use\n" not in new.text and new.data.license == "mit"
        assert (
            re.findall(r"- BLEU ([\d.]+)", new.text) == [f"{bleu:.1f}"]
            and new.data.eval_results[0].metric_value == bleu
        )
        assert ("AutoModel" in new.text) == (folder == "run")


def test_a_card_with_broken_yaml_is_named_before_any_training(unbroken):
    shutil.copytree(unbroken, "run")
    Path("run/README.md").write_text("---\ntags: [a\n---\nMine.", encoding="utf-8")
    for arguments in ((*RESUME, "--steps", 40), ("export", "run", "out", "--format", "merged")):
        minitf(*arguments).refused("README.md: the YAML")
    assert saved_progress()["step"] == 30


def test_the_model_that_resuming_replaces_is_kept_and_its_adapters_load_and_resume(unbroken, toy_file):
    shutil.copytree(unbroken, "run")
    minitf("train", "--from", "run", "--lora", "--data", toy_file, "--steps", 2, *QUICK).succeeded()
    before = minitf("translate", "runs/lora", "我买书。").succeeded().out
    minitf(*RESUME, "--steps", 100).succeeded()
    [earlier] = Path("run/earlier").iterdir()
    assert_close(weights_of(earlier), weights_of(unbroken), atol=0, rtol=0)
    assert minitf("translate", "runs/lora", "我买书。").succeeded().out == before
    minitf("train", "--resume", "--output-dir", "runs/lora", "--steps", 3).succeeded()
    minitf("translate", "runs/lora", "我买书。").succeeded()


def test_ctrl_c_while_scoring_leaves_the_earlier_model_whole_and_resuming_finishes(unbroken, monkeypatch):
    shutil.copytree(unbroken, "run")
    with monkeypatch.context() as patched:
        patched.setattr(trainer, "score", lambda *_: signal.raise_signal(signal.SIGINT))
        minitf(*RESUME, "--steps", 35).refused("Interrupted")
    for name in ("model.safetensors", "results.json", "README.md"):
        assert Path("run", name).read_bytes() == (unbroken / name).read_bytes()
    minitf(*RESUME).succeeded()
    assert results_of("run")["steps"] == 35


def test_a_run_inside_its_data_folder_resumes_even_with_a_damaged_log_and_its_files_follow_the_umask(toy_file):
    shutil.copy(toy_file, ".")
    start(".", *TINY, "--steps", 2).succeeded()
    log = Path("run/metrics.jsonl")
    log.write_bytes(b"\0\0\xff}\n[1]\n" + log.read_bytes())
    minitf("doctor", "run").succeeded()
    minitf(*RESUME, "--steps", 3).succeeded()
    minitf("export", "run", "out", "--format", "merged").succeeded()
    modes = {
        Path(name).stat().st_mode for name in ("run/model.safetensors", "out/model.safetensors", "run/recipe.toml")
    }
    assert len(modes) == 1


def test_a_full_disk_in_a_librarys_own_words_is_a_message(toy_file, trained, monkeypatch):
    def full(*_, **__):
        raise Exception("No space left on device (os error 28)")

    monkeypatch.setattr(MiniTFTokenizer, "save_pretrained", full)
    start(toy_file).refused("Free some disk space")
    minitf("export", trained, "out", "--format", "merged").refused("The disk is full")
    assert not Path("out").exists()
