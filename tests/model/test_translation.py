import pytest
from hypothesis import given
from hypothesis import strategies as st

from modeling_minitf.sentences import split_sentences, split_to_fit
from modeling_minitf.translation import BATCH_SENTENCES, Hypothesis, translate


@pytest.mark.parametrize(
    "sentences",
    [
        ["你好。", "你是谁？！", "我不知道"],
        ["圆周率是3.14。", "对吗?", "对!"],
        ["他说：“走吧。快点！”", "我没动。"],
        ["他走了。", '"好。"'],
        ["Mr. Smith paid 3.14 dollars.", "Dr. J. Doe didn't!", "Why?"],
        ["See example.com, e.g. the U.S. page.", "It isn't.", "OK."],
        ['"Really?" she asked.', "I nodded."],
        ['He said, "Stop. Now."', "We did."],
        ["1. Open the file."],
    ],
)
def test_a_paragraph_splits_into_its_sentences(sentences):
    assert split_sentences(("" if not sentences[0].isascii() else " ").join(sentences)) == sentences


@given(st.text('好。！?.,， "“”Mr3a'), st.integers(1, 9))
def test_splitting_loses_no_character_and_every_piece_fits(text, limit):
    pieces = [piece for s in split_sentences(text) for piece in split_to_fit(s, lambda t: len(t) <= limit)]
    assert "".join(pieces).replace(" ", "") == text.replace(" ", "")
    assert all(0 < len(piece) <= limit for piece in pieces)


def test_a_long_sentence_is_cut_at_a_comma():
    assert split_to_fit("一二三四，五六七八九十", lambda text: len(text) < 9) == ["一二三四，", "五六七八九十"]


def echo(tokenizer, batches):
    """Stands in for a model: it translates each text to itself."""

    def generate(source_ids):
        batches.append(source_ids)
        texts = tokenizer.source.batch_decode(source_ids, skip_special_tokens=True)
        return [Hypothesis(ids, 0.0) for ids in tokenizer(text_target=texts)["input_ids"]]

    return generate


def test_order_lines_and_blanks_are_kept_while_batches_are_sorted(tokenizer):
    texts = ["我买书。你卖鱼。", "", "  ", "书\n\n马", "<eos>", *("书" * (n % 7) + str(n) for n in range(100))]
    batches = []
    translations = translate(texts, tokenizer, echo(tokenizer, batches))
    assert [t.text for t in translations] == ["我买书。 你卖鱼。", "", "", *texts[3:]]
    lengths = [len(ids) for batch in batches for ids in batch]
    assert lengths == sorted(lengths)
    assert len(batches[0]) == BATCH_SENTENCES


def test_a_sentence_beyond_the_models_positions_is_translated_whole_in_pieces(tokenizer):
    text, batches = "".join(map(str, range(100))), []
    [translation] = translate([text], tokenizer, echo(tokenizer, batches))
    assert translation.text.replace(" ", "") == text
    assert max(len(ids) for batch in batches for ids in batch) <= 32


def test_output_that_never_ends_is_marked_and_a_generated_line_break_shifts_nothing(tokenizer):
    unended = tokenizer(text_target="a\nb")["input_ids"][:-1]
    [translation] = translate(["书"], tokenizer, lambda _: [Hypothesis(unended, 0.0)])
    assert (translation.text, translation.finished) == ("a b", False)
