import random
from pathlib import Path

import pytest
import sacrebleu
import torch
from filelock import FileLock
from torch.testing import assert_close
from transformers import AutoModel, AutoTokenizer

from minitf_train import loop
from minitf_train.distributed import devices
from minitf_train.tasks.translation.scoring import bleu_for

from running import QUICK, TINY, TINY_LM, metrics_of, minitf, results_of, snapshot, weights_of
from samples import save, tsv
from toy import toy_pairs, write_pairs


def train(data, *flags):
    return minitf("train", "--data", data, *TINY, *flags)


def test_a_tiny_model_learns_the_toy_language_through_the_command_line(trained):
    results = results_of(trained)
    assert results["test"]["bleu"] > 90
    assert results["data"]["train"] + results["data"]["valid"] + results["test"]["pairs"] == 720
    assert metrics_of(trained)[-1]["loss"] < metrics_of(trained)[0]["loss"] / 3


def test_a_run_shows_its_data_its_samples_its_scores_and_what_to_type_next(toy_file):
    run = train(toy_file, "--steps", 2).succeeded()
    assert "680 pairs for training" in run.err
    assert "| the|" in run.err
    for phrase in ("reference:", "BLEU", "chrF", f"minitf translate {Path('runs/translate')}"):
        assert phrase in run.out


def test_the_stored_recipe_replays_the_run_in_the_next_free_folder(toy_file):
    train(toy_file, "--steps", 5, "--model.dropout", 0.1).succeeded()
    minitf("train", "--recipe", "runs/translate/recipe.toml", "--output-dir", "again").succeeded()
    assert_close(weights_of("again"), weights_of("runs/translate"), atol=0, rtol=0)
    train(toy_file, "--steps", 5, "--model.dropout", 0.1, "--seed", 1).succeeded()
    with pytest.raises(AssertionError):
        assert_close(weights_of("again"), weights_of("runs/translate-2"))


def test_a_budget_in_epochs_or_minutes_is_spent_and_the_schedule_fits_it(toy_file):
    train(toy_file, "--epochs", 2, "--output-dir", "epochs").succeeded()
    assert results_of("epochs")["examples_seen"] == 2 * 680
    assert metrics_of("epochs")[-1]["learning_rate"] < 0.001
    train(toy_file, "--minutes", 0.01, "--output-dir", "minutes").succeeded()
    assert results_of("minutes")["train_seconds"] >= 0.6


def test_the_tutorial_recipe_runs_and_trains_on_short_pairs_only(tmp_path):
    data = write_pairs(
        tmp_path / "a.tsv", [*toy_pairs()[:60], *((f"书{n}" * 15, f"book {n} " * 11) for n in range(10))]
    )
    run = minitf("train", "--recipe", "tutorial", "--data", data, "--steps", 1, "--model.hidden-size", 16, *QUICK)
    assert "more than 20 words" in run.succeeded().err
    assert results_of("runs/tutorial")["examples_seen"] == 32


def test_overfitting_stops_the_run_once_its_rate_has_decayed_and_the_best_weights_are_kept(tmp_path):
    sources, targets = map(list, zip(*toy_pairs()[:80], strict=True))
    random.Random(0).shuffle(targets)  # nothing to learn, and everything to memorise
    data = write_pairs(tmp_path / "noise.tsv", list(zip(sources[10:], targets[10:], strict=True)))
    valid = write_pairs(tmp_path / "valid.tsv", list(zip(sources[:10], targets[:10], strict=True)))
    run = train(data, "--valid", valid, "--steps", 2000, "--optim.warmup", 0.01).succeeded()
    results = results_of("runs/translate")
    assert "Stopped early" in run.err
    assert results["best_step"] < results["steps"] < 2000
    assert metrics_of("runs/translate")[-1]["learning_rate"] < 0.01 / 10
    assert not list(Path("runs/translate").rglob("*.tokens"))

    model, tokenizer = AutoModel.from_pretrained("runs/translate"), AutoTokenizer.from_pretrained("runs/translate")
    batch = tokenizer(sources[:10], text_target=targets[:10], padding=True, return_tensors="pt")
    batch["labels"][batch["labels"] == 0] = -100
    best = min(line["valid_loss"] for line in metrics_of("runs/translate") if "valid_loss" in line)
    assert model(**batch).loss.item() == pytest.approx(best, abs=1e-4)


def test_a_given_test_set_is_scored_whole_and_never_reaches_the_tokenizer(tmp_path):
    secret = [(f"鑫鑫{n}", f"zyzzyva {n}") for n in range(8)]
    data = write_pairs(tmp_path / "a.tsv", toy_pairs() + secret)
    test = write_pairs(tmp_path / "test.tsv", [*secret, secret[0], ("书" * 200, "A book.")])
    train(data, "--test", test, "--steps", 1).succeeded()
    assert results_of("runs/translate")["test"]["pairs"] == 10
    tokenizer = AutoTokenizer.from_pretrained("runs/translate")
    assert "鑫" not in tokenizer.source.get_vocab()
    assert not any("z" in token for token in tokenizer.get_vocab())


def test_english_to_chinese_is_scored_by_characters_and_its_target_is_not_folded(toy_file):
    train(toy_file, "--source-lang", "en", "--target-lang", "zh_TW", "--steps", 1).succeeded()
    assert "tok:zh" in results_of("runs/translate")["test"]["bleu_signature"]
    tokenizer = AutoTokenizer.from_pretrained("runs/translate")
    assert (tokenizer.fold("書Ａ"), tokenizer.target_lang) == ("書Ａ", "zh-TW")


def test_a_missing_bleu_tokenizer_stops_the_run_before_training(monkeypatch):
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_ja_mecab.MeCab", None)
    save("a.tsv", tsv([("en", "ja"), *((f"the book {n}", f"{n}の本です") for n in range(50))]))
    train("a.tsv", "--steps", 1).refused('pip install "sacrebleu[ja]"')


def test_the_length_limit_follows_the_data_up_to_its_maximum(tmp_path):
    long = [(f"{n}" + "书，" * size, f"{n}" + " book," * size) for size in (100, 400) for n in range(6)]
    data = write_pairs(tmp_path / "a.tsv", toy_pairs()[:40] + long)
    held_out = [
        ("--valid", write_pairs(tmp_path / "v.tsv", toy_pairs()[40:42])),
        ("--test", write_pairs(tmp_path / "t.tsv", toy_pairs()[42:43])),
    ]
    minitf(
        "train",
        "--data",
        data,
        *held_out[0],
        *held_out[1],
        "--steps",
        1,
        "--model.hidden-size",
        16,
        "--decoding.beams",
        1,
    ).succeeded()
    assert results_of("runs/translate")["data"]["dropped"] == {"longer than the model's 512 tokens": 6}
    assert 200 < AutoTokenizer.from_pretrained("runs/translate").model_max_length < 256


def test_mostly_dropped_data_or_an_impossible_model_stops_before_training(toy_file, tmp_path):
    train(write_pairs(tmp_path / "a.tsv", toy_pairs()[:50] * 3), "--steps", 1).refused(
        "100 rows were dropped", "duplicate"
    )
    train(toy_file, "--steps", 1, "--model.num-attention-heads", 5).refused("multiple of num_attention_heads")
    assert not list(Path("runs").iterdir())


def test_a_run_never_overwrites_a_model_or_other_files(toy_file, trained):
    before = snapshot(trained)
    train(toy_file, "--output-dir", trained).refused("isn't empty", "--resume")
    assert snapshot(trained) == before
    train(toy_file, "--output-dir", Path(save("notes/mine.txt", "mine")).parent).refused("isn't empty")
    train(toy_file, "--output-dir", "notes/mine.txt").refused("is a file")
    assert snapshot("notes") == {Path("notes/mine.txt"): b"mine"}


def test_two_runs_cannot_share_a_folder(trained):
    with FileLock(trained / "checkpoint" / "lock"):
        minitf("train", "--resume", "--output-dir", trained).refused("Another run is using")


def test_bf16_and_gradient_checkpointing_train_to_about_the_same_loss(toy_file):
    for name, flags in {
        "plain": ("--precision", "fp32"),
        "bf16": ("--precision", "bf16"),
        "saving": ("--precision", "fp32", "--gradient-checkpointing"),
    }.items():
        train(toy_file, "--steps", 4, "--output-dir", name, *flags).succeeded()
    plain, bf16, saving = (results_of(name)["valid"]["loss"] for name in ("plain", "bf16", "saving"))
    assert saving == pytest.approx(plain, abs=1e-5)
    assert bf16 != plain
    assert bf16 == pytest.approx(plain, abs=0.05)
    assert {weight.dtype for weight in weights_of("bf16").values()} == {torch.float32}
    train(toy_file, "--precision", "fp16").refused("fp16 needs a GPU")


@pytest.mark.parametrize(("has_bf16", "picked"), [(True, "bf16"), (False, "fp32")])
def test_auto_picks_bf16_only_where_the_cpu_has_it_and_a_language_model_learns_in_either(
    has_bf16, picked, text_file, monkeypatch
):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bf16)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    minitf("train", "--data", text_file, *TINY_LM, "--steps", 20, "--precision", "auto").succeeded()
    assert results_of("runs/lm")["hardware"].endswith(picked)
    assert metrics_of("runs/lm")[-1]["loss"] < metrics_of("runs/lm")[0]["loss"] - 1


def test_fp16_skips_the_steps_that_overflow_and_its_loss_scale_survives_a_resume(toy_file, monkeypatch):
    start_accelerator = devices.start_accelerator

    def with_loss_scaling(*_):
        """As Accelerate sets itself up for fp16, which it does only on a GPU."""
        accelerator = start_accelerator("fp32")
        accelerator.state._mixed_precision, accelerator.native_amp = "fp16", True
        accelerator.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**24)
        return accelerator

    monkeypatch.setattr("minitf_train.trainer.start_accelerator", with_loss_scaling)
    train(toy_file, "--steps", 20, "--output-dir", "run").succeeded()
    first, *_, last = metrics_of("run")
    assert "grad_norm" not in first
    assert last["loss"] < first["loss"] - 0.5
    minitf("train", "--resume", "--output-dir", "run", "--steps", 21).succeeded()
    assert metrics_of("run")[-1]["grad_norm"] < 100


def test_an_unused_gpu_is_pointed_out(toy_file, monkeypatch):
    monkeypatch.setattr(devices.shutil, "which", lambda name: name)
    assert "GPU" in train(toy_file, "--steps", 1).succeeded().err


def test_several_gpus_get_the_command_that_uses_them_all(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr("sys.argv", ["minitf", "train", "--data", "my pairs.tsv"])
    one_gpu = type("Accelerator", (), {"num_processes": 1, "device": torch.device("cuda")})
    devices.advise(one_gpu, "bf16", launched=False)
    advice = capsys.readouterr().err
    assert "accelerate launch --multi_gpu --num_processes 4 --mixed_precision bf16" in advice
    assert "-m minitf_train train --data 'my pairs.tsv'" in advice.replace('"', "'")


def test_evaluate_gives_sacrebleus_scores_for_every_row(trained):
    pairs = [*toy_pairs()[:5], ("我买3书。", "=I buy 3 books."), toy_pairs()[0]]
    scores = minitf("evaluate", trained, "--data", save("a.tsv", tsv(pairs)), "--json", "--output", "out.tsv").json()
    header, *rows = (line.split("\t") for line in Path("out.tsv").read_text(encoding="utf-8").splitlines())
    assert (header, rows[5][1]) == (["source", "reference", "translation"], " =I buy 3 books.")
    arguments = ([row[2] for row in rows], [[target for _, target in pairs]])
    assert scores["bleu"] == pytest.approx(sacrebleu.corpus_bleu(*arguments).score, abs=0.01)
    assert scores["chrf"] == pytest.approx(sacrebleu.corpus_chrf(*arguments).score, abs=0.01)
    assert (scores["pairs"], scores["placeholders_kept"]) == (7, 1)


def test_evaluate_leaves_out_empty_references_and_explains_a_bleu_of_zero(trained):
    scores = minitf(
        "evaluate", trained, "--data", save("a.tsv", tsv([*toy_pairs()[:5], ("我买书。", "")])), "--json"
    ).json()
    assert (scores["pairs"], scores["left_out"], scores["bleu"]) == (5, 1, 100)
    short = save("b.tsv", tsv([("zh", "en"), ("书", "book"), ("鱼", "the fish")]))
    assert "go by chrF" in minitf("evaluate", trained, "--data", short).succeeded().out


@pytest.mark.parametrize("language", ["wuu", "lzh", "th"])
def test_a_language_without_spaces_is_scored_by_its_characters(language):
    assert 50 < bleu_for(language).corpus_score(["学而时习之不亦乐乎"], [["学而时习之不亦说乎"]]).score < 100


@pytest.mark.parametrize(
    ("flags", "last_loss", "kept"),
    [
        (("--optim.sampled-softmax",), 1.01, 10),
        (("--optim.sampled-softmax",), 1.03, 9),
        (("--optim.sampled-softmax", "--optim.label-smoothing", 0), 1.01, 9),
        (("--optim.no-sampled-softmax",), 1.01, 9),
        (("--optim.no-sampled-softmax", "--weights", 1, 3), 1.01, 10),
        (("--optim.no-sampled-softmax", "--weights", 1, 3), 1.03, 9),
    ],
)
def test_the_last_weights_are_kept_where_the_end_of_a_run_raises_the_loss_a_little(flags, last_loss, kept, monkeypatch):
    losses = iter([9, 8, 7, 6, 5, 4, 3, 2, 1, last_loss])
    monkeypatch.setattr(loop, "validation_loss", lambda *_: next(losses))
    first = write_pairs(Path("first.tsv"), toy_pairs()[:300])
    second = write_pairs(Path("second.tsv"), toy_pairs()[300:600])
    minitf("train", "--data", first, second, *TINY, "--steps", 10, "--checks.validations", 10, *flags).succeeded()
    assert results_of("runs/translate")["best_step"] == kept


def test_weights_say_how_often_each_source_is_shown_and_the_run_ends_on_the_highest(monkeypatch):
    short = write_pairs(Path("short.tsv"), toy_pairs()[:300])
    long = write_pairs(
        Path("long.tsv"), [(source * 2, f"{target} {target}") for source, target in toy_pairs()[300:600]]
    )
    shares, step = [], loop.train_step

    def counting(accelerator, state, dataset, rows, *rest):
        shares.append((rows < dataset.forms.shape[0] // 2).mean())
        return step(accelerator, state, dataset, rows, *rest)

    monkeypatch.setattr(loop, "train_step", counting)
    monkeypatch.setattr(loop, "validation_loss", lambda *_: float(len(shares)))  # it only rises
    flags = ("train", "--data", short, long, *TINY, "--batch.pairs", 200, "--steps", 20)
    minitf(*flags, "--weights", 1).refused("a number for each of the 2 sources")
    minitf(*flags, "--weights", 6, 2).succeeded()
    assert sum(shares[:14]) / 14 == pytest.approx(3 / 4, abs=0.05)
    assert sum(shares[14:]) / 6 == pytest.approx(3 / 3.2, abs=0.04)
    assert results_of("runs/translate")["best_step"] == 20
