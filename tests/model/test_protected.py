import pytest

from modeling_minitf.text_numerals import render
from modeling_minitf.text_protected import CJK, Protector, keeps

CHINESE, ENGLISH = (
    Protector(CJK, "en", {}, {}),
    Protector(r"\p{Latin}", "zh", {"File menu": "文件菜单", "file": "文件"}, {}),
)


@pytest.mark.parametrize(
    ("written", "language", "expected"),
    [
        *(
            ("3万", "en", "30,000"),
            ("3万", "de", "30000"),
            ("3.5亿", "en", "350 million"),
            ("1亿2000万", "en", "120 million"),
        ),
        *(
            ("三万五", "en", "35,000"),
            ("三百二十八", "en", "328"),
            ("一百零五", "en", "105"),
            ("两千零八", "en", "2,008"),
        ),
        *(
            ("一九八七", "en", "1987"),
            ("十五", "en", "fifteen"),
            ("百分之三点五", "en", "3.5%"),
            ("10多万", "en", "100,000+"),
        ),
        *(
            ("１２．５", "en", "12.5"),
            ("-1,250.50", "en", "-1,250.50"),
            ("十二月", "en", "December"),
            ("007", "en", "007"),
        ),
        ("3 million", "zh", "300万"),
    ],
)
def test_a_number_is_written_with_its_value(written, language, expected):
    assert render(written, language) == expected


@pytest.mark.parametrize(
    ("protector", "text", "expected"),
    [
        (CHINESE, "见https://a.com/x?b=1，或 bob@example.com。", ["https://a.com/x?b=1", "bob@example.com"]),
        (CHINESE, "用iPhone给New York的C++打开a.py", ["iPhone", "New York", "C++", "a.py"]),
        (
            CHINESE,
            "50%的%PRODUCTNAME有%-5.2f和%lld和%1$s和%(a)s",
            ["50%", "%PRODUCTNAME", "%-5.2f", "%lld", "%1$s", "%(a)s"],
        ),
        (CHINESE, "千万不要走5千米，三四百人", ["5"]),
        (ENGLISH, "It is 50% off, e.g. in the U.S. and/or a well-known shop", ["50%"]),
        (ENGLISH, "Set user_id in /etc/a.conf with --force or foo()", ["user_id", "/etc/a.conf", "--force", "foo()"]),
        (
            ENGLISH,
            'The file menu has a FILE, a profile and file.txt in "%s.%s"',
            ["文件菜单", "文件", "file.txt", "%s.%s"],
        ),
    ],
)
def test_what_must_be_kept_is_found_and_ordinary_words_are_not(protector, text, expected):
    assert [span.text for span in protector.spans(text)] == expected


@pytest.mark.parametrize(
    ("source", "good", "bad"),
    [
        ("卖328元", ["sells for 328 yuan"], ["38 yuan", "3280 yuan", "328.5 yuan", "-328 yuan", "328 or 1999"]),
        ("3月的21个", ["twenty-one in March", "the 21st of 3"], ["twenty in March", "21 in May"]),
        ("3万人", ["30,000 people", "30 thousand people"], ["3 people"]),
        ("-5度", ["-5 degrees"], ["5 degrees"]),
        ("%d个%s", ["%d of %s"], ["%s of %d", "%d of %s %s", "%d"]),
        ("%1$d个%2$s", ["%2$s of %1$d"], ["%2$s"]),
        ("<b>好</b>", ["<b>good</b>"], ["</b>good<b>"]),
        ("找Tom", ["Find Tom."], ["Find Tommy."]),
        ("好", ["good"], ["good %s", "{x}"]),
    ],
)
def test_a_translation_passes_only_if_it_keeps_everything_and_invents_nothing(source, good, bad):
    assert [text for text in good + bad if keeps(CHINESE.spans(source), text)] == good
