"""A long run of any one character takes time in proportion to its length. Only ratios of processor time count."""

import gc
import string
import time
from functools import cache

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from minitf_hub.formats.document import Document
from minitf_hub.formats.html_page import Page
from minitf_hub.formats.markdown import translate_markdown
from minitf_hub.formats.subtitles import translate_subtitles
from minitf_train.data.vocabulary import train_tokenizer
from modeling_minitf.text_translation import Hypothesis, Translation, translate

from toy import toy_pairs

SHORT, TIMES = 500, 16  # in proportion is 16 times as long, and a square 256 times


@cache
def tokenizer():
    trained = train_tokenizer(*zip(*toy_pairs(), strict=True), ("zh", "en"), (400, 400), marks=True)
    trained.model_max_length = 64
    return trained


def plain(text):
    answer = Hypothesis(tokenizer()(text_target="I buy ①.").input_ids, 0.0)
    translate([text], tokenizer(), lambda sources: [[answer] for _ in sources], None)


def document(name, text):
    return Document(
        name,
        text.encode(),
        ("zh", "en"),
        tokenizer().protector().letters,
        lambda texts: list(map(Translation, texts)),
        "utf-8",
    )


READERS = {
    "plain": plain,
    "markdown": lambda text: translate_markdown(document("a.md", text)),
    "html": Page,
    "subtitles": lambda text: translate_subtitles(document("a.srt", f"1\n00:00:01,000 --> 00:00:02,000\n{text}\n")),
}


def seconds(read, character, length):
    """The best of three different texts, so that no cache helps."""
    timings = []
    for extra in range(3):
        text = f"书{character * (length + extra)}书。"
        gc.disable()
        try:
            started = time.process_time()
            read(text)
            timings.append(time.process_time() - started)
        finally:
            gc.enable()
    return min(timings)


@pytest.mark.parametrize("reader", READERS)
@settings(max_examples=25)
@given(st.sampled_from(string.punctuation + " \t0aA书一万，。“（１😀\u3000"))
@example("7")
@example("_")
@example(" ")
@example("`")
@example(":")
@example("书")
def test_time_stays_near_linear_in_a_long_run_of_one_character(reader, character):
    read = READERS[reader]
    short, long = seconds(read, character, SHORT), seconds(read, character, SHORT * TIMES)
    assert long <= 4 * TIMES * max(short, time.get_clock_info("process_time").resolution)
