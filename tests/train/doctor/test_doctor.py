"""Each fault is planted in a real, small run."""

import random
import shutil
import signal
from pathlib import Path

import pytest
import torch
from tokenizers import normalizers
from transformers import AutoTokenizer

from minitf_train import loop
from minitf_train.doctor.curve_checks import check_curves, instability
from minitf_train.recipes.request import load_resolved
from modeling_minitf import attention, masks

from running import QUICK, TINY, TINY_LM, metrics_of, minitf, snapshot
from toy import toy_pairs, write_pairs

slow = pytest.mark.slow


def diagnose(folder="run"):
    return {finding["name"]: finding for finding in minitf("doctor", folder, "--json").json()["findings"]}


def train(data, *flags, steps=150, size=(*TINY, "--decoding.beams", 1)):
    """The findings, which training itself must have ended with too."""
    printed = minitf("train", "--data", data, "--output-dir", "run", "--steps", steps, *size, *flags).succeeded().out
    findings = diagnose()
    assert all(finding["evidence"] in printed for finding in findings.values())
    return findings


def with_targets_mixed(share):
    pairs = toy_pairs()
    count = int(share * len(pairs))
    targets = random.Random(0).sample([target for _, target in pairs[:count]], count)
    mixed = [(source, target) for (source, _), target in zip(pairs, targets, strict=False)]
    return write_pairs(Path("mixed.tsv"), mixed + pairs[count:])


@pytest.mark.parametrize("run", ["trained", "adapter", "pretrained", "instructed"])
def test_a_healthy_run_raises_no_alarm_and_is_left_as_it_was(run, request):
    folder = request.getfixturevalue(run)
    before = snapshot(folder)
    assert minitf("doctor", folder).succeeded().out == "The doctor found nothing wrong.\n"
    assert snapshot(folder) == before


@slow
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("recipe", ["translate", "translate-best", "tutorial", "finetune", "lora", "lm", "instruct"])
def test_no_recipe_raises_a_false_alarm_with_any_seed(recipe, seed, request):
    data, base, flags, steps = {
        "translate": ("toy_file", None, (), 200),
        "translate-best": ("toy_file", None, (), 200),
        "tutorial": ("toy_file", None, ("--model.hidden-size", 64, "--model.intermediate-size", 128), 500),
        "finetune": ("shouting_file", "trained", ("--batch.tokens", 512), 60),
        "lora": ("shouting_file", "trained", ("--batch.tokens", 512), 60),
        "lm": ("text_file", None, ("--model.max-position-embeddings", 64), 150),
        "instruct": ("instructions_file", "pretrained", (), 150),
    }[recipe]
    start = ("--from", request.getfixturevalue(base)) if base else ()
    assert not train(
        request.getfixturevalue(data), "--recipe", recipe, "--seed", seed, *start, *flags, steps=steps, size=()
    )


@pytest.mark.parametrize(
    ("name", "flags", "cure"),
    [
        ("learning-rate-too-high", ("--optim.learning-rate", 3), "--optim.learning-rate 0.015"),
        ("learning-rate-too-low", ("--optim.learning-rate", 1e-6), "--optim.learning-rate 0.001"),
        ("no-warm-up", ("--optim.warmup", 0), "--optim.warmup 0.05"),
        ("activations-grow", ("--model.initializer-range", 2), "--model.initializer-range 0.02"),
        ("activations-vanish", ("--model.initializer-range", 1e-6), "--model.initializer-range 0.02"),
    ],
)
def test_a_wrong_setting_is_named_with_its_cure(name, flags, cure, toy_file):
    assert train(toy_file, *flags, steps=60)[name]["cure"] == cure


def test_a_run_that_failed_with_nan_is_examined_and_can_recover(toy_file):
    minitf(
        "train", "--data", toy_file, "--output-dir", "run", "--steps", 60, *TINY, "--optim.learning-rate", 1e30
    ).refused("NaN")
    assert "NaN" in diagnose()["learning-rate-too-high"]["evidence"]
    minitf("train", "--resume", "--output-dir", "run", "--optim.learning-rate", 0.01).succeeded()
    assert "learning-rate-too-high" not in diagnose()


def test_a_short_run_is_named_and_so_is_its_output(toy_file):
    findings = train(toy_file, "--optim.learning-rate", 0.002, steps=8)
    assert findings["too-short"]["cure"].startswith("--resume --steps 32")
    assert "output-never-ends" in findings and "misaligned-pairs" not in findings


def test_a_model_that_repeats_itself_is_named():
    pairs = [(source, target + " again" * 5) for source, target in toy_pairs()]
    assert "output-repeats" in train(
        write_pairs(Path("loops.tsv"), pairs),
        "--source-lang",
        "zh",
        "--target-lang",
        "en",
        "--model.max-position-embeddings",
        32,
        steps=80,
    )


def test_overfitting_is_named_with_the_best_step():
    small = write_pairs(
        Path("small.tsv"), [line.split("\t") for line in with_targets_mixed(1).read_text("utf-8").splitlines()[:60]]
    )
    evidence = train(small, "--checks.validations", 10, steps=200)["overfitting"]["evidence"]
    best = min((line for line in metrics_of("run") if "valid_loss" in line), key=lambda line: line["valid_loss"])
    assert f"lowest at step {best['step']} " in evidence


def test_noisy_pairs_are_named_and_the_worst_are_truly_wrong():
    worst = train(with_targets_mixed(0.4), "--split.valid-pairs", 36, steps=200)["noisy-pairs"]["examples"]
    assert len(worst) == 5 and all(int(row.split("line ")[1].split(":")[0]) <= 288 for row in worst)


def test_with_more_noise_the_model_is_too_weak_to_tell_and_the_doctor_says_so():
    assert train(with_targets_mixed(0.7), "--split.valid-pairs", 36, steps=200).keys() & {
        "too-weak-to-tell",
        "noisy-pairs",
        "misaligned-pairs",
    } == {"too-weak-to-tell"}


def test_a_loss_that_has_stopped_falling_is_not_called_still_learning(trained):
    def names(*losses):
        log = [dict(step=100 * at, loss=loss, valid_loss=loss, learning_rate=0.01) for at, loss in enumerate(losses, 1)]
        return [each.name for each in check_curves(log, load_resolved(trained), 7000, 0.4, epochs=1, ended=True)]

    assert names(5.6, 5.56, 5.55, 5.54) == ["stalled"] and names(7, 6.5, 6, 5.54) == ["too-short"]


def test_sides_that_are_out_of_step_are_named():
    assert "misaligned-pairs" in train(with_targets_mixed(1))


def test_rare_tokens_and_long_sentences_are_named():
    rng = random.Random(0)
    rare = [("".join(chr(0x4E00 + rng.randrange(1500)) for _ in range(6)), target) for _, target in toy_pairs()]
    long = [(source * 8, f"{target} " * 8) for source, target in toy_pairs()[:100]]
    findings = train(write_pairs(Path("odd.tsv"), rare + long), "--vocabulary.source-size", 5000, steps=2)
    assert {"rare-tokens", "too-long"} <= findings.keys()


def test_a_tokenizer_that_does_not_round_trip_is_named(pretrained, text_file):
    shutil.copytree(pretrained, "base")
    tokenizer = AutoTokenizer.from_pretrained("base")
    tokenizer.backend_tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.save_pretrained("base")
    assert "tokenizer-loses-text" in train(text_file, "--recipe", "lm", "--from", "base", steps=2, size=())


@pytest.mark.parametrize("slip", ["the mask is never applied", "the mask is not causal"])
def test_a_leak_stops_training_before_it_starts_and_is_found_in_a_finished_run(
    slip, monkeypatch, trained, toy_file, text_file
):
    if slip == "the mask is never applied":
        eager = attention.eager_attention
        monkeypatch.setattr(attention, "eager_attention", lambda m, q, k, v, mask, **rest: eager(m, q, k, v, 0, **rest))
    else:
        monkeypatch.setattr(masks, "causal_mask", lambda *_: torch.tensor(True))
    for flags in (("--data", toy_file, *TINY), ("--data", text_file, *TINY_LM)):
        minitf("train", "--steps", 2, *flags).refused("causal-mask-leaks")
    monkeypatch.setattr("modeling_minitf.fingerprint.agrees", lambda *_: True)  # as if it had been trained so
    assert "causal-mask-leaks" in diagnose(trained)


def test_a_run_is_examined_while_it_goes_on_and_after_its_checkpoint_is_deleted(toy_file, monkeypatch):
    steps, train_step = iter(range(1000)), loop.train_step
    monkeypatch.setattr(
        loop, "train_step", lambda *a: (next(steps) == 35 and signal.raise_signal(signal.SIGINT)) or train_step(*a)
    )
    flags = ("--data", toy_file, "--output-dir", "run", "--steps", 60, *QUICK, "--optim.warmup", 0)
    minitf("train", *flags).refused("Interrupted")
    with Path("run/metrics.jsonl").open("a", encoding="utf-8") as log:
        log.write('{"step": 4')
    assert minitf("doctor", "run", "--json").json()["ended"] is False
    assert diagnose().keys() == {"no-warm-up"}
    minitf("train", "--resume", "--output-dir", "run").succeeded()
    shutil.rmtree("run/checkpoint")
    assert "no-warm-up" in diagnose()
    minitf("doctor", ".").refused("isn't the folder of a run")


def test_a_rise_counts_only_if_hard_batches_do_not_explain_it():
    def log(losses):
        return [{"step": 10 * number, "loss": loss} for number, loss in enumerate([8, *losses])]

    assert instability(log([3] * 20 + [6, 3, 6, 6, 3] * 4), guessing=8) is None
    assert "rose from 3.00" in instability(log([3] * 20 + [6] * 20), guessing=8)
