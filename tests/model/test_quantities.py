from decimal import Decimal

import cn2an
import pytest
from hypothesis import given
from hypothesis import strategies as st

from modeling_minitf.text_numerals import plain_forms, read_chinese
from modeling_minitf.text_quantities import Languages, find_quantities, not_understood

ZH_EN = Languages("zh", "en")


def readings(text, languages=ZH_EN):
    return [each.reading.text for each in find_quantities(text, Languages(*languages))]


@given(st.integers(0, 10**15) | st.integers(0, 99_999), st.sampled_from(["low", "up"]))
def test_any_whole_number_is_read_as_cn2an_writes_it(value, form):
    assert read_chinese(plain_forms(f"{cn2an.an2cn(value, form)}点零")) == value


@given(st.decimals(-9999, 9999, places=2).filter(lambda value: value % 1))
def test_any_signed_decimal_is_read_as_cn2an_writes_it(value):
    [text] = readings(f"是{cn2an.an2cn(str(value.normalize()))}。")
    assert Decimal(text.replace(",", "")) == value


READINGS = """
    3万 30,000; 3.5亿 350 million; 1亿2000万 120 million; 三万五 35,000
    260.43亿 26.043 billion; 11383.9亿 1.13839 trillion; 150.5万 1,505,000
    一百零五 105; 两千零八 2,008; 一万零十二 10,012
    十五 fifteen; 十五点七 15.7; 负10000 -10,000; 零下五 -5; 10多万 over 100,000; 二十几 over twenty; 肆佰陸拾 460
    １２．５ 12.5; ４，５６５ 4,565; -1,250.50 -1,250.50; 007 007; 一九八七 1987; 14:35 14:35; 半百 fifty
    百分之三点五 3.5%; 百分之百 100%; 千分之二 0.2%; 三成 30%; 三成半 35%
    七八成 70–80%; 六个百分点 six percentage points
    打七折 30% off; 75折 25% off; 打对折 50% off
    三分之二 two thirds; 四分之三 three quarters; 3又16分之5 3 5/16
    8到9万元 80,000 to 90,000 yuan; 2-3万元 20,000 to 30,000 yuan; 5000到1万 5000 to 10,000; 三四百 300 or 400
    一米六五 1.65 meters; 三块五 3.50 yuan; 五毛钱 0.50 yuan; 5公里 5 kilometers; 1美元 1 dollar; 100块 100 yuan
    三年半 three and a half years; 两个半 two and a half; 下午两点一刻 2:15 pm; 4点半 4:30; 十二点三十 12:30
    晚上12点 12 am; 十月一日 October 1; 2024年3月5日 March 5, 2024; 1987年 1987; 十二月 December
"""


@pytest.mark.parametrize("case", [each.strip() for line in READINGS.strip().splitlines() for each in line.split(";")])
def test_a_quantity_is_read_whole_with_its_value_and_its_unit(case):
    written, expected = case.split(" ", 1)
    assert readings(f"是{written}。") == [expected]
    assert not not_understood(written, ZH_EN)


@pytest.mark.parametrize(
    "text", ["千万不要", "万一他来", "十分好", "一点点", "星期三天气", "统一思想", "大陆一些", "几百万人"]
)
def test_a_numeral_inside_a_word_is_no_quantity(text):
    assert readings(text) == not_understood(text, ZH_EN) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("三点一起去", ["three"]),
        ("周一十点", ["ten"]),
        ("三块五一斤", ["3.50 yuan"]),
        ("两块蛋糕", ["two"]),
        ("3元素", ["3"]),
        ("2000年前", ["2000"]),
        ("老三成了医生", []),
    ],
)
def test_a_quantity_takes_nothing_from_the_next_word(text, expected):
    assert readings(text) == expected


@pytest.mark.parametrize("text", ["五十千", "三千 八百", "二分 之一", "百分之15k", "七成 六", "八三个"])
def test_what_looks_like_a_quantity_and_is_not_read_is_reported(text):
    assert not_understood(f"有{text}。", ZH_EN)


@pytest.mark.parametrize(
    ("text", "languages", "expected"),
    [
        ("wiegt 1,250 kg", ("de", "en"), "1.250"),
        ("kostet 1.250,50", ("de", "en"), "1,250.50"),
        ("weighs 1,250.5 kg", ("en", "de"), "1.250,5"),
        ("weighs 1,250 kg", ("en", "fr"), "1\xa0250"),
        ("in Python 3.11", ("en", "de"), "3.11"),
        ("am 3.5.2024", ("de", "en"), "3.5.2024"),
        ("增长9.2 % ，", ("zh", "en"), "9.2%"),
        ("steigt um 9,2 %.", ("de", "en"), "9.2%"),
        ("5到8 %", ("zh", "en"), "5 to 8%"),
        ("有5 %s", ("zh", "en"), "5"),
        ("3万", ("zh", "de"), "30000"),
        ("3 million", ("en", "zh"), "300万"),
    ],
)
def test_separators_and_scales_follow_the_target_language(text, languages, expected):
    assert readings(text, languages) == [expected]
