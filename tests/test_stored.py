"""What users have stored keeps opening. The folders in `stored/` are never regenerated."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from torch.testing import assert_close
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from minitf_hub import load
from minitf_train import sweep

from running import QUICK, minitf, results_of, weights_of
from toy import toy_pairs, toy_text, write_pairs

STORED = Path(__file__).parent / "stored" / "format-1"
EXPECTED = json.loads((STORED / "expected.json").read_bytes())


@pytest.mark.parametrize("name", ["model", "adapter"])
def test_a_stored_folder_gives_the_same_tokens_and_logits(name):
    batch = AutoTokenizer.from_pretrained(STORED / name)(**EXPECTED["text"], return_tensors="pt")
    assert {key: batch[key][0].tolist() for key in ("input_ids", "labels")} == EXPECTED["tokens"]
    plain = AutoModel.from_pretrained(STORED / "model")
    ours = load(STORED / name, base=STORED / "model" if name == "adapter" else None).model
    for model in (ours, PeftModel.from_pretrained(plain, STORED / name) if name == "adapter" else plain):
        assert_close(model(**batch).logits[0, :, -8:], torch.tensor(EXPECTED[name]), atol=1e-4, rtol=0)


def test_a_stored_recipe_and_checkpoint_resume(toy_file):
    shutil.copytree(STORED / "model", "run")
    Path("run/results.json").unlink()  # as if it had been stopped while it was scoring
    minitf("train", "--resume", "--output-dir", "run", "--data", toy_file).succeeded()
    assert_close(weights_of("run"), weights_of(STORED / "model"), atol=0, rtol=0)
    minitf("train", "--resume", "--output-dir", "run", "--steps", 30).succeeded()
    assert results_of("run")["valid"]["loss"] < results_of(STORED / "model")["valid"]["loss"]


def test_a_fine_tune_whose_recipe_lacks_newer_settings_resumes(toy_file):
    flags = ("--data", toy_file, "--steps", 2, "--decoding.beams", 1, *QUICK)
    minitf("train", "--from", STORED / "model", "--output-dir", "run", *flags).succeeded()
    recipe = Path("run/recipe.toml")
    lines = recipe.read_text(encoding="utf-8").splitlines(keepends=True)
    older = [line for line in lines if not line.startswith(("task", "cross_query_norm", "word_dropout"))]
    assert len(older) == len(lines) - 3
    recipe.write_text("".join(older), encoding="utf-8")
    minitf("train", "--resume", "--output-dir", "run", "--steps", 4).succeeded()
    assert results_of("run")["steps"] == 4


def test_the_doctor_reads_a_stored_run():
    assert minitf("doctor", STORED / "model", "--json", "--output", "report.html").json()["ended"]


def test_a_stored_language_model_and_its_ctranslate2_export_give_the_same_tokens_and_logits():
    expected = json.loads((STORED / "expected-lm.json").read_bytes())
    for loaded in (load(str(STORED / name)) for name in ("lm", "lm-ctranslate2")):
        assert loaded.tokenizer.encode(expected["text"]) == expected["tokens"]
        logits = loaded.model(input_ids=torch.tensor([expected["tokens"]])).logits[0, -1]
        assert_close(logits, torch.tensor(expected["logits"]), atol=1e-4, rtol=0)


def test_a_stored_language_models_run_is_examined_and_resumes():
    shutil.copytree(STORED / "lm", "run")
    assert "too-short" in minitf("doctor", "run").succeeded().out
    Path("toy.txt").write_text(toy_text()[:3000], encoding="utf-8")
    minitf("train", "--resume", "--output-dir", "run", "--steps", 30).succeeded()
    assert results_of("run")["valid"]["loss"] < results_of(STORED / "lm")["valid"]["loss"]


@pytest.mark.parametrize("name", ["marks", "marks-adapter", "marian"])
def test_a_stored_folder_with_marks_or_from_marian_gives_the_same_tokens_logits_and_text(name):
    expected = json.loads((STORED / "expected-marks.json").read_bytes())[name]
    loaded = load(STORED / name, base=STORED / "marks" if "adapter" in name else None)  # that base is in earlier/
    batch = loaded.tokenizer(**EXPECTED["text"], return_tensors="pt")
    assert {key: batch[key][0].tolist() for key in ("input_ids", "labels")} == expected["tokens"]
    assert_close(loaded.model(**batch).logits[0, 0, :8], torch.tensor(expected["logits"]), atol=1e-4, rtol=0)
    assert loaded.model.generation_config.num_beams == expected["beams"]
    assert name == "marian" or loaded.translate("鵝")[0].text == "Goose"


def test_a_stored_run_with_marks_is_compared_and_resumes_with_its_edited_card(toy_file):
    shutil.copytree(STORED / "marks", "run")
    minitf("compare", STORED / "marks", "run", "--output", "both.html").succeeded()
    samples = json.loads(Path("run/samples.json").read_bytes())["samples"]
    assert any(sample["question"] in Path("both.html").read_text(encoding="utf-8") for sample in samples)
    minitf("train", "--resume", "--output-dir", "run", "--data", toy_file, "--steps", 40).succeeded()
    assert results_of("run")["valid"]["loss"] < results_of(STORED / "marks")["valid"]["loss"]
    assert Path("run/README.md").read_text(encoding="utf-8").count("A note of the user's own.") == 1


@pytest.mark.parametrize("name", ["workers", "composed"])
def test_a_stored_run_with_weights_and_with_workers_or_composed_embeddings_resumes(name):
    shutil.copytree(STORED / name, "run")
    sources = [write_pairs(Path(f"{at}.tsv"), toy_pairs()[at::2]) for at in (0, 1)]
    minitf("train", "--resume", "--output-dir", "run", "--data", *sources, "--steps", 40).succeeded()
    assert results_of("run")["valid"]["loss"] < results_of(STORED / name)["valid"]["loss"]


def test_a_stored_llama_3_import_and_a_classifier_on_it_give_the_same_logits():
    expected = json.loads((STORED / "expected-llama3.json").read_bytes())
    ids, classifier = (
        torch.tensor([expected["tokens"]]),
        AutoModelForSequenceClassification.from_pretrained(STORED / "classifier"),
    )
    assert_close(
        load(STORED / "llama3").model(ids).logits[0, -1, :8], torch.tensor(expected["logits"]), atol=1e-4, rtol=0
    )
    assert_close(classifier(ids).logits[0], torch.tensor(expected["scores"]), atol=1e-4, rtol=0)


def test_a_stored_dictionary_with_names_spells_them_and_its_model_has_its_threshold():
    name, sentence = load(STORED / "names").translate(["王小明", "我买书。"])
    assert (name.text, sentence.text) == ("Wang Xiaoming", "I buy the book.")
    assert sentence.threshold == results_of(STORED / "names")["valid"]["check_below"]


def test_a_stored_sweep_of_a_seq2seq_task_still_answers_and_is_not_trained_again():
    shutil.copytree(STORED / "sweep", "sweep")
    assert load("sweep/seed-0").translate("1. 2！3")[0].text == " 32/1"
    Path("digits.jsonl").touch()
    done = sweep("sweep/seed-0/recipe.toml", output_dir="sweep")
    assert done.rows[0]["exact_match"] == results_of(STORED / "sweep/seed-0")["valid"]["exact_match"]
