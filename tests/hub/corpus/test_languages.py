import pytest

from minitf_hub.errors import UserError

from samples import PAIRS, ROWS, pairs_of, po, read, save, tmx, tsv, xliff

GERMAN = [("Wo ist das Buch?", "Where is the book?"), ("Ich habe Zeit.", "I have the time.")]
JAPANESE = [("本はどこですか。", "Where is the book?"), ("時間があります。", "I have the time.")]
FRENCH = [("书在哪里？", "Où est le livre ?"), ("我有时间。", "J'ai le temps.")]


def swapped(pairs):
    return [pair[::-1] for pair in pairs]


@pytest.mark.parametrize(
    ("name", "header", "flags", "languages"),
    [
        ("a.tsv", [("de", "en")], (None, None), ("de", "en")),
        ("a.tsv", [("Deutsch", "English")], (None, None), ("de", "en")),
        ("a.tsv", [("text_de_AT", "en-US")], (None, None), ("de-AT", "en-US")),
        ("news.de-en.tsv", [], (None, None), ("de", "en")),
        ("deu_eng.tsv", [], (None, None), ("de", "en")),
        ("a.tsv", [], ("de_CH", "EN"), ("de-CH", "en")),
        ("a.tsv", [], ("de", None), ("de", "en")),
    ],
)
def test_languages_come_from_flags_headers_or_file_names(name, header, flags, languages):
    corpus = read(save(name, tsv(header + GERMAN)), languages=flags)
    assert (corpus.languages, pairs_of(corpus)) == (languages, GERMAN)


@pytest.mark.parametrize("rows", [PAIRS, ROWS, swapped(PAIRS), swapped(ROWS)])
@pytest.mark.parametrize("flags", [("en", "zh"), ("en", None), (None, "zh")])
def test_flags_reverse_the_direction_whatever_the_column_order(rows, flags):
    corpus = read(save("a.tsv", tsv(rows)), languages=flags)
    assert (corpus.languages, pairs_of(corpus)) == (("en", "zh"), swapped(PAIRS))


def test_line_aligned_files_are_named_by_their_suffixes_with_the_source_first():
    save("a.pt_BR", "Olá\n")
    save("a.zh-TW.txt", "你好\n")
    assert read("a.pt_BR", "a.zh-TW.txt").languages == ("pt-BR", "zh-TW")
    assert read("a.zh-TW.txt", "a.pt_BR").languages == ("zh-TW", "pt-BR")


def test_a_po_file_translates_from_its_msgids():
    corpus = read(save("a.po", po(swapped(PAIRS), "zh_TW")))
    assert (corpus.languages, pairs_of(corpus)) == (("en", "zh-TW"), swapped(PAIRS))


@pytest.mark.parametrize("pairs", [GERMAN, JAPANESE, FRENCH])
def test_only_chinese_beside_english_is_recognised_from_text(pairs):
    with pytest.raises(UserError, match=r"--source-lang .* --target-lang"):
        read(save("a.tsv", tsv(pairs)))


def test_japanese_is_never_taken_for_chinese_even_when_labelled_so():
    with pytest.raises(UserError, match="should be in zh, but its text looks like ja"):
        read(save("a.tsv", tsv([("zh", "en"), *JAPANESE])))
    with pytest.raises(UserError, match="looks like ja"):
        read(save("zh.tsv", tsv(ROWS)), save("ja.tsv", tsv(JAPANESE)))


def test_flags_that_contradict_the_header_are_refused():
    with pytest.raises(UserError, match="should be in fr, but it is marked as de"):
        read(save("a.tsv", tsv([("de", "en"), *GERMAN])), languages=("fr", "en"))
    with pytest.raises(UserError, match="isn't a language code"):
        read("a.tsv", languages=("german!", "en"))


def test_columns_that_cannot_be_told_apart_are_shown_and_can_be_named():
    rows = [(*pair, f"{n} is another take on the same: {pair[1]}") for n, pair in enumerate(PAIRS)]
    with pytest.raises(UserError, match=r"(?s)--columns.*Hello, my friend"):
        read(save("a.tsv", tsv(rows)))
    assert pairs_of(read("a.tsv", columns=("1", "2"))) == PAIRS
    save("b.tsv", tsv([("Q", "A", "B"), *rows]))
    assert pairs_of(read("b.tsv", columns=("q", "a"))) == PAIRS
    with pytest.raises(UserError, match="has no column 'C'"):
        read("b.tsv", columns=("Q", "C"))


def test_flags_pick_two_of_several_languages():
    save("a.tsv", tsv([("de", "en", "ja"), *((*a, b[0]) for a, b in zip(GERMAN, JAPANESE, strict=True))]))
    assert pairs_of(read("a.tsv", languages=("ja", "en"))) == JAPANESE


def test_flags_win_over_a_guess_from_the_text_or_from_a_title_that_may_be_a_role():
    for rows, languages in ((JAPANESE, ("zh", "en")), ([("id", "en"), *GERMAN], ("de", "en"))):
        assert read(save("a.tsv", tsv(rows)), languages=languages, flagged=True).languages == languages


@pytest.mark.parametrize(
    ("code", "language"),
    [("sr@latin", "sr-Latn"), ("ca@valencia", "ca-valencia"), ("my", "my"), ("or", "or"), ("ckb", "ckb"),
     ("id", "id"), ("to", "to"), ("de_DE.UTF-8@euro", "de-DE"), ("sr_RS@latin", "sr-Latn-RS"), ("German", "de")],
)  # fmt: skip
def test_a_declared_language_is_taken_at_its_word(code, language):
    pairs = [("Open the file.", "Otvori."), ("Close the file.", "Zatvori.")]
    files = {
        "a.po": po(pairs, code),
        "a.xlf": xliff(pairs).replace('"en"', f'"{code}"').replace('"zh"', '"en"'),
        "a.tmx": tmx(pairs).replace("EN-US", code).replace("zh-CN", "en"),
    }
    for name, content in files.items():
        assert read(save(name, content)).languages == ("en", language)
    assert read(save("a.tsv", tsv(pairs)), languages=("en", code), flagged=True).languages == ("en", language)
