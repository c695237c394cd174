"""The entries here are made up, in CC-CEDICT's format."""

import random
import re
from pathlib import Path

import pytest

from minitf_hub import load
from minitf_hub.corpus.pairs import Pair
from minitf_train.data.vocabulary import train_tokenizer
from minitf_train.tasks.translation.augment import extra_pairs, joined, marked_variants
from minitf_train.tasks.translation.cedict import build_dictionary
from minitf_train.tasks.translation.links import link_pairs

from running import QUICK, TINY, minitf
from samples import tsv
from toy import toy_pairs, write_pairs

ENTRIES = """# a comment
書 书 [Shu1] /abbr. for 書經|书经[Shu1 jing1]/
書 书 [shu1] /book/letter/CL:本[ben3]/
魚 鱼 [yu2] /fish/
馬 马 [ma3] /horse/
買 买 [mai3] /to buy/
鵝 鹅 [e2] /(zoology) goose/CL:隻|只[zhi1]/
偷 偷 [tou1] /variant of 媮[tou1]/to steal sth; to pilfer/
舊 旧 [jiu4] /elderly/old/
牛頓 牛顿 [Niu2 dun4] /Isaac Newton (1642-1727), a physicist/
王 王 [Wang2] /surname Wang/
王小波 王小波 [Wang2 Xiao3 bo1] /Wang Xiaobo (1952-1997), a novelist/
王明 王明 [Wang2 Ming2] /Wang Ming (1904-1974), a politician/
保存 保存 [bao3 cun2] /to conserve/to save (a file) (computing)/
"""


@pytest.fixture(autouse=True)
def cedict(monkeypatch):
    monkeypatch.setattr("minitf_train.tasks.translation.cedict.read_cedict", lambda: ENTRIES)


def test_meanings_are_short_have_their_kind_and_forms_and_follow_the_corpus():
    dictionary = build_dictionary(["旧书"] + ["买书"] * 9, ["old books"] + ["buy a book"] * 9)
    words = [dictionary.words[word] for word in ("书", "鹅", "偷", "旧", "牛顿")]
    assert words == ["n:book/n:letter", "n:goose", "v:steal/v:pilfer", "a:old/a:elderly", "p:Isaac Newton"]
    thief, goose = (dictionary.meanings(word)[0] for word in "偷鹅")
    assert [dictionary.inflect(thief, "ed"), dictionary.inflect(goose, "s")] == ["stole", "geese"]
    assert [getattr(part, "text", part) for part in dictionary.split("牛顿买鹅")] == ["Isaac Newton", "买", "goose"]


def test_both_sides_of_a_variant_get_the_same_marks():
    pairs = [Pair("我买3万本书给Ann。", "I bought Ann 30,000 books.", "", 1)]
    tokenizer = train_tokenizer(*zip(*toy_pairs(), strict=True), ("zh", "en"), (400, 400), marks=True)
    tokenizer.dictionary = build_dictionary(["书"] * 9, ["book"] * 9)
    rng = random.Random(0)
    (_, form, pair), *_ = marked_variants(link_pairs(pairs * 1000, tokenizer, rng), tokenizer, rng)
    verb, number, name = re.fullmatch("我ⓥ(.)ⓝ(.)本书给ⓧ(.)。?", pair.source).groups()
    assert (form, pair.target.rstrip(".")) == (1, f"I {verb}ed {name} {number} books")


def test_the_dictionary_travels_with_the_model_and_has_its_credit(toy_file, hub):
    flags = ("--data", toy_file, "--steps", 2, *TINY, "--marks")
    minitf("train", *flags, "--output-dir", "own").succeeded()
    assert not Path("own/dictionary.json").exists()
    minitf("train", *flags, "--dictionary", "cedict", "--output-dir", "run").succeeded()
    minitf("export", "run", "fast", "--format", "ctranslate2").succeeded()
    minitf("push", "run", "toy").succeeded()
    for model in ("run", "fast", "learner/toy"):
        loaded = load(model)
        assert loaded.translate("鵝")[0].text == "Goose"
        assert "CC BY-SA 4.0" in (loaded.folder / "README.md").read_text(encoding="utf-8")

    geese = write_pairs(
        Path("geese.tsv"), [(a.replace("鱼", "鹅"), b.replace("fish", "gander")) for a, b in toy_pairs()]
    )
    minitf("train", "--from", "run", "--lora", "--data", geese, "--steps", 1, *QUICK).succeeded()
    assert load("run").tokenizer.dictionary.is_rare("鹅") and not load("runs/lora").tokenizer.dictionary.is_rare("鹅")


@pytest.mark.parametrize("start", ["from scratch", "beside a public corpus", "fine-tuned"])
def test_the_saved_dictionary_is_the_same_with_and_without_one_private_sentence(start, toy_file, monkeypatch):
    public = [*toy_pairs()[:100], *((f"鹅{'马' * n}。", f"A goose, and {n} horses.") for n in range(5))]
    monkeypatch.setattr("minitf_hub.corpus.tatoeba.read_asset", lambda _: tsv(("1", a, "2", b) for a, b in public))
    held_out = (
        "--valid",
        write_pairs(Path("v.tsv"), toy_pairs()[-5:]),
        "--test",
        write_pairs(Path("t.tsv"), toy_pairs()[-9:-5]),
    )
    flags = ("--steps", 1, *held_out, *TINY, "--marks", "--dictionary", "cedict")
    if start == "fine-tuned":
        minitf("train", "--data", "tatoeba", "--output-dir", "base", *flags).succeeded()
        flags = ("--steps", 1, *held_out, *QUICK, "--from", "base", "--lora")
    others = ["tatoeba"] if start == "beside a public corpus" else []

    secret = [("牛顿偷旧鹅书。", f"Newton would pilfer {n} old goose letters.") for n in range(8)]
    for name, pairs in (("with", toy_pairs()[100:] + secret), ("without", toy_pairs()[100:])):
        minitf(
            "train", "--data", *others, write_pairs(Path(f"{name}.tsv"), pairs), "--output-dir", name, *flags
        ).succeeded()
    assert Path("with/dictionary.json").read_bytes() == Path("without/dictionary.json").read_bytes()
    assert not load("with").tokenizer.dictionary.is_rare("鱼")


def test_a_name_without_an_entry_is_spelled_from_those_that_have_one_and_is_never_recorded():
    dictionary = build_dictionary(["王小明买书"] * 9, ["Wang Xiaoming buys books"] * 9)
    assert [getattr(part, "text", part) for part in dictionary.split("王小明买书")] == ["Wang Xiaoming", "买", "书"]
    assert "王小明".encode() not in dictionary.to_json()


def test_extra_pairs_have_the_same_new_digits_and_names_on_both_sides_and_labels_without_a_stop():
    pairs = [Pair("Ann买<b>三</b>本书，走5公里。", "Ann buys three books and walks 5 km.", "", 1)] * 200
    tokenizer = train_tokenizer(*zip(*toy_pairs(), strict=True), ("zh", "en"), (400, 400), marks=True)
    tokenizer.dictionary = build_dictionary(["保存书"] * 9, ["keep the book"] * 9)
    rng = random.Random(0)
    linked = link_pairs(pairs, tokenizer, rng)
    digits, names, quantities, _, labels = extra_pairs(linked, tokenizer, len(pairs), rng)
    for pair in digits.pairs:
        books, distance = re.fullmatch(r"Ann买(\d+)本书，走(\d+)公里。", pair.source).groups()
        assert pair.target == f"Ann buys {books} books and walks {distance} km."
    assert len({pair.source for pair in digits.pairs}) > 9 * digits.per_epoch
    assert all(pair.source.startswith(f"{pair.target.split()[0]}买") for pair in names.pairs)
    assert all(
        re.search(f"walks {pair.source[-2]}\\.$", pair.target) and "ⓠ" in pair.source for pair in quantities.pairs
    )
    assert [pair[:2] for pair in labels.pairs] == [("书", "Book"), ("保存", "Save")]


def test_joined_statements_read_as_one_sentence_and_their_links_follow_their_words():
    texts = [("他买书。", "He buys the book."), ("我走5公里。", "I walk 5 km."), ("Ann买书。", "Ann buys the book.")]
    tokenizer = train_tokenizer(*zip(*toy_pairs(), strict=True), ("zh", "en"), (400, 400), marks=True)
    tokenizer.dictionary = build_dictionary(["保存"] * 9, ["keep"] * 9)
    he, i, ann = link_pairs([Pair(*each, "", 1) for each in texts], tokenizer, random.Random(0))
    lower_case = {"he", "i", "the"}

    assert joined(i, he, lower_case).pair[:2] == ("我走5公里，他买书。", "I walk 5 km, he buys the book.")
    assert joined(he, i, lower_case).pair.target == "He buys the book, I walk 5 km."
    both = joined(i, ann, lower_case)
    assert both.pair.target == "I walk 5 km, Ann buys the book."
    linked = {tuple(both.pair[side][slice(*link.places[side])] for side in (0, 1)) for link in both.needed + both.spare}
    assert {("5公里", "5 km"), ("Ann", "Ann"), ("书", "book")} <= linked


def test_with_a_dictionary_a_source_token_of_several_characters_is_a_word():
    tokenizer = train_tokenizer(
        *zip(*toy_pairs(), strict=True), ("zh", "en"), (400, 400), source_words={"我们", "明天"}
    )
    assert tokenizer.source.tokenize("我们明天买书。") == ["我们", "明天", "买", "书", "。"]
