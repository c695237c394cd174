import pytest

from minitf_train.tasks.translation.alignment import align
from minitf_train.tasks.translation.links import find_partners

from toy import OBJECTS, VERBS, toy_pairs


def test_model_1_finds_each_words_translation_wherever_it_stands():
    table = align([list(source) for source, _ in toy_pairs()], [target[:-1].split() for _, target in toy_pairs()])
    for word, translation in (VERBS | OBJECTS).items():
        assert next(iter(table[word])) == translation.removeprefix("the ")


def test_one_round_gives_the_shares_that_are_worked_out_by_hand(monkeypatch):
    monkeypatch.setattr("minitf_train.tasks.translation.alignment.ROUNDS", 1)
    table = align([["la", "maison"], ["la"]], [["the", "house"], ["the"]])
    assert table["la"] == pytest.approx({"the": (1 / 3 + 1 / 2) / (7 / 6), "house": (1 / 3) / (7 / 6)})


def test_texts_without_words_have_no_translations():
    assert align([[], ["a"]], [[], []]) == align([], []) == {}


def test_a_word_gets_a_partner_for_its_marks_only_once_several_sentences_agree():
    pairs = [
        (f"das {noun} {n}", f"the {other} {n}")
        for n in range(5)
        for noun, other in (("Haus", "house"), ("Buch", "book"))
    ]
    pairs.append(("Geheimnis", "secret"))
    partners = find_partners([tuple(dict.fromkeys(side.split(), (0, 0)) for side in pair) for pair in pairs])
    assert (partners["Haus"], partners["Buch"], partners.get("Geheimnis")) == ("house", "book", None)
