import re
from copy import deepcopy
from functools import cache

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from minitf_train.data.vocabulary import train_tokenizer
from modeling_minitf.text_decoding import UseEachMarkOnce, generate_with, score_with
from modeling_minitf.text_dictionary import Dictionary
from modeling_minitf.text_sentences import split_line, split_sentences
from modeling_minitf.text_translation import BATCH_SENTENCES, UNTOUCHED, WRONG_NUMBER, Hypothesis, translate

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


@given(st.text("好。！?.,， “”(|\t\ufffcMr3a-：…）"))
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
    generate = scripted(tokenizer, answers.get if isinstance(answers, dict) else answers)
    return translate([text], tokenizer, generate, None, **options)[0]


def test_order_lines_and_blanks_are_kept_while_batches_are_sorted():
    texts = ["我买书。你卖鱼。", "", "  ", "书\n\n马", *("书" * (n % 7) + chr(0x4F00 + n) for n in range(100))]
    tokenizer, asked = tokenizer_for(False), []
    translations = translate(texts, tokenizer, scripted(tokenizer, lambda text: [text], asked), None)
    assert [t.text for t in translations] == ["我买书。 你卖鱼。", *texts[1:4], *tokenizer.fold(texts[4:])]
    lengths = [len(tokenizer.encode(text)) for batch in asked for text in batch]
    assert lengths == sorted(lengths) and len(asked[0]) == BATCH_SENTENCES


def test_a_sentence_beyond_the_models_positions_is_translated_whole_in_pieces():
    text, tokenizer, asked = "书鱼马花" * 40, tokenizer_for(False), []
    [translation] = translate([text], tokenizer, scripted(tokenizer, lambda text: [text], asked), None)
    assert translation.text.replace(" ", "") == text
    assert max(len(tokenizer.encode(text)) for batch in asked for text in batch) <= 32


def test_output_that_never_ends_is_marked_and_a_generated_line_break_shifts_nothing():
    unended = tokenizer_for(False)(text_target="a\nb")["input_ids"][:-1]
    [translation] = translate(["书"], tokenizer_for(False), lambda _: [[Hypothesis(unended, 0.0)]], None)
    assert (translation.text, translation.finished) == ("a b", False)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("    - 书。", "    - Book."),
        ("## 书", "## Book"),
        ("12. 书。书。  ", "12. Book. Book.  "),
        ("书\t书", "Book\tBook"),
        ("| 书 | 12 |", "| Book | 12 |"),
        ("<p>书。</p>", "<p>Book.</p>"),
        ("书．书．", "Book. Book."),
        ("（书）", "(Book)"),
        ("-书。 -书。", "-Book. -Book."),
        ("书：", "Book:"),
        ("书(&C)", "Book (&C)"),
        ("#书", "#Book"),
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
    assert translate([text], tokenizer_for(True), None, None)[0].text == text


def test_the_best_candidate_that_keeps_everything_wins_and_else_the_parts_are_translated():
    assert translated("卖328元。", {"卖328元。": ["38 yuan.", "For 328 yuan."]}, marks=False).text == "For 328 yuan."
    answers = {"卖328本。": ["38 copies."], "卖": ["Sell."], "本。": ["The %s copies."]}
    fallback = translated("卖328本。", answers, marks=False)
    assert (fallback.text, fallback.in_parts) == ("Sell 328 the copies.", True)
    assert translated("有328页。", {"有ⓝ①页。": ["Has ①s.", "Has ① pages."]}).text == "Has 328 pages."
    assert translated("有328页。", {"有ⓝ①页。": ["Has ①s."]}).text == "Has 328."
    assert translated("1980年代", {"ⓝ①年代": ["the ①s"]}).text == "the 1980s"
    marked = translated("3月21日卖给Ann。", {"ⓓ①卖给ⓧ②。": ["Sold to②s on ①."]})
    assert (marked.text, marked.warnings) == ("Sold to Ann on March 21.", [])
    assert translated("第21个", {"第ⓝ①个": ["The ①th."]}).text == "The 21st"


@pytest.mark.parametrize(
    ("text", "expected"),
    [("328元", "328 yuan"), ("3万日圓", "30,000 yen"), ("1 美元", "1 dollar"), ("两百块钱", "200 yuan")],
)
def test_a_sum_keeps_its_currency(text, expected):
    assert translated(f"卖{text}。", {"卖ⓠ①。": ["Sold for ①."]}).text == f"Sold for {expected}."
    assert translated(text, {}).text == expected
    assert translated("3元素", {"ⓝ①元素": ["① elements"]}).text == "3 elements"


def test_a_rare_word_gets_its_dictionary_meaning_in_the_form_that_the_model_asks_for_unless_it_is_a_term():
    tokenizer = deepcopy(tokenizer_for(True))
    words = {"鸵鸟": "n:ostrich", "参与": "v:take part/n:participation", "我": "n:me", "鸟": "n:bird"}
    tokenizer.dictionary = Dictionary(
        "", words, {"我": 99}, {"v:take": "takes took taken taking", "n:ostrich": "ostriches"}, {"克": "ke", "斯": "si"}
    )
    for written, expected in (("My ①s.", "My ostriches."), ("I have a ①s.", "I have an ostrich.")):
        assert translated("我鸵鸟。", {"我ⓦ①。": [written]}, tokenizer=tokenizer).text == expected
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
        "<br/>",
    ),
    *("328", "1,250", "-15.5", "14:35", "37.5%", "13800138000", "①", "\ufffc"),
]
ORDERED = re.compile(r"%%|%s|%d|%zu|%-5\.2f|\{\}")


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
    return generate_with(model, tokenizer, max_length=10, num_beams=2), score_with(model, tokenizer)


@pytest.mark.parametrize("languages", [("zh", "en"), ("en", "zh")])
@pytest.mark.parametrize("marks", [True, False])
@settings(max_examples=30)
@given(st.lists(st.tuples(st.sampled_from(THINGS), st.integers(0, 4)), min_size=1, max_size=15))
@example([(thing, 0) for thing in THINGS])
@example([("$x", 0), ("https://example.com/a?b=1&c=2", 0), ("%1$s", 0)])
def test_any_mix_of_protected_things_survives_an_untrained_model(marks, languages, parts):
    gaps = (
        ["书", " 我买 ", "，", "。他们", " "] if languages[0] == "zh" else [" tea ", " we buy ", ", ", ". They ", " "]
    )
    text = gaps[0] + "".join(thing + gaps[gap] for thing, gap in parts)
    [translation] = translate([text], tokenizer_for(marks, languages), *untrained(marks, languages))
    assert {thing: translation.text.count(thing) for thing, _ in parts} == {
        thing: text.count(thing) for thing, _ in parts
    }
    assert ORDERED.findall(translation.text) == ORDERED.findall(text)


def test_decoding_holds_back_the_end_until_each_mark_is_placed_and_ordered_marks_until_their_turn():
    tokenizer = tokenizer_for(True)
    rule = UseEachMarkOnce(tokenizer, [tokenizer.encode("ⓟ①书ⓧ②ⓟ③")])
    watched = ["①", "②", "③", "④", "<eos>", "."]

    def allowed_after(written):
        scores = rule(
            torch.tensor([tokenizer.convert_tokens_to_ids(["<bos>", *written])]), torch.zeros(1, len(tokenizer))
        )
        return "".join(each for each in watched if scores[0, tokenizer.convert_tokens_to_ids(each)].isfinite())

    assert [allowed_after(written) for written in ("", "①", "①③②")] == ["①②.", "②③.", "<eos>."]


def test_a_small_number_goes_to_the_model_as_a_word_and_as_a_mark_only_if_it_comes_out_wrong():
    assert translated("三本书。", {"三本书。": ["Five books.", "Three books."]}).text == "Three books."
    assert translated("三本书。", {"三本书。": ["Five books."], "ⓝ①本书。": ["① books."]}).text == "Three books."
    unmarked = translated("三本书。", {"三本书。": ["Five books."]}, marks=False)
    assert (unmarked.warnings, unmarked.to_check) == ([WRONG_NUMBER], True)


def test_a_quantity_that_is_not_understood_is_named():
    assert "五十千 looks like a quantity" in translated("有五十千。", lambda _: ["Fifty."]).warnings[0]


def test_brackets_that_the_model_loses_are_put_around_their_own_words():
    answers = {"我(你)买书。": ["I buy books."], "我": ["I."], "你": ["You."], "买书。": ["Buy books."]}
    assert translated("我（你）买书。", answers).text == "I (You) buy books."


def test_an_icu_message_with_branches_is_left_as_it_is_and_says_so():
    text = "{n, plural, =0 {没有书} other {有 # 本书}}"
    translation = translated(text, {})
    assert (translation.text, translation.warnings, translation.untouched) == (text, [UNTOUCHED], True)


def with_dictionary(words, **more):
    tokenizer = deepcopy(tokenizer_for(True))
    tokenizer.dictionary = Dictionary("", words, dict.fromkeys(words, 99), {"n:apple": "apples"}, {}, **more)
    return tokenizer


@pytest.mark.parametrize(
    ("text", "output", "expected"),
    [
        ("有25个苹果。", "Has ① red apple.", "Has 25 red apples."),
        ("有1个苹果。", "Has ① apples.", "Has 1 apple."),
        ("第25个苹果。", "Apple ① apple.", "Apple 25 apple."),
        ("有25个苹果。", "Has ① apple-trees.", "Has 25 apple-trees."),
    ],
)
def test_a_noun_agrees_with_the_number_that_counts_it(text, output, expected):
    assert translated(text, lambda _: [output], tokenizer=with_dictionary({"苹果": "n:apple"})).text == expected


def test_a_chinese_name_is_a_surname_and_a_given_name_in_pinyin():
    given = {"小": ("xiao", 5), "明": ("ming", 4), "安": ("an", 5)}
    tokenizer = with_dictionary(
        {"明天": "n:tomorrow", "先生": "n:sir"}, surnames={"王": ("wang", 3)}, given_names=given
    )
    for text, name in (
        ("王小明", "Wang Xiaoming"),
        ("王小明天", "Wang Xiao"),
        ("王明安", "Wang Ming'an"),
        ("王先生", "Wang"),
    ):
        assert translated(f"找{text}。", lambda _: ["Seek ①."], tokenizer=tokenizer).text == f"Seek {name}."


def test_the_score_falls_for_a_word_that_is_left_out_and_a_paragraph_is_not_as_bad_as_its_worst_sentence():
    tokenizer = with_dictionary({"苹果": "n:apple"})
    answers = {"买苹果。": ["Buy the apple."], "卖苹果。": ["Sell the horse."]}
    good, bad, both = (translated(text, answers, tokenizer=tokenizer).score for text in (*answers, "".join(answers)))
    assert bad < both < good < 1
