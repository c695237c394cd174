import pytest

from modeling_minitf.text_protected import CJK, Protector

CHINESE, ENGLISH = (
    Protector(CJK, ("zh", "en"), {}, {}),
    Protector(r"\p{Latin}", ("en", "zh"), {"File menu": "文件菜单", "file": "文件"}, {}),
)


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
        (CHINESE, "千万不要走5千米，三四百人", ["5 kilometers", "300 or 400"]),
        (CHINESE, "如果 a > 10 或 b <= 2，不能有 # 和 *", ["a > 10", "b <= 2", "#", "*"]),
        (CHINESE, "看/etc/hosts和/etc/passwd文件", ["/etc/hosts", "/etc/passwd"]),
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
        (
            "卖328元",
            ["sells for 328 yuan", "¥328"],
            ["$328", "328 dollars", "38 yuan", "3280 yuan", "328.5 yuan", "-328 yuan", "328 or 1999"],
        ),
        ("3月的21个", ["twenty-one in March", "the 21st of 3"], ["twenty in March", "21 in May"]),
        ("3万人", ["30,000 people", "30 thousand people"], ["3 people"]),
        ("-5度", ["-5 degrees"], ["5 degrees"]),
        ("%d个%s", ["%d of %s"], ["%s of %d", "%d of %s %s", "%d"]),
        ("%1$d个%2$s", ["%2$s of %1$d"], ["%2$s"]),
        ("5公里", ["5 km", "five kilometres"], ["5 miles"]),
        ("三分之二", ["two-thirds", "2/3"], ["two students"]),
        ("4点半", ["half past four", "4:30"], ["4:00", "four"]),
        ("找Tom", ["Find Tom."], ["Find Tommy."]),
        ("好", ["good"], ["good %s", "{x}"]),
    ],
)
def test_a_translation_passes_only_if_it_keeps_everything_and_invents_nothing(source, good, bad):
    assert [text for text in good + bad if CHINESE.keeps(CHINESE.spans(source), text)] == good


@pytest.mark.parametrize(
    "thing",
    [
        *("%<PRIu64>", "%L1", "%(user.name)s", "%(姓名)s", "{count: >5}", "%<count>d", "%Y", "[%s]", "[X3X]", "(&C)"),
        *("E:\\照片\\生日.jpg", "/srv/图书/小说", "https://example.com/wiki/北京#历史", ":ref:`start`", "[[首页]]"),
        *(
            "{{< note 提示 >}}",
            ":smile:",
            "$a \\times b$",
            '<span translate="no">书</span>',
            "<code>书</code>",
            "<file>",
        ),
    ],
)
def test_what_is_not_language_is_one_span_byte_for_byte(thing):
    assert [span.text for span in CHINESE.spans(f"请看 {thing}，好吗？")] == [thing]
