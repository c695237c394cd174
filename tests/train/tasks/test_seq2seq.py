"""The task has no letters, and has what a translator would split, fold, trim or keep from its model."""

import csv
import itertools
import json
from pathlib import Path

import pytest
from serving import post, serving

from minitf_hub import load

from running import FP32, minitf, results_of, without_our_package, write_jsonl

EXAMPLES = [(f"{a}. {b}！{c}", f" {c}{b}/{a}") for a, b, c in itertools.product("0123456789", repeat=3)]
INPUTS, OUTPUTS = map(list, zip(*EXAMPLES[::97], strict=True))
SMALL = ("--recipe", "seq2seq", "--model.hidden-size", 32, "--batch.tokens", 512, *FP32)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    records = [{"input": given, "output": wanted} for given, wanted in EXAMPLES]
    return write_jsonl(tmp_path_factory.mktemp("seq2seq") / "digits.jsonl", records)


@pytest.fixture(scope="module")
def run(data):
    out = minitf("train", *SMALL, "--data", data, "--steps", 200, "--output-dir", data.parent / "run").succeeded().out
    assert "exact matches (100.0%)" in out and "BLEU" not in out
    return data.parent / "run"


def test_the_command_and_load_give_what_generate_gives(run, data):
    assert minitf("translate", run, *INPUTS).succeeded().out.splitlines() == OUTPUTS
    assert minitf("translate", run, stdin="\n".join(INPUTS).encode()).succeeded().out.splitlines() == OUTPUTS
    assert [each.text for each in load(run).translate(INPUTS)] == OUTPUTS
    assert load(run).explain(INPUTS[1]).output == OUTPUTS[1]
    assert minitf("evaluate", run, "--data", data, "--json").json()["exact_match"] == 1
    assert results_of(run)["test"]["exact_match"] == 1
    assert minitf("doctor", run).succeeded().out == "The doctor found nothing wrong.\n"
    assert "BLEU" not in Path(run, "report.html").read_text("utf-8") + Path(run, "README.md").read_text("utf-8")


def test_the_pipeline_needs_only_the_folder(run):
    code = """
import json, sys, transformers
pipeline = transformers.pipeline("translation", model=sys.argv[1], trust_remote_code=True)
print(json.dumps([each["translation_text"] for each in pipeline(sys.argv[2:])]))
"""
    assert json.loads(without_our_package(code, run, *INPUTS).out) == OUTPUTS


def test_an_export_follows_the_folders_kind(run):
    minitf("export", run, "fast", "--format", "ctranslate2", "--precision", "fp32").succeeded()
    assert minitf("translate", "fast", *INPUTS).succeeded().out.splitlines() == OUTPUTS


def test_the_server_follows_it_too(run):
    loaded = load(run)
    with serving((loaded, loaded.translate)) as address:
        request = {"q": INPUTS, "source": "auto", "target": "und"}
        assert post(address, json=request).json()["translatedText"] == OUTPUTS
        assert "must be text" in post(address, json=request | {"format": "html"}).json()["error"]


def test_two_columns_are_read_and_more_must_be_named(run):
    with Path("sums.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("question", "answer"), ("007+1", "008"), ("1+1", ""), ("1+2", "3")])
    minitf("data", "sums.csv", "--recipe", "seq2seq", "--output", "read.jsonl").succeeded()
    read = [json.loads(line) for line in Path("read.jsonl").read_text(encoding="utf-8").splitlines()]
    assert read == [{"input": "007+1", "output": "008"}, {"input": "1+2", "output": "3"}]
    write_jsonl("wide.jsonl", [{"a": "1", "b": "2", "c": "3"}])
    minitf("train", *SMALL, "--data", "wide.jsonl").refused("--columns")
    minitf("train", *SMALL).refused("--data")


def test_only_its_own_kind_is_fine_tuned(run, data, trained):
    minitf("train", "--recipe", "seq2seq", "--from", trained, "--data", data).refused("wasn't trained with")
    minitf(
        "train", "--recipe", "seq2seq", "--from", run, "--lora", "--data", data, "--steps", 2, "--output-dir", "tuned"
    ).succeeded()
    assert load("tuned").tokenizer.verbatim
    minitf("train", "--from", run, "--data", data).refused("--recipe seq2seq")
