import csv
import gzip
import json
import re
from html import escape
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from minitf_hub.corpus.pairs import tidy
from minitf_hub.errors import UserError
from minitf_hub.formats.toolkit import FUZZY, UNTRANSLATED
from minitf_train.recipes.schema import Recipe
from minitf_train.tasks.translation.translation_task import TranslationTask

from running import minitf
from samples import (
    PAIRS,
    RECORDS,
    ROWS,
    json_lines,
    pairs_of,
    parquet,
    po,
    quoted,
    read,
    save,
    tmx,
    tsv,
    xliff,
    xliff2,
    xlsx,
)
from toy import toy_pairs

CREDIT = "CC-BY 2.0 Attribution: example.org #{}"
FILES = {
    "plain.tsv": tsv(PAIRS),
    "header.tsv": tsv(ROWS),
    "names.tsv": tsv([("Chinese (Simplified) ", "ENGLISH"), *PAIRS]),
    "chinese-header.csv": quoted([("序号", "中文", "英文"), *((str(n), *pair) for n, pair in enumerate(PAIRS))]),
    "roles.csv": quoted([("sentence", "translation"), *PAIRS]),
    "reversed.tsv": tsv(row[::-1] for row in ROWS),
    "reversed-plain.txt": tsv(pair[::-1] for pair in PAIRS),
    "credit.txt": tsv((target, source, CREDIT.format(n)) for n, (source, target) in enumerate(PAIRS)),
    "ids.tsv": tsv((str(n), source, f"s{n}", target) for n, (source, target) in enumerate(PAIRS)),
    "id-header.tsv": tsv([("id", "zh", "en"), *((f"r{n}", *pair) for n, pair in enumerate(PAIRS))]),
    "title.csv": "My sentences\n\n" + quoted(ROWS),
    "title-no-header.tsv": "My sentences\n\n" + tsv(PAIRS) + "\t\n \n",
    "two-headers.csv": quoted([("Source", "Target"), *ROWS]),
    "joined.tsv": tsv(ROWS[:4]) + tsv(ROWS[:1] + ROWS[4:]),
    "windows.tsv": tsv(ROWS).replace("\n", "\r\n").encode("utf-8-sig"),
    "old-mac.tsv": tsv(ROWS).replace("\n", "\r"),
    "gbk.csv": quoted(ROWS).encode("gbk"),
    "excel-unicode.txt": quoted(ROWS, dialect="excel-tab").encode("utf-16"),
    "all-quoted.tsv": quoted(ROWS, delimiter="\t", quoting=csv.QUOTE_ALL),
    "semicolons.CSV": quoted(PAIRS, delimiter=";"),
    "packed.tsv.gz": gzip.compress(tsv(ROWS).encode()),
    "records.json": json.dumps(RECORDS, indent=2),
    "one-line.json": json.dumps({"version": 1, "data": RECORDS}),
    "lists.json": json.dumps(PAIRS),
    "columns.json": json.dumps({"en": [p[1] for p in PAIRS], "zh": [p[0] for p in PAIRS]}),
    "flat.jsonl": json_lines(RECORDS) + "\n",
    "lines.json": json_lines(RECORDS),
    "nested.jsonl.gz": gzip.compress(json_lines({"id": 1, "translation": r} for r in RECORDS).encode()),
    "nested.parquet": parquet([{"id": n, "translation": record} for n, record in enumerate(RECORDS)]),
    "sheets.xlsx": xlsx([["Title"], [], *ROWS[:5]], [row[::-1] for row in ROWS[:1] + ROWS[5:]]),
    "memory.tmx": tmx(PAIRS),
    "utf-16.tmx": tmx(PAIRS).encode("utf-16"),
    "v1.xlf": xliff(PAIRS),
    "v2.xliff": xliff2(PAIRS),
    "messages.po": po(PAIRS),
    "mixed-line-ends.po": po(PAIRS).replace("\n", "\r\n", 12),
    "src-tgt.tsv": tsv([("src", "tgt"), *PAIRS]),
    "src-ref.jsonl": json_lines({"src": source, "ref": target} for source, target in PAIRS),
    "anki.txt": "#separator:tab\n#html:true\n#tags column:3\n"
    + quoted(
        [(f"{a}[sound:a.mp3]", f"<div>{escape(b).replace(' ', '&nbsp;')}</div>", "a tag") for a, b in PAIRS],
        delimiter="\t",
    ),
    "breaks.xlsx": xlsx([ROWS[0], *((source, target.replace(" ", "_x000D_")) for source, target in PAIRS)]),
    "status.tsv": tsv((*pair, ["checked", "new", "draft"][n % 3]) for n, pair in enumerate(PAIRS)),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_and_ordinary_variation_gives_the_same_pairs(name):
    corpus = read(save(name, FILES[name]))
    assert pairs_of(corpus) == PAIRS
    assert [language[:2] for language in corpus.languages] == ["zh", "en"]
    assert sum(origin.rows for origin in corpus.origins) == len(PAIRS) + corpus.drops.counts.total()


@pytest.mark.parametrize("name", [name for name in FILES if name != "gbk.csv"])
def test_a_file_of_many_blocks_gives_the_same_pairs(name, monkeypatch):
    monkeypatch.setattr("minitf_hub.formats.text_files.BLOCK", 170)
    monkeypatch.setattr("minitf_hub.formats.arrow_rows.CHUNK", 3)
    monkeypatch.setattr("minitf_hub.formats.arrow_rows.IN_MEMORY", 1)
    assert pairs_of(read(save(name, FILES[name]))) == PAIRS


def test_a_tsvs_quoting_is_seen_however_late_it_begins():
    pairs = [*[("你好", "Hello")] * 2046, ("他说", 'He said\n"no"'), ("再见", "Bye")]
    assert pairs_of(read(save("a.tsv", quoted([("zh", "en"), *pairs], delimiter="\t"))))[-2] == ("他说", 'He said "no"')


def test_a_memorys_source_language_comes_first_wherever_it_stands():
    assert read(save("a.tmx", re.sub('srclang="[^"]*"', 'srclang="en"', tmx(PAIRS)))).pairs[0][:2] == PAIRS[0][::-1]


def test_big5_is_read():
    pairs = [
        ("我們明天去圖書館。", "We go to the library."),
        ("這是什麼意思？", "What is this?"),
        ("今天天氣很好。", "It is fine."),
    ]
    assert pairs_of(read(save("a.tsv", tsv(pairs), "big5"))) == pairs


def test_unescaped_quotes_in_a_tsv_are_text_and_swallow_no_rows():
    pairs = [("开始", '"You start'), ("中间", "the middle"), ("结束", 'the end"'), ("你好", '"Hello."')]
    for some in (pairs, pairs[:3], pairs[1::2]):
        assert pairs_of(read(save("a.tsv", tsv(some)))) == some


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text('a ,;"\n\u2028', max_size=6), min_size=1, max_size=5), st.sampled_from(",;"))
def test_what_a_csv_writer_wrote_comes_back(endings, separator):
    pairs = [(f"你好{ending}", f"the end{ending}") for ending in endings]
    corpus = read(save("a.csv", quoted([("zh", "en"), *pairs], delimiter=separator)))
    assert pairs_of(corpus) == [(tidy(source), tidy(target)) for source, target in pairs]


def test_line_aligned_files_stay_aligned_through_separators_returns_and_blanks():
    save("a.zh", "第一\u2028句\n第二\r句\n\n第四\x0b\x85句\n\n\n")
    save("a.en", "The first, then\r\nthe second\r\nthe third\r\nthe fourth")
    expected = [("第一 句", "The first, then"), ("第二 句", "the second"), ("", "the third"), ("第四 句", "the fourth")]
    assert pairs_of(read("a.zh", "a.en")) == expected


def test_line_aligned_files_of_different_lengths_give_both_counts():
    with pytest.raises(UserError, match=r"a\.zh has 3 lines and a\.en has 2"):
        read(save("a.zh", "一\n二\n三\n"), save("a.en", "one\ntwo\n"))


def test_a_folder_is_its_data_files_joined(capsys):
    save("all/a.csv", quoted(ROWS[:3]))
    for stem, some in (("b", PAIRS[2:6]), ("c", PAIRS[6:])):
        save(f"all/{stem}.zh", tsv(pair[:1] for pair in some))
        save(f"all/{stem}.en", tsv(pair[1:] for pair in some))
    for other in ("README.txt", ".hidden.tsv", "photo.png", "~$a.xlsx"):
        save(f"all/{other}", "not data")
    assert pairs_of(read("all")) == PAIRS
    assert "photo.png" in capsys.readouterr().err


def test_fuzzy_and_untranslated_units_are_dropped_and_counted():
    unfinished = '\n#, fuzzy\nmsgid "猫"\nmsgstr "dog"\n\nmsgid "狗"\nmsgstr ""\n'
    units = (
        '<trans-unit id="a"><source>猫</source><target state="needs-review-translation">dog</target></trans-unit>'
        '<trans-unit id="b"><source>狗</source></trans-unit>'
    )
    for corpus in (read(save("a.po", po(PAIRS) + unfinished)), read(save("a.xlf", xliff(PAIRS, units)))):
        assert pairs_of(corpus) == PAIRS
        assert corpus.drops.counts == {FUZZY: 1, UNTRANSLATED: 1}


def test_an_xml_entity_never_reads_a_local_file(tmp_path):
    (tmp_path / "secret").write_text("password", encoding="utf-8")
    doctype = f'<!DOCTYPE tmx [<!ENTITY x SYSTEM "{(tmp_path / "secret").as_uri()}">]><tmx '
    assert "password" not in str(
        read(save("a.tmx", tmx(PAIRS).replace("<tmx ", doctype).replace("null", "&x;"))).pairs[:]
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", quoted(ROWS) + "好,Well, yes\n", "line 10: 3 cells where the other rows have 2. Quote"),
        ("a.csv", 'zh,en\n好,"Well\n坏,Bad\n', "line 2: .* quotation marks"),
        ("a.tsv", tsv(ROWS) + "好\tWell\tyes\n", "line 10: 3 cells"),
        ("a.jsonl", json_lines(RECORDS) + '{"zh": \n', "line 9: not valid JSON"),
        ("a.json", "[1, 2]", "a.json"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.txt", "Only one side.\n", "has one column.*--recipe lm"),
        ("a.tsv", "火车 晚@@ 点\tThe tra@@ in is late .\n", "already tokenized"),
        ("a.tsv", "我 不\tI don &apos;t like this .\n", "already tokenized"),
        ("a.jsonl", '{"zh": "好"}\n', "has one column"),
        ("a.tsv", "", "is empty"),
        ("a.tsv", "zh\ten\n", "no sentence pairs"),
        ("a.tsv.gz", gzip.compress(tsv(ROWS).encode())[:-20], "can't be unpacked"),
        ("a.xlsx", "text", "isn't a readable .xlsx"),
        ("a.parquet", "text", "isn't a readable Parquet"),
        ("a.tmx", tmx(PAIRS)[:-20], "isn't a valid TMX"),
        ("a.xlf", "<html/>", "isn't a valid XLIFF"),
        ("a.xls", "text", "save it as"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) and value.isascii() else "",
)
def test_a_bad_file_is_refused_with_its_cause(name, content, message):
    with pytest.raises(UserError, match=message):
        read(save(name, content))


@pytest.mark.parametrize(
    ("names", "roles"),
    [
        (("train.tsv", "dev.tsv", "test.tsv"), "data valid test"),
        (("a.tsv", "validation/a.tsv", "test/b.tsv"), "data valid test"),
        (("news-train.tsv", "news_val.tsv", "news.test.tsv"), "data valid test"),
        (("a.tsv", "dev-notes.tsv", "test-plan.tsv"), "data data data"),
    ],
)
def test_names_in_a_folder_give_roles(names, roles):
    Path("all").mkdir()
    pairs = dict(zip(names, (toy_pairs()[:100], toy_pairs()[100:107], toy_pairs()[107:116]), strict=True))
    for name in names:
        save(f"all/{name}", tsv(pairs[name]))
    splits = TranslationTask().read(Recipe(data=("all",)), None).splits
    assert (len(splits.train), len(splits.valid), len(splits.test)) == ((100, 7, 9) if "test" in roles else (104, 6, 6))


def test_text_is_previewed_too():
    save("story.txt", "Once upon a time.\n")
    assert minitf("data", "story.txt", "--recipe", "lm", "--json").json()["characters"] == 18
