import gzip
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minitf_hub.errors import UserError
from minitf_hub.inference.prompts import encode_texts
from minitf_train.data.vocabulary import character_vocabulary, train_bpe, train_tokenizer
from minitf_train.recipes.schema import ResolvedBatch
from minitf_train.tasks.language_model.text import Text
from minitf_train.tasks.language_model.window_dataset import WindowDataset, write_tokens

from running import write_jsonl
from toy import toy_pairs, toy_text

CHINESE = "".join(f"{chinese}\n" for chinese, _ in toy_pairs())
BPE = train_bpe([toy_text(), CHINESE], 400)


def documents(*names, columns=(), encoding=None):
    return list(Text([str(name) for name in names], columns, encoding, "data").documents())


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("plain.txt", CHINESE.encode()),
        ("windows.txt", CHINESE.replace("\n", "\r\n").encode("utf-8-sig")),
        ("notepad.txt", CHINESE.replace("\n", "\r\n").encode("utf-16")),
        ("old.txt", CHINESE.encode("gbk")),
        ("packed.txt.gz", gzip.compress(CHINESE.encode())),
        ("one.jsonl", json.dumps({"tags": ["a", "b"], "text": CHINESE.replace("\n", "\r\n")}).encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_text_is_the_same_however_it_was_saved(name, data):
    Path(name).write_bytes(data)
    assert "".join(documents(name)) == CHINESE


def test_each_record_and_each_file_of_a_folder_is_a_document():
    Path("texts").mkdir()
    Path("texts/a.md").write_text("# One\n\n\tindented  \n", encoding="utf-8")
    Path("texts/b.csv").write_text('id,text\n1,"two, and"\n2,three\n', encoding="utf-8")
    pq.write_table(pa.table({"text": ["four", None, " "]}), "texts/c.parquet")
    Path("texts/d.png").write_bytes(b"\x89PNG")
    assert documents("texts") == ["# One\n\n\tindented  \n", "two, and", "three", "four"]


def test_a_csv_may_have_one_column_and_texts_of_many_lines():
    Path("one.csv").write_text('Text\n"a, b\n\nc\nd"\n"say ""e"""\n', encoding="utf-8")
    assert documents("one.csv") == ["a, b\n\nc\nd", 'say "e"']


def test_a_long_text_is_cut_between_paragraphs_and_nothing_is_lost():
    Path("long.txt").write_text(toy_text() + "x" * 30_000, encoding="utf-8")
    parts = documents("long.txt")
    assert "".join(parts) == toy_text() + "x" * 30_000
    assert all(part.endswith(".\n\n") for part in parts[:3]) and max(map(len, parts)) <= 12_000


def test_a_record_without_text_names_its_line_and_its_fields():
    write_jsonl("stories.jsonl", [{"story": "Once."}, {"story": "Twice."}])
    with pytest.raises(UserError, match=r"stories.jsonl, line 1: no text under 'text'. It has 'story'.*--columns"):
        documents("stories.jsonl")
    assert documents("stories.jsonl", columns=["story"]) == ["Once.", "Twice."]


def test_broken_bytes_are_refused_with_their_line_and_a_gzip_bomb_by_its_size():
    Path("cut.txt").write_bytes(CHINESE.encode()[:-3])
    with pytest.raises(UserError, match=r"cut\.txt, line 720: a broken character in utf-8"):
        documents("cut.txt")
    Path("bomb.txt.gz").write_bytes(gzip.compress(b"a" * 20_000_000))
    with pytest.raises(UserError, match="unpacks to more than 100 times"):
        documents("bomb.txt.gz")


@given(st.text() | st.sampled_from(["<eos>", "a<pad> <bos>"]))
def test_bpe_gives_back_any_text_and_never_reads_a_special_token_in_it(text):
    [ids] = encode_texts(BPE, [text])
    assert BPE.decode(ids) == text and not {0, 1, 2} & set(ids)


def test_a_character_vocabulary_names_what_it_lacks():
    tokenizer = character_vocabulary("ab \n<eos>")
    assert tokenizer.decode(encode_texts(tokenizer, ["a \n\n<eos>"])[0], skip_special_tokens=True) == "a \n\n<eos>"
    with pytest.raises(UserError, match=r"'书' \(U\+4E66\), 'z'"):
        encode_texts(tokenizer, ["a书bz书"])


@pytest.mark.parametrize("size", [5, 16, 17, 100])
def test_held_out_windows_predict_each_token_once_from_the_one_before(size):
    np.arange(size + 1, dtype="<i4").tofile("tokens")
    packed, predicted = WindowDataset(Path("tokens"), context=8), []
    for rows in packed.batches(ResolvedBatch(tokens=24), np.random.default_rng(0)):
        ids, labels = packed.collate(rows).values()
        counted = labels >= 0
        assert (ids + 1)[counted].equal(labels[counted]) and packed.labels(rows) == counted.sum()
        predicted += labels[counted].tolist()
    assert sorted(predicted) == list(range(1, size + 1))


def test_training_windows_have_no_padding_and_move_between_epochs():
    np.arange(1001, dtype="<i4").tofile("tokens")
    packed = WindowDataset(Path("tokens"), context=16, shifting=True)
    epochs = [np.concatenate(packed.batches(ResolvedBatch(tokens=64), np.random.default_rng(seed))) for seed in (0, 1)]
    assert set(epochs[0]) != set(epochs[1])
    assert all((packed.collate(rows)["shift_labels"] > 0).all() for rows in epochs)


def test_a_corpus_is_read_and_batched_without_being_held_in_memory(monkeypatch):
    monkeypatch.setattr("minitf_hub.formats.text_files.BLOCK", 2**18)
    monkeypatch.setattr("minitf_hub.formats.arrow_rows.CHUNK", 64)
    Path("large.txt").write_text(toy_text().replace("\n", " ") * 1000, encoding="utf-8")
    np.zeros(5_000_000, "<i4").tofile("tokens")
    tracemalloc.start()
    assert Text(["large.txt"], (), None, "data").bytes > 20_000_000
    packed = WindowDataset(Path("tokens"), context=256)
    packed.collate(packed.batches(ResolvedBatch(tokens=2048), np.random.default_rng(0))[0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8_000_000


def test_the_end_token_stands_around_each_document():
    write_tokens(["ab", "b"], character_vocabulary("ab"), Path("tokens"))
    assert np.fromfile("tokens", "<i4").tolist() == [2, 3, 4, 2, 4, 2]


@pytest.mark.parametrize("text", [toy_text(), CHINESE])
def test_a_passage_that_is_held_out_leaves_training_wherever_it_was_cut_and_however_it_is_wrapped(text):
    start, end = len(text) // 3 + 1, len(text) // 2 + 3
    Path("all.txt").write_text(text, encoding="utf-8")
    Path("test.txt").write_text(text[start:end].replace("\n", " "), encoding="utf-8")
    kept = "".join(Text(["all.txt"], (), None, "data", [Text(["test.txt"], (), None, "test")]).documents())
    assert kept.startswith(text[: start - 2]) and kept.endswith(text[end + 2 :])
    assert len(kept) == pytest.approx(len(text) - (end - start), abs=64)


def test_no_token_is_longer_than_a_word():
    secret = "我的银行密码写在冰箱后面"
    translator = train_tokenizer([secret] * 3 + ["书"], ["abcdefghijklmnopqrstuvwxyz"] * 4, ("zh", "en"), (400, 400))
    for tokenizer, most in ((translator.source, 4), (translator, 20), (train_bpe([f"{secret}。"] * 3, 400), 6)):
        assert 1 < max(len(tokenizer.decode([token])) for token in range(259, len(tokenizer))) <= most
        assert tokenizer.decode(tokenizer(text_target=secret)["input_ids"], skip_special_tokens=True) == secret


def test_a_small_vocabulary_has_whole_chinese_characters_and_no_token_across_two():
    text = "".join(f"{chinese}\n" for chinese, _ in toy_pairs())
    small, large = (train_bpe([text], size) for size in (1000, 8000))
    assert [small.decode(token) for token in small.encode("我们明天买书。")] == list("我们明天买书。")
    assert len(large.encode("我们明天买书。")) < 5


def test_each_side_of_tatoeba_is_its_different_sentences(monkeypatch):
    rows = "1\t你好。\t2\tHello.\n1\t你好。\t3\tHi.\n4\t您好。\t2\tHello.\n"
    monkeypatch.setattr("minitf_hub.corpus.tatoeba.read_asset", lambda name: rows)
    texts = {name: Text([name], (), None, "data") for name in ("tatoeba:zh", "tatoeba:en", "tatoeba")}
    assert [list(text.documents()) for text in texts.values()] == [["你好。", "您好。"], *[["Hello.", "Hi."]] * 2]
    assert texts["tatoeba:zh"].datasets == ["tatoeba"]
    with pytest.raises(UserError, match="tatoeba:zh and tatoeba:en"):
        Text(["tatoeba:fr"], (), None, "data")
