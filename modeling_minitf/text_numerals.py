"""One number: its value, however it is written, and its form in another language."""

from collections import Counter
from decimal import Decimal
from typing import NamedTuple

import regex

HAN_DIGITS = dict(zip("零〇一二两三四五六七八九", (0, 0, 1, 2, 2, 3, 4, 5, 6, 7, 8, 9), strict=True))
SCALES = {"十": 10, "百": 100, "千": 1000, "万": 10**4, "亿": 10**8, "兆": 10**12}
SCALES |= {"hundred": 100, "thousand": 1000, "million": 10**6, "billion": 10**9, "trillion": 10**12}
MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
CARDINALS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety""".split()  # noqa: SIM905
ORDINALS = """zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth
    fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth thirtieth""".split()  # noqa: SIM905
ONE_WORD = [*range(20), *range(20, 100, 10)]
WORDS = {word: value for words in (CARDINALS, ORDINALS) for word, value in zip(words, ONE_WORD, strict=False)}
IMPLIED = {"both": 2, "twice": 2, "couple": 2, "pair": 2, "twins": 2, "once": 1, "decade": 10, "dozen": 12}
IMPLIED |= {month.lower(): number for number, month in enumerate(MONTHS, 1)}

# Traditional, financial and full-width forms, and what they are read as.
PLAIN_FORMS = str.maketrans(
    "兩倆萬億點負幾餘個對歲塊號時鐘週圓鎊歐韓幣噸釐畝頃攝壹贰貳叁柒捌玖佰仟０１２３４５６７８９．％：／－−～＋",
    "两两万亿点负几余个对岁块号时钟周圆镑欧韩币吨厘亩顷摄一二二三七八九百千0123456789.%:/--~+",
)
WIDE_COMMA = regex.compile(r"(?<=[０-９])，(?=[０-９]{3})")
NUMERAL = f"[{''.join(HAN_DIGITS)}十百千万亿]"
# These financial numerals are also parts of ordinary words, such as 大陆 and 收拾.
FINANCIAL = {"肆": "四", "伍": "五", "陆": "六", "陸": "六", "拾": "十"}
NEIGHBOUR = f"{NUMERAL}|[肆伍陆陸拾]"
IN_A_NUMBER = regex.compile(
    rf"(?<![大登着内收捡队入退落放])[肆伍陆陸拾](?={NEIGHBOUR}| *点)|(?<={NEIGHBOUR}|分 *之)[肆伍陆陸拾](?![军地续])"
)

DIGIT = f"[{''.join(HAN_DIGITS)}]"
ARABIC = r"(?:\d{1,3}(?:,\d{3}){1,6}(?!\d)|\d{1,18})(?:\.\d{1,12})?"
SCALE = rf"(?:十|百(?!分[比点率数号位]|[货姓])|千(?![米克瓦卡伏赫焦])|[万亿]|兆(?={DIGIT}|\d))"  # 千米 is a kilometre
MORE = r"(?:\ ?[多余几](?=[万亿]))"
CHINESE = rf"""(?:
    (?>{ARABIC}{MORE}?\ ?{SCALE}{{1,3}}+零?){{1,6}}(?:\d{{1,4}}(?![\d.,]))?
  | (?:{DIGIT}|十|[百千](?={DIGIT}(?!\p{{Han}})))(?:{DIGIT}|{SCALE}|{MORE}){{0,40}}+ )"""
TERM = regex.compile(rf"[\d.]+|{'|'.join([*HAN_DIGITS, *SCALES])}")

BELOW_100 = (
    rf"(?:(?:{'|'.join(CARDINALS[20:])})[-\ ](?:{'|'.join(CARDINALS[1:10] + ORDINALS[1:10])})|{'|'.join(WORDS)})\b"
)
IN_WORDS = regex.compile(
    rf"\b(?:{BELOW_100}|a(?=\ (?:hundred|thousand|[mb]illion)))"
    rf"(?:\ (?:hundred|thousand|[mb]illion)\b(?:(?:\ and)?\ {BELOW_100})?)*",
    regex.IGNORECASE,
)
IN_DIGITS = r"(?:(?<![\p{Latin}\d%.-])-)?\d+(?:(?:[.,:/-]|[\xa0\u202f](?=\d{3}(?!\d)))\d+)*"
IN_A_TRANSLATION = regex.compile(
    rf"(?P<chinese>{CHINESE})|(?P<digits>{IN_DIGITS})(?:\ (?P<scale>thousand|[mb]illion|trillion)\b)?", regex.VERBOSE
)


class Separators(NamedTuple):
    decimal: str
    thousands: str


SEPARATORS = dict.fromkeys("ca da de el es hr id is it nl pt ro sl sr tr vi".split(), Separators(",", "."))  # noqa: SIM905
SEPARATORS |= dict.fromkeys("bg cs et fi fr hu lt lv nb nn no pl ru sk sv uk".split(), Separators(",", "\xa0"))  # noqa: SIM905


def separators_of(language: str) -> Separators:
    return SEPARATORS.get(language, Separators(".", ","))


def plain_forms(text: str) -> str:
    """One character for one, so that places stay as they are."""
    text = WIDE_COMMA.sub(",", text).translate(PLAIN_FORMS)
    return IN_A_NUMBER.sub(lambda match: FINANCIAL[match[0]], text)


def read_digits(written: str, language: str) -> Decimal | None:
    """The value of 1,250.5, or in German of 1.250,5. A version, a date or a time has none."""
    decimal, thousands = map(regex.escape, separators_of(language))
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands}\xa0\u202f]\d{{3}})+"
    found = regex.fullmatch(rf"(-?)({grouped}|0|[1-9]\d*)(?:{decimal}(\d+))?", written)
    if not found:
        return None
    sign, whole, decimals = found.groups()
    return Decimal(sign + regex.sub(r"\D", "", whole) + (f".{decimals}" if decimals else ""))


def read_chinese(written: str) -> Decimal | None:
    """三万五, 3.5万 and 三点五万 are all 35000. Numerals that make no number, such as 三四百, give None."""
    spelled = regex.sub(rf"点({DIGIT}+)", lambda match: f"点{digit_by_digit(match[1])}", written.replace(",", ""))
    if "点" not in spelled:
        return add_up(TERM.findall(spelled))
    whole, decimals, scales = regex.fullmatch(r"(.*)点(\d+)(.*)", spelled).groups()
    value = add_up(TERM.findall(whole))
    return None if value is None else add_up([f"{value:f}.{decimals}", *scales])


def digit_by_digit(written: str) -> str:
    return "".join(str(HAN_DIGITS.get(digit, digit)) for digit in written)


def add_up(terms: list[str]) -> Decimal | None:
    """A scale multiplies all that stands before it and is smaller: 三千五百万 is (3000 + 500) times 10,000."""
    amounts: list[Decimal] = []
    previous = "零"
    for term in terms:
        after_a_digit = previous not in SCALES and previous not in "零〇"
        if term not in SCALES:
            if after_a_digit:
                return None
            amounts.append(Decimal(HAN_DIGITS.get(term, term)))
        elif after_a_digit or (amounts and SCALES[term] >= 10**4) or (term.isascii() and amounts):
            scaled = amounts.pop()
            while amounts and amounts[-1] < SCALES[term]:
                scaled += amounts.pop()
            amounts.append(scaled * SCALES[term])
        elif SCALES.get(previous, 10**4) > SCALES[term]:  # 一万零十 leaves out the 一 of 一十
            amounts.append(Decimal(SCALES[term]))
        else:
            return None
        previous = term
    if len(terms) > 1 and terms[-2] in "百千万亿" and terms[-1] not in SCALES and len(terms[-1]) == 1:
        amounts[-1] *= SCALES[terms[-2]] // 10  # 三万五 is short for 三万五千
    return sum(amounts, Decimal(0))


def read_words(written: str) -> Decimal:
    """Of a match of IN_WORDS."""
    terms: list[str] = []
    for word in regex.findall(r"(?!and\b)\b\w+", written.casefold()):
        if word in SCALES:
            terms.append(word)
        elif terms and terms[-1] not in SCALES:  # the "one" of "twenty-one"
            terms[-1] = str(int(terms[-1]) + WORDS.get(word, 1))
        else:
            terms.append(str(WORDS.get(word, 1)))
    return add_up(terms) or Decimal(0)


def write_digits(value: Decimal, language: str, grouped: bool) -> str:
    decimal, thousands = separators_of(language)
    return f"{value:,f}".translate({ord("."): decimal, ord(","): thousands if grouped else ""})


def write(value: Decimal, language: str, in_words: bool = False) -> str:
    """As the language would: 30,000 and 3.5 million, or 3万. `in_words` is for a small whole number in English."""
    if language == "en" and in_words and value in ONE_WORD:
        return CARDINALS[ONE_WORD.index(int(value))]
    for scale in {"en": (" trillion", " billion", " million"), "zh": ("亿", "万")}.get(language, ()):
        size = SCALES[scale.strip()]
        decimals = 5 if size > 10**8 else 2  # 26.043 billion is easier to read than its digits, and 1.505 million isn't
        if size <= abs(value) and value % (size // 10**decimals) == 0:
            return f"{(value / size).normalize():f}{scale}"
    return write_digits(value.normalize(), language, grouped=language == "en")


def key_of(value: Decimal | int) -> str:
    """The one spelling by which values are compared."""
    return f"{Decimal(value).normalize():f}"


def numbers_in(text: str, language: str) -> list[str]:
    """The keys of those that are written in digits or in Chinese. One without a value, such as 14:35, is its own."""
    keys = []
    for match in IN_A_TRANSLATION.finditer(plain_forms(text)):
        value = read_chinese(match["chinese"]) if match["chinese"] else read_digits(match["digits"], language)
        keys.append(match[0] if value is None else key_of(value * SCALES.get(match["scale"], 1)))
    return keys


def facts_in(text: str, language: str) -> Counter[str]:
    """What a translation can be read to hold: its words and signs, and its numbers in whatever form."""
    numbers = numbers_in(text, language)
    compounds = [regex.split("[:/-]", key) for key in numbers if regex.search(r"\d[:/-]", key)]
    parts = [part.lstrip("0") or "0" for compound in compounds for part in compound]
    words = regex.findall(r"\p{Latin}+|[%°\p{Sc}]", text.lower())
    singular = [word.removesuffix("s") for word in words]
    implied = [str(IMPLIED[word]) for word in words if word in IMPLIED]
    denominators = [str(WORDS[word[:-1]]) for word in words if word.endswith("s") and word[:-1] in ORDINALS]
    spelled = [key_of(read_words(match[0])) for match in IN_WORDS.finditer(text)]
    return Counter(numbers + parts + singular + implied + denominators + spelled)
