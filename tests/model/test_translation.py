import re
from copy import deepcopy
from functools import cache

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from minitf_train.data.vocabulary import train_tokenizer
from modeling_minitf.text_decoding import UseEachMarkOnce, generate_with
from modeling_minitf.text_dictionary import Dictionary
from modeling_minitf.text_sentences import split_line, split_sentences
from modeling_minitf.text_translation import BATCH_SENTENCES, Hypothesis, translate

from toy import tiny_model, toy_pairs


@pytest.mark.parametrize(
    "sentences",
    [
        ["你好。", "你是谁？！", "我不知道"],
        ["圆周率是3.14。", "对吗?", "对!"],
        ["他说：“走吧。", "快点！”", "我没动。"],
        ["他走了。", '"好。"'],
        ["Mr. Smith paid 3.14 dollars.", "Dr. J. Doe didn't!", "Why?"],
        ["See example.com, e.g. the U.S. page.", "It isn't.", "OK."],
        ['"Really?" she asked.', "I nodded."],
        ['He said, "Stop.', 'Now."', "We did."],
        ["1. Open the file."],
    ],
)
def test_a_paragraph_splits_into_its_sentences(sentences):
    assert split_sentences(("" if not sentences[0].isascii() else " ").join(sentences)) == sentences


@given(st.text("好。！?.,， “”(|\t\ufffbMr3a"))
def test_splitting_a_line_loses_no_character(text):
    assert "".join(split_line(text)) == text


@cache
def tokenizer_for(marks, languages=("zh", "en")):
    sides = list(zip(*toy_pairs(), strict=True))[:: 1 if languages[0] == "zh" else -1]
    tokenizer = train_tokenizer(*sides, languages, (400, 400), marks)
    tokenizer.model_max_length, tokenizer.usual_length = 32, None
    return tokenizer


def scripted(tokenizer, answers, asked=None):
    """Stands in for a model. `answers` gives the candidates for a source."""

    def generate(source_ids):
        texts = tokenizer.source.batch_decode(source_ids, skip_special_tokens=True)
        (asked if asked is not None else []).append(texts)
        return [[Hypothesis(ids, 0.0) for ids in tokenizer(text_target=answers(text))["input_ids"]] for text in texts]

    return generate


def translated(text, answers, marks=True, tokenizer=None, **options):
    tokenizer = tokenizer or tokenizer_for(marks)
    return translate(
        [text], tokenizer, scripted(tokenizer, answers.get if isinstance(answers, dict) else answers), **options
    )[0]


def test_order_lines_and_blanks_are_kept_while_batches_are_sorted():
    texts = ["我买书。你卖鱼。", "", "  ", "书\n\n马", *("书" * (n % 7) + chr(0x4F00 + n) for n in range(100))]
    tokenizer, asked = tokenizer_for(False), []
    translations = translate(texts, tokenizer, scripted(tokenizer, lambda text: [text], asked))
    assert [t.text for t in translations] == ["我买书。 你卖鱼。", *texts[1:4], *tokenizer.fold(texts[4:])]
    lengths = [len(tokenizer.encode(text)) for batch in asked for text in batch]
    assert lengths == sorted(lengths) and len(asked[0]) == BATCH_SENTENCES


def test_a_sentence_beyond_the_models_positions_is_translated_whole_in_pieces():
    text, tokenizer, asked = "书鱼马花" * 40, tokenizer_for(False), []
    [translation] = translate([text], tokenizer, scripted(tokenizer, lambda text: [text], asked))
    assert translation.text.replace(" ", "") == text
    assert max(len(tokenizer.encode(text)) for batch in asked for text in batch) <= 32


def test_output_that_never_ends_is_marked_and_a_generated_line_break_shifts_nothing():
    unended = tokenizer_for(False)(text_target="a\nb")["input_ids"][:-1]
    [translation] = translate(["书"], tokenizer_for(False), lambda _: [[Hypothesis(unended, 0.0)]])
    assert (translation.text, translation.finished) == ("a b", False)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("    - 书。", "    - Book."),
        ("## 书", "## Book."),
        ("12. 书。书。  ", "12. Book. Book.  "),
        ("书\t书", "Book.\tBook."),
        ("| 书 | 12 |", "| Book. | 12 |"),
        ("<p>书。</p>", "<p>Book.</p>"),
        ("书。 😀", "Book. 😀"),
        ("“书。书。书。书。书。”", "“Book. Book. Book. Book. Book.”"),
        ("（书。书。书。", "(Book. Book. Book."),
    ],
)
def test_layout_is_kept_and_sentences_are_split_wherever_they_stand(text, expected):
    assert translated(text, lambda _: ["Book."]).text == expected


@pytest.mark.parametrize(
    "text", ["Hello world.", "12345", "😀", "---", "……", "00:00:01,000 --> 00:00:04,000", '  print("hi")']
)
def test_text_with_nothing_to_translate_never_reaches_the_model(text):
    assert translate([text], tokenizer_for(True), None)[0].text == text


def test_the_best_candidate_that_keeps_everything_wins_and_else_the_parts_are_translated():
    assert translated("卖328元。", {"卖328元。": ["38 yuan.", "For 328 yuan."]}, marks=False).text == "For 328 yuan."
    fallback = translated(
        "卖328元。", {"卖328元。": ["38 yuan."], "卖": ["Sell."], "元。": ["The %s yuan."]}, marks=False
    )
    assert (fallback.text, fallback.in_parts) == ("Sell 328 the yuan.", True)
    assert translated("有328页。", {"有ⓝ①页。": ["Has ①s.", "Has ① pages."]}).text == "Has 328 pages."
    assert translated("有328页。", {"有ⓝ①页。": ["Has ①s."]}).text == "Has 328."
    assert translated("1980年代", {"ⓝ①年代": ["the ①s"]}).text == "the 1980s"
    marked = translated("3月21日卖给Ann。", {"ⓝ①ⓝ②日卖给ⓧ③。": ["Sold to③s on ① ②th."]})
    assert (marked.text, marked.warnings) == ("Sold to Ann on March 21st.", [])


@pytest.mark.parametrize(
    ("text", "expected"),
    [("328元", "328 yuan"), ("3万日圓", "30,000 yen"), ("1 美元", "1 dollar"), ("两百块钱", "200 yuan")],
)
def test_a_sum_keeps_its_currency(text, expected):
    assert translated(f"卖{text}。", {"卖ⓧ①。": ["Sold for ①."]}).text == f"Sold for {expected}."
    assert translated(text, {}).text == expected
    assert translated("3元素", {"ⓝ①元素": ["① elements"]}).text == "3 elements"


def test_a_rare_word_gets_its_dictionary_meaning_in_the_form_that_the_model_asks_for_unless_it_is_a_term():
    tokenizer = deepcopy(tokenizer_for(True))
    words = {"鸵鸟": "n:ostrich", "参与": "v:take part/n:participation", "我": "n:me", "鸟": "n:bird"}
    tokenizer.dictionary = Dictionary(
        "", words, {"我": 99}, {"v:take": "takes took taken taking"}, {"克": "ke", "斯": "si"}
    )
    answers = {"我ⓥ①ⓦ②。": ["I ①ed in a ②."], "ⓦ①找ⓧ②。": ["① seeks ②."]}
    assert translated("我參與鴕鳥。", answers, tokenizer=tokenizer).text == "I took part in an ostrich."
    assert translated("鸵鸟找斯克。", answers, tokenizer=tokenizer).text == "Ostrich seeks Sike."
    assert (
        translated("我参与鸵鸟。", answers, tokenizer=tokenizer, glossary={"鴕鳥": "emu"}).text
        == "I took part in an emu."
    )


THINGS = [
    *(
        "https://example.com/a?b=1&c=2",
        "bob@example.com",
        "config.yaml",
        "`a | b. C`",
        "😀",
        "👨‍👩‍👧",
        "user_id",
        "A7K-20931",
    ),
    *(
        "%s",
        "%d",
        "%zu",
        "%-5.2f",
        "%%",
        "%1$s",
        "%(name)s",
        "{name}",
        "{}",
        "{{count}}",
        "$x",
        "${y}",
        "<b>",
        "</b>",
        "<br/>",
    ),
    *("328", "1,250", "-15.5", "14:35", "37.5%", "13800138000", "①", "\ufffc"),
]
ORDERED = re.compile(r"%%|%s|%d|%zu|%-5\.2f|\{\}|</?b>")


@cache
def untrained(marks, languages):
    tokenizer = tokenizer_for(marks, languages)
    model = tiny_model(
        "translator",
        vocab_size=len(tokenizer),
        source_vocab_size=len(tokenizer.source),
        encoder_layers=1,
        decoder_layers=1,
    )
    return generate_with(model, tokenizer, max_length=10, num_beams=2)


@pytest.mark.parametrize("languages", [("zh", "en"), ("en", "zh")])
@pytest.mark.parametrize("marks", [True, False])
@settings(max_examples=30)
@given(st.lists(st.tuples(st.sampled_from(THINGS), st.integers(0, 4)), min_size=1, max_size=15))
@example([(thing, 0) for thing in THINGS])
def test_any_mix_of_protected_things_survives_an_untrained_model(marks, languages, parts):
    gaps = (
        ["书", " 我买 ", "，", "。他们", " "] if languages[0] == "zh" else [" tea ", " we buy ", ", ", ". They ", " "]
    )
    text = gaps[0] + "".join(thing + gaps[gap] for thing, gap in parts)
    [translation] = translate([text], tokenizer_for(marks, languages), untrained(marks, languages))
    assert {thing: translation.text.count(thing) for thing, _ in parts} == {
        thing: text.count(thing) for thing, _ in parts
    }
    assert ORDERED.findall(translation.text) == ORDERED.findall(text)


def test_decoding_holds_back_the_end_until_each_mark_is_placed_and_ordered_marks_until_their_turn():
    sign, marks, end = 9, torch.tensor([3, 4, 5, 6]), 2
    rule = UseEachMarkOnce(torch.tensor([[sign, 3, 8, 4, sign, 5, end]]), marks, torch.tensor([sign]), marks, end)
    allowed = [
        rule(torch.tensor([so_far]), torch.zeros(1, 8))[0].isfinite().nonzero().flatten().tolist()
        for so_far in ([1], [1, 3], [1, 3, 5, 4])
    ]
    assert allowed == [[0, 1, 3, 4, 7], [0, 1, 4, 5, 7], [0, 1, 2, 7]]
