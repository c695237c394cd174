import pytest

from minitf_train.recipes.request import requested_recipe
from minitf_train.tasks.language_model.text import Text
from minitf_train.tasks.translation.translation_task import TranslationTask

from samples import save, tsv

SIMPLIFIED, TRADITIONAL = "他看着这本书里的头发", "他看著這本書裡的頭髮"


def targets_of(texts, **settings):
    save("a.tsv", tsv([("en", "zh"), *((f"He sees the hair {n}.", f"{text}{n}") for n, text in enumerate(texts))]))
    recipe = requested_recipe(None, {"data": "a.tsv", "source_lang": "en", **settings}, False, None)[1]
    data = TranslationTask().read(recipe, None)
    pairs = [*data.splits.train, *data.splits.valid, *data.splits.test]
    return {pair.target.rstrip("0123456789") for pair in pairs}, data.settings["target_lang"]


@pytest.mark.parametrize(
    ("flag", "expected"), [(None, SIMPLIFIED), ("zh", SIMPLIFIED), ("zh-CN", SIMPLIFIED), ("zh-TW", TRADITIONAL)]
)
def test_mixed_targets_are_converted_to_the_script_that_the_flag_names(flag, expected):
    assert targets_of([SIMPLIFIED, TRADITIONAL] * 20, target_lang=flag)[0] == {expected}


def test_traditional_targets_stay_so_unless_a_flag_says_otherwise_and_conversion_can_be_turned_off():
    assert targets_of([TRADITIONAL] * 40) == ({TRADITIONAL}, "zh-Hant")
    assert targets_of([TRADITIONAL] * 40, target_lang="zh") == ({SIMPLIFIED}, "zh")
    assert targets_of([SIMPLIFIED, TRADITIONAL] * 20, one_script=False)[0] == {SIMPLIFIED, TRADITIONAL}


def test_tatoebas_chinese_is_simplified_for_a_language_model(monkeypatch):
    rows = tsv([("1", SIMPLIFIED, "2", "A."), ("3", TRADITIONAL, "4", "B.")])
    monkeypatch.setattr("minitf_hub.corpus.tatoeba.read_asset", lambda name: rows)
    assert list(Text(["tatoeba:zh"], (), None, "data").documents()) == [SIMPLIFIED]
