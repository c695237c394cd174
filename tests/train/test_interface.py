"""`train()` and `load()`, as a notebook or a program uses them."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from lxml import html
from torch.testing import assert_close

from minitf_hub import load
from minitf_hub.errors import UserError
from minitf_train import train

from running import results_of, weights_of

SMALL = dict(
    steps=3,
    model=dict(hidden_size=32, encoder_layers=1, decoder_layers=1, max_position_embeddings=24),
    split=dict(test_pairs=5, valid_pairs=5),
    decoding=dict(beams=1),
)


def test_runs_of_different_precisions_follow_each_other_in_threads_and_print_nothing(toy_file, capsys):
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda each: train(data=toy_file, precision=each, **SMALL), ["fp32", "bf16", "fp32"]))
    assert [run.results["hardware"][-4:] for run in runs] == ["fp32", "bf16", "fp32"]
    assert_close(weights_of(runs[0].folder), weights_of(runs[2].folder), atol=0, rtol=0)
    assert runs[0].results == results_of(runs[0].folder)
    assert "BLEU" in runs[0].summary and "BLEU" not in capsys.readouterr().out
    page = html.fromstring(runs[0]._repr_html_()).get("srcdoc")
    assert page == (runs[0].folder / "report.html").read_text(encoding="utf-8")
    assert train(resume=True, output_dir=runs[0].folder, steps=5).results["steps"] == 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(minuts=3), "Did you mean 'minutes'"),
        (dict(model={"hidden_size": -1}), "hidden-size is -1"),
        (dict(data="missing.tsv"), "no such file"),
        (dict(from_="model"), "--data"),
    ],
)
def test_a_mistake_is_an_exception(settings, message):
    with pytest.raises(UserError, match=message):
        train(**settings)


@pytest.mark.parametrize("beams", [1, 3])
def test_a_translations_score_rests_on_the_geometric_mean_of_its_tokens_probabilities(beams, robust):
    translator, texts = load(robust), ["老师明天买鱼。", "鱼鱼买我"]
    translator.model.generation_config.length_penalty = 0.6
    for text, translation in zip(texts, translator.translate(texts, beams=beams), strict=True):
        chosen = translation.decoded[0].chosen
        batch = {**translator.tokenizer(text, return_tensors="pt"), "labels": torch.tensor([chosen.ids])}
        probability = math.exp(chosen.log_probability)
        assert probability == pytest.approx(math.exp(-translator.model(**batch).loss.item()), abs=1e-3)
    assert translator.translate(texts[0])[0].text == "The teachers buy the fish tomorrow."


def test_a_language_model_generates_and_chats(pretrained, instructed):
    model = load(pretrained)
    assert model.generate("We", seed=1, max_new_tokens=9) == model.generate("We", seed=1, max_new_tokens=9) != ""
    assert load(instructed).chat("They sell the fish.") == "They."
    with pytest.raises(UserError, match="only pretrained"):
        model.chat("Hello")
