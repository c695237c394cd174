import pytest

from minitf_hub.translating.translator import lost, share_kept


@pytest.mark.parametrize(
    ("source", "translation", "missing"),
    [
        ("见 https://example.com/a?b=1。", "See https://example.com/a?b=1.", []),
        ("<b>%s</b>有%1$d个{name}", "%s has {name}", ["<b>", "</b>", "%1$d"]),
        ("１２个，共1000元，3.14", "12 for 1,000 yuan, 3.1", ["3.14"]),
        ("%s和%s", "%s and", ["%s"]),
        ("第3页", "page 33", ["3"]),
        ("50%的%PRODUCTNAME", "50% of %PRODUCTNAME", []),
    ],
)
def test_what_a_translation_lost_is_listed(source, translation, missing):
    assert lost(source, translation) == missing


def test_the_share_kept_counts_items_and_is_none_without_any():
    assert share_kept(["1 2 3", "%s"], ["1 2", "%s"]) == 0.75
    assert share_kept(["好"], ["good 5"]) is None
