import random
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minitf_hub.corpus.pairs import Corpus, Pair
from minitf_hub.errors import UserError
from minitf_hub.formats.drops import Drops
from minitf_train.data.split import linked_groups, sentence_keys, split
from minitf_train.recipes.schema import Split
from minitf_train.tasks.translation.cleaning import clean

from running import minitf
from samples import ROWS, pairs_of, read, save, tsv
from toy import toy_pairs

KEYS = sentence_keys(("zh", "en"))


def corpus_of(pairs):
    return Corpus([Pair(*pair, "a.tsv, line", n) for n, pair in enumerate(pairs, 1)], ("zh", "en"), [], Drops())


def test_each_dropped_row_is_counted_with_its_reason_and_line():
    bad = [("", "Empty."), ("我們買書。", "We buy the book."), ("好" * 3001, "good " * 600), ("好", "Very long. " * 30)]
    report = minitf("data", save("a.tsv", tsv([("我们买书。", "We buy the book."), *bad, *ROWS[1:]])), "--json").json()
    assert report["pairs"] == 9
    assert report["dropped"] == {
        "one side is empty": {"count": 1, "example": "a.tsv, line 2"},
        "duplicate": {"count": 1, "example": "a.tsv, line 3"},
        "longer than 3,000 characters": {"count": 1, "example": "a.tsv, line 4"},
        "one side is far longer than the other": {"count": 1, "example": "a.tsv, line 5"},
    }


def test_the_data_command_shows_what_it_understood():
    shown = minitf("data", save("a.tsv", tsv(ROWS), "utf-16")).succeeded().out
    for fact in (
        "8 rows in utf-16",
        "zh from column 'zh'",
        "8 pairs kept",
        "median",
        "你好，朋友。  →  Hello, my friend.",
    ):
        assert fact in shown


def test_the_clean_tsv_reads_back_the_same_and_holds_no_formula(tmp_path):
    pairs = [*ROWS[1:], ("=求和(A1)", "=SUM(A1)"), ("-一", '@"one"')]
    minitf("data", save("a.tsv", tsv(pairs)), "--output", "clean.tsv").succeeded()
    assert pairs_of(read("clean.tsv")) == pairs
    cells = (tmp_path / "clean.tsv").read_text(encoding="utf-8").replace("\n", "\t").split("\t")
    assert not any(cell.lstrip('"').startswith(("=", "+", "-", "@")) for cell in cells)
    minitf("data", "a.tsv", "--output", "a.tsv").refused("already exists")


@given(
    st.lists(
        st.tuples(st.integers(0, 600), st.integers(0, 600), st.booleans()),
        min_size=60,
        max_size=200,
        unique_by=lambda t: t[0],
    )
)
def test_no_sentence_is_in_two_splits_in_any_script(numbers):
    pairs = [(f"书{a}", f"book {b}") for a, b, _ in numbers]
    pairs += [(f"書{a}。", f"Tome {a}") for a, _, twin in numbers if twin] + [
        (f"页{n}", f"page {n}") for n in range(30)
    ]
    corpus = corpus_of(pairs)
    splits = split(corpus.pairs, None, None, KEYS, Split(10, 10), corpus.drops)
    parts = (splits.train, splits.valid, splits.test)
    assert sorted(pair for part in parts for pair in part) == sorted(corpus.pairs)
    sentences = [{text.replace("書", "书").rstrip("。") for pair in part for text in pair[:2]} for part in parts]
    assert sum(map(len, sentences)) == len(set().union(*sentences))


def test_the_split_does_not_depend_on_the_order_of_the_rows():
    pairs, tests = toy_pairs(), []
    for seed in (1, 2):
        random.Random(seed).shuffle(pairs)
        corpus = corpus_of(pairs)
        tests.append({pair[:2] for pair in split(corpus.pairs, None, None, KEYS, Split(20, 30), corpus.drops).test})
    assert tests[0] == tests[1]
    assert len(tests[0]) == 30


def test_given_sets_leave_training_by_either_side_and_the_test_set_stays_whole():
    corpus = corpus_of(toy_pairs())
    test = corpus_of([("我們買書", "Other."), ("别的。", "you sell TEA!"), ("别的。", "you sell TEA!")]).pairs
    valid = corpus_of([("我看鱼。", "I see the fish."), ("别的。", "Also in the test set.")]).pairs
    splits = split(clean(corpus), valid, test, KEYS, Split(10, 10), corpus.drops)
    assert (splits.test, splits.valid) == (test, valid[:1])
    assert {pair.source for pair in corpus.pairs} - {pair.source for pair in splits.train} == {
        "我们买书。",
        "你卖茶。",
        "我看鱼。",
    }


@pytest.mark.parametrize("pairs", [toy_pairs()[:10], [(f"好{n}", "good") for n in range(100)]])
def test_a_corpus_too_small_or_too_entangled_to_split_is_refused(pairs):
    corpus = corpus_of(pairs)
    with pytest.raises(UserError, match="too small to split"):
        split(corpus.pairs, None, None, KEYS, Split(10, 10), corpus.drops)


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(30, 90)), min_size=1, max_size=40), st.integers(1, 9))
def test_groups_are_the_small_connected_components_by_their_least_keys_checksum(numbers, largest):
    examples, components = [(str(a), str(b)) for a, b in numbers], []
    for keys in map(set, examples):
        linked = [each for each in components if each & keys]
        components = [each for each in components if each not in linked] + [keys.union(*linked)]
    components.sort(key=lambda keys: zlib.crc32(min(keys).encode()))
    expected = [[at for at, example in enumerate(examples) if example[0] in keys] for keys in components]
    found = [list(group) for group in linked_groups(examples, tuple, largest)]
    assert found == [group for group in expected if len(group) <= largest]
