import json
import shutil
import signal
from pathlib import Path

import pytest
from huggingface_hub import ModelCard
from peft import AutoPeftModelForSeq2SeqLM, LoraConfig, get_peft_model
from safetensors.torch import save_file
from torch.testing import assert_close
from transformers import AutoModel, AutoTokenizer

from minitf_hub import load
from minitf_train import loop
from minitf_train.recipes.request import load_recipe

from running import QUICK, TINY, metrics_of, minitf, results_of, snapshot, weights_of
from samples import tsv
from toy import toy_pairs, write_pairs


def fine_tune(base, data, *flags):
    return minitf("train", "--from", base, "--data", data, "--output-dir", "run", *QUICK, *flags)


def test_lora_learns_the_new_style_and_is_a_standard_adapter(adapter, trained):
    results = results_of(adapter)
    assert results["test"]["bleu"] > results["test_before"]["bleu"] + 10
    assert all("lora_" in name for name in weights_of(adapter, "adapter_model.safetensors"))
    assert (adapter / "tokenizer.json").read_bytes() == (trained / "tokenizer.json").read_bytes()
    assert minitf("translate", adapter, "我买书。").succeeded().out == "I buy the book!\n"


@pytest.mark.parametrize("lora", [False, True])
def test_fine_tuning_reports_its_share_and_scores_and_leaves_the_base_alone(trained, shouting_file, lora):
    before = snapshot(trained)
    run = fine_tune(trained, shouting_file, "--steps", 3, *["--lora"] * lora).succeeded()
    results = results_of("run")
    assert f"({results['trained_parameters'] / results['parameters']:.1%})" in run.err
    assert "Before: BLEU" in run.out
    assert "After:  BLEU" in run.out
    assert snapshot(trained) == before
    if not lora:
        assert all(not weight.equal(weights_of(trained)[name]) for name, weight in weights_of("run").items())


def test_an_interrupted_lora_run_resumes_bit_for_bit(trained, shouting_file, monkeypatch):
    flags = ("--lora", "--steps", 4, "--model.dropout", 0.1)
    fine_tune(trained, shouting_file, *flags, "--output-dir", "unbroken").succeeded()
    with monkeypatch.context() as patched:
        train_step = loop.train_step
        patched.setattr(loop, "train_step", lambda *given: signal.raise_signal(signal.SIGINT) or train_step(*given))
        fine_tune(trained, shouting_file, *flags).refused("Interrupted")
    minitf("train", "--resume", "--output-dir", "run").succeeded()
    assert_close(*(weights_of(run, "adapter_model.safetensors") for run in ("run", "unbroken")), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--lora --adapter.targets lm_head", "tied matrix"),
        ("--lora --adapter.targets q_proj embed_tokens", "tied matrix"),
        ("--lora --adapter.targets query", "no such layer"),
        ("--model.hidden-size 64", "keeps the architecture"),
        ("--source-lang en --target-lang zh", "its tokenizer is kept"),
    ],
)
def test_what_a_fine_tune_cannot_do_is_refused(trained, shouting_file, flags, phrase):
    fine_tune(trained, shouting_file, *flags.split()).refused(phrase)
    assert not Path("run").exists()


def test_a_fine_tune_is_neither_written_into_its_base_nor_started_from_an_adapter(trained, adapter, shouting_file):
    fine_tune(trained, shouting_file, "--output-dir", trained / "inside").refused("must stay as it is")
    fine_tune(adapter, shouting_file).refused("merge it first")


def test_a_missing_or_different_base_is_a_clear_error_and_a_moved_one_can_be_named(adapter, trained, toy_file):
    config = shutil.copytree(adapter, Path("adapter")) / "adapter_config.json"
    config.write_text(
        json.dumps(json.loads(config.read_bytes()) | {"base_model_name_or_path": "/gone"}), encoding="utf-8"
    )
    minitf("translate", "adapter", "书").refused("base model is missing", "--base")
    shutil.copytree(trained, "moved")
    assert (
        minitf("evaluate", "adapter", "--base", "moved", "--data", toy_file, "--json", "--beams", 1).json()["pairs"]
        == 720
    )
    save_file({name: weight + 0.01 for name, weight in weights_of("moved").items()}, "moved/model.safetensors")
    minitf("translate", "adapter", "书", "--base", "moved").refused("different weights")


def test_the_merged_model_stands_alone_with_the_adapters_logits(adapter):
    minitf("export", adapter, "merged", "--format", "merged").succeeded()
    batch = AutoTokenizer.from_pretrained("merged")("我买书。", text_target="I buy the book!", return_tensors="pt")
    expected = AutoPeftModelForSeq2SeqLM.from_pretrained(adapter)(**batch).logits
    assert_close(AutoModel.from_pretrained("merged")(**batch).logits, expected, atol=1e-4, rtol=0)
    assert not Path("merged/adapter_config.json").exists()
    assert minitf("translate", "merged", "我买书。").succeeded().out == "I buy the book!\n"
    minitf("export", adapter, "merged", "--format", "merged").refused("isn't an empty folder")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_plain_peft_adapter_that_would_merge_wrongly_translates_but_is_not_exported(trained):
    config = LoraConfig(task_type="SEQ_2_SEQ_LM", target_modules=["lm_head"], init_lora_weights=False)
    get_peft_model(AutoModel.from_pretrained(trained), config).save_pretrained("plain")
    minitf("translate", "plain", "书").succeeded()
    minitf("export", "plain", "merged", "--format", "merged").refused("doesn't merge faithfully")
    assert not Path("merged").exists()


@pytest.mark.parametrize("public", [True, False])
def test_rehearsal_keeps_the_old_domain_and_its_score_is_printed(public, trained, monkeypatch):
    shutil.copytree(trained, "base", ignore=shutil.ignore_patterns("recipe.toml"))
    if public:
        monkeypatch.setattr(
            "minitf_hub.corpus.tatoeba.read_asset", lambda _: tsv(("1", a, "2", b) for a, b in toy_pairs())
        )
        card = ModelCard.load("base/README.md")
        card.data.datasets = ["tatoeba"]
        card.save("base/README.md")
    new = [
        (f"老师{chr(0x5000 + n)}！", f"the {' '.join(['tea', 'car', 'fish'][n // 3**k % 3] for k in range(3))}")
        for n in range(200)
    ]
    flags = (write_pairs(Path("new.tsv"), new), "--steps", 100, "--source-lang", "zh", "--decoding.beams", 1)
    run = fine_tune("base", *flags, "--rehearsal", 1).succeeded()
    assert ("Rehearsing tatoeba" if public else "made-up sentences") in run.err
    assert "The old domain, before: BLEU" in run.out and "The old domain, after:  BLEU" in run.out
    fine_tune("base", *flags, "--output-dir", "off").succeeded()
    assert "old_domain" not in results_of("off")
    old = write_pairs(Path("old.tsv"), toy_pairs()[:50])
    kept, forgotten = (minitf("evaluate", each, "--data", old, "--json").json()["chrf"] for each in ("run", "off"))
    assert kept > forgotten + 20


def test_an_adapter_and_its_merge_decode_as_its_recipe_says(trained, shouting_file):
    fine_tune(
        trained, shouting_file, "--lora", "--steps", 1, "--decoding.beams", 3, "--decoding.length-penalty", 0.5
    ).succeeded()
    minitf("export", "run", "merged", "--format", "merged").succeeded()
    for settings in (load(folder).model.generation_config for folder in ("run", "merged")):
        assert (settings.num_beams, settings.length_penalty) == (3, 0.5)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_plain_peft_adapter_with_added_tokens_loads(pretrained):
    model, tokenizer = AutoModel.from_pretrained(pretrained), AutoTokenizer.from_pretrained(pretrained)
    tokenizer.add_tokens(["<call>", "<end>"])
    model.resize_token_embeddings(len(tokenizer))
    model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"], init_lora_weights=False))
    for part in (model, tokenizer):
        part.save_pretrained("plain")
    batch = tokenizer("We <call>", return_tensors="pt")
    assert_close(load("plain").model(**batch).logits, model.eval()(**batch).logits)


def test_the_old_domain_is_scored_on_what_the_base_held_out_or_is_said_to_be_uncertain(shouting_file, monkeypatch):
    monkeypatch.setattr("minitf_hub.corpus.tatoeba.read_asset", lambda _: tsv(("1", a, "2", b) for a, b in toy_pairs()))
    own_test = write_pairs(Path("test.tsv"), toy_pairs()[:7])
    minitf("train", "--test", own_test, "--steps", 2, *TINY, "--output-dir", "base").succeeded()
    new = write_pairs(Path("new.tsv"), [(f"书{n}", f"the book {n}") for n in range(40)])
    flags = ("--steps", 1, "--rehearsal", 1, "--decoding.beams", 1)
    assert "may have trained on" not in fine_tune("base", new, *flags).succeeded().out
    assert results_of("run")["old_domain"]["before"]["pairs"] == 7
    Path("base/samples.json").unlink()
    assert "may have trained on" in fine_tune("base", new, *flags, "--output-dir", "other").succeeded().out


def test_a_fine_tune_that_scores_below_its_base_says_so(trained, toy_file, adapter):
    run = fine_tune(trained, toy_file, "--steps", 3, "--optim.learning-rate", 0.5).succeeded()
    for text in (run.out, Path("run/report.html").read_text(encoding="utf-8")):
        assert "The fine-tune is worse than its base model on the test data: chrF fell from" in text
    assert results_of(adapter)["notes"] == []


def test_a_fine_tune_on_a_small_corpus_ends_early_on_a_decayed_rate_and_keeps_its_last_weights(trained, monkeypatch):
    losses = iter(1 + step / 1000 for step in range(1000))  # they rise, but by less than a few pairs' noise
    monkeypatch.setattr("minitf_train.loop.validation_loss", lambda *_: next(losses))
    data = write_pairs(Path("few.tsv"), toy_pairs()[:200])
    run = minitf("train", "--from", trained, "--lora", "--data", data, *QUICK, "--output-dir", "run").succeeded()
    results, rates = results_of("run"), [line["learning_rate"] for line in metrics_of("run")]
    epochs = load_recipe("lora").max_epochs
    assert f"Ended after {epochs:g} epochs" in run.err and results["examples_seen"] == epochs * 180
    assert results["best_step"] == results["steps"] and rates[-1] < max(rates) / 10
    minitf("train", "--resume", "--output-dir", "run", "--minutes", 60).refused("nothing left", "--epochs")
    minitf("train", "--resume", "--output-dir", "run", "--epochs", epochs + 1).succeeded()
