import copy
import pickle

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from minitf_train.data.vocabulary import train_tokenizer

from toy import toy_pairs


@given(st.text(st.characters(exclude_categories=["Cs"])))
@example("  two  spaces , ▁ <0x41> <eos><pad> don't\t\n！龍😀")
def test_any_text_survives_a_round_trip_as_target(tokenizer, text):
    ids = tokenizer(text_target=text)["input_ids"]
    assert tokenizer.decode(ids, skip_special_tokens=True) == text
    assert ids[-1] == tokenizer.eos_token_id
    assert min(ids[:-1], default=3) >= 3


@given(st.text(st.characters(exclude_categories=["Cs"])))
@example("龘<eos><bos>😀")
def test_no_source_text_is_unknown_or_special(tokenizer, text):
    ids = tokenizer(text)["input_ids"]
    assert tokenizer.source.decode(ids[:-1]) == tokenizer.fold(text)
    assert min(ids[:-1], default=3) >= 3


def test_text_that_spells_a_reserved_token_never_becomes_one_even_when_it_is_common():
    texts = ["<eos> <0x41> <pad>"] * 50
    tokenizer = train_tokenizer(texts, texts, ("de", "en"), (400, 400))
    assert tokenizer.decode(tokenizer(text_target=texts[0])["input_ids"], skip_special_tokens=True) == texts[0]


@pytest.mark.parametrize(
    ("one", "other"),
    [("我們買書。", "我们买书。"), ("看著馬", "看着马"), ("ＡＢ１２，？　！", "AB12,? !"), ("好｡", "好。")],
)
def test_forms_of_chinese_source_text_give_the_same_tokens(tokenizer, one, other):
    assert tokenizer(one)["input_ids"] == tokenizer(other)["input_ids"]
    assert tokenizer([one, other])["input_ids"] == [tokenizer.encode(other)] * 2
    assert tokenizer(text_target=one)["input_ids"] != tokenizer(text_target=other)["input_ids"]


def test_other_source_languages_are_not_folded():
    tokenizer = train_tokenizer(["書く"] * 2, ["write"] * 2, ("ja", "en"), (300, 300))
    assert tokenizer.source.decode(tokenizer("書Ａ")["input_ids"]) == "書Ａ<eos>"


def test_each_side_uses_its_own_vocabulary_and_the_target_is_the_default(tokenizer):
    tokenizer = copy.deepcopy(tokenizer)
    batch = tokenizer(["我买书。", "书"], text_target=["I buy the book.", "I"], padding=True, return_tensors="pt")
    assert tokenizer.batch_decode(batch["labels"], skip_special_tokens=True) == ["I buy the book.", "I"]
    assert tokenizer.source.batch_decode(batch["input_ids"], skip_special_tokens=True) == ["我买书。", "书"]
    assert batch["attention_mask"].tolist() == (batch["input_ids"] != 0).tolist()
    size = len(tokenizer)
    tokenizer.add_tokens(["MiniTF"])
    assert tokenizer(text_target="MiniTF")["input_ids"] == [size, 2]
    tokenizer.padding_side = "left"
    assert tokenizer(["我买书。我买书。", "书"], padding=True)["input_ids"][1][0] == 0


def test_saving_and_pickling_keep_both_sides_and_the_folding(tokenizer, tmp_path):
    tokenizer.save_pretrained(tmp_path / "first")
    type(tokenizer).from_pretrained(tmp_path / "first").save_pretrained(tmp_path / "second")
    arguments = {"text": "我們買書<eos>", "text_target": "We buy <eos>"}
    for copied in (AutoTokenizer.from_pretrained(tmp_path / "second"), pickle.loads(pickle.dumps(tokenizer))):
        assert copied(**arguments) == tokenizer(**arguments)
        assert (copied.source_lang, copied.target_lang, copied.model_max_length) == ("zh", "en", 32)
    assert str(tmp_path) not in (tmp_path / "second" / "tokenizer_config.json").read_text(encoding="utf-8")


def test_the_same_text_gives_the_same_vocabulary_even_when_the_alphabet_must_be_cut():
    sources, targets = zip(*toy_pairs(), strict=True)
    sources += tuple(chr(0x4E00 + index) * 2 for index in range(200))
    first, second = (train_tokenizer(sources, targets, ("zh", "en"), (300, 300)) for _ in range(2))
    assert first.source.get_vocab() == second.source.get_vocab()
    assert len(first.source) == 300
