import re
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from minitf_train.data.vocabulary import train_tokenizer
from modeling_minitf.text_decoding import generate_with, score_with
from modeling_minitf.text_markup import strip_markup, with_markup
from modeling_minitf.text_translation import MISPLACED, Hypothesis, translate

from toy import tiny_model, toy_pairs

MEANINGS = {"我": "I", "明天": "tomorrow", "买": "buy", "书": "book", "鱼": "fish"}
ANSWERS = {
    "我明天买书。": "I buy the book tomorrow.",
    "我买鱼。": "I buy fish.",
    "我买ⓧ①。": "I buy ①.",
    "我很买鱼。": "I buy fish.",
}


@cache
def tokenizer_for(marks):
    tokenizer = train_tokenizer(*zip(*toy_pairs(), strict=True), ("zh", "en"), (400, 400), marks)
    tokenizer.model_max_length, tokenizer.usual_length = 32, None
    return tokenizer


def by_the_table(text):
    """A stand-in for a model, which finds a word likely if its source has a word that means it."""
    tokenizer = tokenizer_for(True)

    def generate(sources):
        texts = tokenizer.source.batch_decode(sources, skip_special_tokens=True)
        return [[Hypothesis(tokenizer(text_target=ANSWERS[each]).input_ids, 0.0)] for each in texts]

    def score(sources, targets):
        texts = tokenizer.source.batch_decode(sources)
        known = [{meaning for word, meaning in MEANINGS.items() if word in each} for each in texts]
        return [
            [0.0 if tokenizer.decode([token]).strip() in words else -8.0 for token in target]
            for words, target in zip(known, targets, strict=True)
        ]

    return translate([text], tokenizer, generate, score)[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("我<b>明天</b>买书。", "I buy the book <b>tomorrow</b>."),
        ("我<b>明天</b>买<i>书</i>。", "I buy the <i>book</i> <b>tomorrow</b>."),
        ("我明天<b>买<i>书</i></b>。", "I <b>buy the <i>book</i></b> tomorrow."),
        ("<b>我买鱼。</b>", "<b>I buy fish.</b>"),
        ("<b>我买鱼</b>。", "<b>I buy fish</b>."),
        ("我买<b>鱼。我</b>明天买书。", "I buy <b>fish. I</b> buy the book tomorrow."),
        ("我买<b>鱼。\n我</b>买鱼。", "I buy <b>fish.\nI</b> buy fish."),
        ("我**买**[鱼](http://a.com/鱼)。", "I **buy** [fish](http://a.com/鱼)."),
        ("我买<br>鱼<!--a-->。<hr>", "I buy<br> fish<!--a-->.<hr>"),
        ("我买<a>Tea</a>/<a>Milk</a>。", "I buy <a>Tea</a>/<a>Milk</a>."),
        ("我买<file>。", "I buy <file>."),
        ("我买`<b>`。", "I buy `<b>`."),
    ],
)
def test_tags_go_around_the_words_that_their_own_words_became(text, expected):
    translation = by_the_table(text)
    assert (translation.text, translation.warnings) == (expected, [])


def test_a_tag_whose_word_the_model_has_dropped_is_kept_and_reported():
    translation = by_the_table("我<b>很</b>买鱼。")
    assert translation.warnings == [MISPLACED] and re.search("<b>.+</b>", translation.text)


PLAIN = st.sampled_from(["书", "我买", "鱼", "。", "，", " ", "3", "万", "Tom", "%s", "（", "）", "\n", "😀", "“"])
TAGGED = st.recursive(
    PLAIN | st.just("<br/>"),
    lambda inner: st.tuples(st.sampled_from(["", "b", "i", "span"]), st.lists(inner, max_size=4)).map(
        lambda each: f"<{each[0]}>{''.join(each[1])}</{each[0]}>" if each[0] else "".join(each[1])
    ),
    max_leaves=14,
)
TAG = re.compile(r"</?(?:b|i|span|br/)>")


@cache
def untrained(marks):
    tokenizer = tokenizer_for(marks)
    sizes = dict(vocab_size=len(tokenizer), source_vocab_size=len(tokenizer.source), encoder_layers=1, decoder_layers=1)
    model = tiny_model("translator", **sizes)
    return generate_with(model, tokenizer, max_length=8, suppress_tokens=list(range(259))), score_with(model, tokenizer)


def parents(text):
    return sorted((each.getparent().tag, each.tag) for each in etree.fromstring(f"<p>{text}</p>").iterdescendants())


@pytest.mark.parametrize("marks", [True, False])
@settings(max_examples=100)
@given(st.lists(TAGGED, min_size=1, max_size=4).map("".join))
def test_without_its_tags_a_tagged_translation_is_the_untagged_one_and_they_nest_as_they_did(marks, text):
    tagged, untagged = translate([text, TAG.sub("", text)], tokenizer_for(marks), *untrained(marks))
    assert TAG.sub("", tagged.text) == untagged.text
    assert parents(tagged.text) == parents(text)


@given(st.lists(st.sampled_from(["书", " ", "<b>", "</b>", "<i>", "</i>", "**", "[", "](a)", "<1>", "`"])).map("".join))
def test_markup_that_is_taken_out_and_put_back_gives_the_same_text_however_broken_it_is(text):
    assert with_markup(*strip_markup(text)) == text
