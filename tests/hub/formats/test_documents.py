"""Files in, the same files out. A table of translations stands in for the model, but for the last tests."""

import io
import re
import tracemalloc
from pathlib import Path

import openpyxl
import pytest
import regex
from lxml import etree
from translate.storage.pypo import pofile

from minitf_hub.errors import UserError
from minitf_hub.formats.document import Document
from minitf_hub.formats.format_strings import Message
from minitf_hub.formats.registry import translator_for
from modeling_minitf.text_translation import Translation

from running import minitf
from samples import PAIRS, ROWS, pairs_of, po, quoted, read, save, tsv, xliff, xliff2, xlsx

WORDS = {"书": "book", "鱼": "fish", "马": "=horse", "。": "."}


def fake(texts):
    table = str.maketrans(WORDS)
    return [
        Translation("Approved", from_memory=True)
        if text == "花"
        else Translation(text.translate(table), 0.5, threshold=0.3)
        for text in texts
    ]


def through(name, content, languages=("zh", "en"), **options):
    data = content.encode() if isinstance(content, str) else content
    result = translator_for(Path(name), Path(name))(
        Document(name, data, languages, regex.compile(r"\p{Han}"), fake, **options)
    )
    return result.decode() if isinstance(content, str) else result


def test_po_fills_only_what_is_untranslated_and_marks_it():
    done = po([("鱼", "a carp")]) + '\n#, fuzzy\nmsgid "马"\nmsgstr "a pony"\n'
    entries = '\n# mine\n#: a.c:1\n#, c-format\nmsgctxt "menu"\nmsgid "书%s\\n"\nmsgstr ""\n\nmsgid "花"\nmsgstr ""\n'
    result = through("a.po", (done + entries).replace("\n", "\r\n")).replace("\r\n", "\n")
    assert result.startswith(done)
    made, approved = pofile.parsestring(result.encode()).units[-2:]
    assert (made.target, made.isfuzzy(), made.getcontext(), made.hastypecomment("c-format")) == (
        "book%s\n",
        True,
        "menu",
        True,
    )
    assert made.getnotes("translator") == "mine\nMiniTF: machine translation, score 0.50" and made.getlocations() == [
        "a.c:1"
    ]
    assert (approved.target, approved.isfuzzy()) == ("Approved", False) and "from the memory" in approved.getnotes()


@pytest.mark.parametrize(
    ("language", "forms"), [("ja", ["%dfish"]), ("de", ["book", "%dfish"]), ("ru", ["book", "%dfish", "%dfish"])]
)
def test_a_templates_plural_gets_the_target_languages_forms(language, forms):
    template = (
        po([], "").replace("UTF-8", "CHARSET") + '\nmsgid "书"\nmsgid_plural "%d鱼"\nmsgstr[0] ""\nmsgstr[1] ""\n'
    )
    store = pofile.parsestring(through("a.pot", template, ("zh", language)).encode())
    assert list(map(str, store.units[-1].target.strings)) == forms
    assert (
        store.parseheader()["Language"] == language and f"nplurals={len(forms)}" in store.parseheader()["Plural-Forms"]
    )


def test_xliff_1_keeps_inline_elements_segments_and_approved_units():
    units = """
    <trans-unit id="a"><source>书<g id="1" ctype="bold">鱼</g><ph id="2">&lt;br&gt;</ph>。</source>
    <note>n</note></trans-unit>
    <trans-unit id="b"><source>书。鱼。</source>
    <seg-source><mrk mtype="seg" mid="1">书。</mrk> <mrk mtype="seg" mid="2">鱼。</mrk></seg-source>
    <target><mrk mtype="seg" mid="1">Mine.</mrk> <mrk mtype="seg" mid="2"/></target></trans-unit>
    <trans-unit id="c" translate="no"><source>书</source></trans-unit>
    <trans-unit id="d"><source>花</source></trans-unit>"""
    result = through("a.xlf", xliff([("鱼", "a carp")], units))
    review = '<target state="needs-review-translation" state-qualifier="mt-suggestion">'
    assert (
        f'{review}book<g id="1" ctype="bold">fish</g><ph id="2">&lt;br&gt;</ph>.</target>\n    <note from="minitf">'
        in result
    )
    assert f'{review}<mrk mtype="seg" mid="1">Mine.</mrk> <mrk mtype="seg" mid="2">fish.</mrk></target>' in result
    assert 'translate="no"><source>书</source></trans-unit>' in result and "<note>n</note>" in result
    assert pairs_of(read(save("out.xlf", result))) == [("鱼", "a carp"), ("花", "Approved")]
    assert through("a.xlf", result) == result


def test_xliff_2_gets_a_state_and_a_note_for_its_unit():
    source = xliff2([("书", "")]).replace("书</source><target></target>", '<pc id="1">书</pc><ph id="2"/></source>')
    [unit] = etree.fromstring(through("a.xliff", source).encode()).iter("{*}unit")
    notes, segment = unit
    assert "score 0.50" in notes[0].text and segment.get("subState") == "minitf:needs-review"
    assert [(child.get("id"), child.text) for child in segment[1]] == [("1", "book"), ("2", None)]


SRT = "1\r\n00:00:01,000 --> 00:00:04,000\r\n<i>书\r\n鱼</i>\r\n\r\n"
SRT += "2\r\n00:00:05,000 --> 00:00:06,000\r\n- 书\r\n- 鱼\r\n"
VTT = "WEBVTT\n\nNOTE 书\n\n书\n00:01.000 --> 00:04.000 line:0\n<v Ann>书<00:02.000>鱼\n"
MARKDOWN = """---
title: 书
---
# 书 #

> 书
> 鱼 `书` *鱼* [书][鱼]

- [ ] 书  \n  鱼

| 书 | 书 \\| 鱼 |
|---|---|

```
书
```

    书

[鱼]: http://example.com "书"
"""


def test_subtitles_and_markdown_change_in_their_text_only():
    assert through("a.srt", SRT) == SRT.replace("书\r\n鱼", "bookfish").replace("书", "book").replace("鱼", "fish")
    assert through("a.vtt", VTT) == VTT.replace(">书", ">book").replace(
        "鱼\n", "fish\n\nNOTE MiniTF: machine translation, score 0.50\n"
    )
    expected = MARKDOWN.replace("# 书", "# book").replace("书\n> 鱼 `书` *鱼* [书]", "bookfish `书` *fish* [book]")
    expected = expected.replace("书  \n  鱼", "book  \n  fish").replace("书 | 书 \\| 鱼", "book | book \\| fish")
    assert through("a.md", MARKDOWN) == expected


def test_a_table_gets_its_empty_targets_filled_as_text_and_our_rows_are_not_trained_on():
    result = through("a.csv", 'id;zh;en;sum\n1;书;"mine; kept";=A1\n2;马;; x \n3;花;;\n')
    assert result.splitlines() == [
        "id;zh;en;sum;MiniTF note",
        '1;书;"mine; kept";=A1',
        "2;马; =horse; x ;MiniTF: machine translation, score 0.50",
        "3;花;Approved;;MiniTF: exact match from the memory",
    ]
    assert pairs_of(read(save("out.csv", result))) == [("书", "mine; kept"), ("花", "Approved")]
    assert through("a.tsv", "中文\n书\n").startswith("中文\ten\tMiniTF note\n书\tbook\t")
    assert through("a.tsv", '书\n"鱼\n').splitlines()[1].startswith('"鱼\t"fish\t')


def test_machine_output_is_never_read_back_as_approved_wherever_its_note_stands():
    filled = through("a.xlsx", xlsx([("zh", "en"), ("书", "mine"), ("鱼",), ("花",)]))
    assert pairs_of(read(save("a.xlsx", filled))) == [("书", "mine"), ("花", "Approved")]
    header, *rows = through("a.csv", "zh,en\n书,mine\n鱼,\n").splitlines()
    extended = f"{header},author\n{rows[0]},,Ann\n{rows[1]},Ann\n"
    assert pairs_of(read(save("a.csv", extended))) == [("书", "mine")]


@pytest.mark.parametrize("header", [[("zh", "en")], []])
@pytest.mark.parametrize("notes", [[("Fill in column B.",), ("Thanks",)], [("English",), ("Do not edit.",)]])
def test_a_sheet_of_other_text_is_left_as_it_is(header, notes):
    book = openpyxl.load_workbook(io.BytesIO(through("a.xlsx", xlsx(notes, [*header, ("书",)]))))
    assert list(book.worksheets[1].values) == notes
    assert list(book.worksheets[2].values)[-1] == ("书", "book")


def test_a_sheet_without_titles_is_left_as_it_is_beside_one_with_titles():
    book = openpyxl.load_workbook(io.BytesIO(through("a.xlsx", xlsx([("请看书。",)], [("zh", "en"), ("书",)]))))
    assert list(book.worksheets[1].values) == [("请看书。",)]


def test_a_formatted_empty_cell_far_away_costs_nothing_and_a_vast_merged_range_is_refused():
    book, data = openpyxl.load_workbook(io.BytesIO(xlsx([("zh", "en"), ("书",)]))), io.BytesIO()
    book.worksheets[1]["Z1048576"].font = openpyxl.styles.Font(bold=True)
    book.save(data)
    tracemalloc.start()
    result = through("a.xlsx", data.getvalue())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    sheet = openpyxl.load_workbook(io.BytesIO(result)).worksheets[1]
    assert peak < 20_000_000 and sheet["B2"].value == "book" and sheet["Z1048576"].font.bold

    book.worksheets[1].merged_cells.add("C1:Y1048575")
    book.save(data := io.BytesIO())
    with pytest.raises(UserError, match="merged or linked cells"):
        through("a.xlsx", data.getvalue())


def test_a_language_that_is_no_code_is_refused_and_not_taken_for_any():
    with pytest.raises(UserError, match="declares the language 'xx_yy_zz'"):
        through("a.po", po([("书", "")], "xx_yy_zz"))


def test_a_workbook_keeps_its_formulas_and_other_cells():
    rows = [("zh", "en", "count"), ("书", "mine", 3), ("马", None, "=LEN(A3)"), ("=A2", None, None)]
    sheet = openpyxl.load_workbook(io.BytesIO(through("a.xlsx", xlsx(rows)))).worksheets[1]
    assert list(sheet.values) == [*rows[:2], ("马", "=horse", "=LEN(A3)"), rows[3]]
    assert (sheet["B3"].data_type, sheet["C3"].data_type) == ("s", "f") and "score 0.50" in sheet["B3"].comment.text


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *(
            ("a.po", po(PAIRS)),
            ("a.xlf", xliff(PAIRS)),
            ("a.xliff", xliff2(PAIRS)),
            ("a.csv", quoted(ROWS)),
            ("a.xlsx", xlsx(ROWS)),
        ),
        *(
            ("a.tsv", tsv(ROWS)),
            ("a.html", '<html lang="zh"><p>Hi&nbsp;<b>there\n  &copy;</b><pre>书</pre>'),
            ("a.srt", "\ufeff" + re.sub("[书鱼]", "Hi", SRT)),
            ("a.md", re.sub("[书鱼]", "Hi", MARKDOWN)),
        ),
    ],
    ids=lambda value: value if value[:2] == "a." else "",
)
def test_with_nothing_to_translate_the_bytes_are_the_same(name, content):
    assert through(name, content) == content


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *(("a.po", po([("书", "")], code)) for code in ("de", "sr@latin", "ca@valencia", "my", "or", "ckb")),
        ("a.xlf", xliff([]).replace('"zh"', '"ja"')),
        ("a.csv", "zh,de\n书,\n"),
    ],
    ids=range(8),
)
def test_a_file_in_other_languages_is_refused(name, content):
    with pytest.raises(UserError, match="the model translates zh to en"):
        through(name, content)


def test_the_command_translates_a_file_and_never_runs_another_format_through_as_lines(marked):
    save("a.md", "# 我买书。\n\n你卖`鱼`。\n")
    minitf("translate", marked, "--input", "a.md", "--output", "b.md").succeeded()
    assert re.fullmatch(r"# I buy the book.\n\nYou sell.* `鱼`.\n", Path("b.md").read_text(encoding="utf-8"))
    minitf("translate", marked, "--input", "a.md", "--output", "b.po").refused("ends in .md")
    for name in ("a.docx", "a.xml", "a.json"):
        minitf("translate", marked, "--input", save(name, "书")).refused("without breaking them")
    for content in (po([("书", "")]), xliff([]), SRT, '{"a": "书"}'):
        minitf("translate", marked, stdin=content.encode()).refused("isn't plain text")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("书 $书 \\times b$ 鱼", "book $书 \\times b$ fish"),
        ("书\n$$\n书\n$$\n鱼", "book\n$$\n书\n$$\nfish"),
        ("::: tip 书\n鱼\n:::", "::: tip book\nfish\n:::"),
        ('!!! note "书"\n\n    鱼', '!!! note "book"\n\n    fish'),
        ("> [!WARNING]\n> 书", "> [!WARNING]\n> book"),
        ("## 1.2 书<br>鱼&emsp;", "## 1.2 book<br>fish&emsp;"),
        ("## 书 {#书}", "## book {#书}"),
        ("书[^鱼]\n\n[^鱼]: 鱼", "book[^鱼]\n\n[^鱼]: fish"),
        ('[书](鱼.md "鱼"){.鱼} <http://a.com/书>', '[book](鱼.md "鱼"){.鱼} <http://a.com/书>'),
        ("[书] [书][]\n\n[书]: /a", "[book][书] [book][书]\n\n[书]: /a"),
        ("[书](#鱼)\n\n# 鱼\n\n# 书", '[book](#鱼)\n\n# <a id="鱼"></a>fish\n\n# book'),
        ("[![书](书.png)](鱼)", "[![book](书.png)](鱼)"),
        ("书 \\* &amp; ~~鱼~~ ***书***", "book \\* &amp; ~~fish~~ ***book***"),
        ('<p align="center">书</p>', '<p align="center">book</p>'),
        ("书**鱼。**书", "book**fish.**book"),
        ("书**马**", "book<strong>=horse</strong>"),
    ],
)
def test_markdown_that_is_not_language_stays_and_still_parses(source, expected):
    assert through("a.md", f"{source}\n") == f"{expected}\n"


def test_html_changes_in_its_text_and_its_language_only():
    page = '<html lang="zh-CN"><title>书</title>\n<p>\n  <a href="书">书</a>\n  <code>书</code> &lt;鱼\n</p>'
    locked = '<i translate="no">书</i>'
    expected = '<html lang="en"><title>book</title>\n<p>\n  <a href="书">book</a> <code>书</code> &lt;fish\n</p>'
    assert through("a.html", page + locked) == expected + locked


def test_a_subtitles_line_in_another_script_stays_a_line():
    assert through("a.srt", "1\n00:00:01,000 --> 00:00:02,000\n书\nA book\n").endswith("\nbook\nA book\n")


def test_xliff_keeps_protected_text_joins_wrapped_lines_and_believes_the_text_over_its_declaration(capsys):
    units = """<trans-unit id="a"><source>书<mrk mtype="protected">鱼</mrk></source></trans-unit>
    <trans-unit id="b"><source>
      书
      鱼
    </source></trans-unit><trans-unit id="c" xml:space="preserve"><source>书\n鱼</source></trans-unit>"""
    result = etree.fromstring(through("a.xlf", xliff([], units).replace('"zh"', '"en-US"')).encode())
    assert ["".join(each.itertext()) for each in result.iter("{*}target")] == ["book鱼", "bookfish", "book\nfish"]
    assert "its text is in zh" in capsys.readouterr().err


def test_a_templates_unfilled_plural_rule_is_filled_even_without_a_plural():
    template = po([], "") + '"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\\n"\n\nmsgid "书"\nmsgstr ""\n'
    assert "nplurals=2; plural=(n != 1);" in through("a.pot", template)


@pytest.mark.parametrize(
    ("flag", "source", "translation", "expected"),
    [
        ("c-format", "%d个5%%", "%d of 5%", "%d of 5%%"),
        ("c-format", "%s和%d", "%d and %s", None),
        ("java-format", "{0}的书", "X's book", "{0}''s book"),
        ("lisp-format", "~A的书", "X book", "~A book"),
        ("qt-format", "%L1的书", "X book", "%L1 book"),
        ("no-c-format", "Sa&ve", "保存...", "保存(&V)..."),
        ("no-c-format", "&Close", "Schliessen", "S&chliessen"),
    ],
)
def test_a_format_flag_says_what_is_a_placeholder_and_what_is_escaped(flag, source, translation, expected):
    message = Message(source, [flag])
    stand_in = re.match(r"\{[\w-]+\}|", message.text)[0]
    assert "&" not in message.text and message.finish(translation.replace("X", stand_in)) == expected
