"""The value of a number, however it is written, and its form in another language."""

from collections import Counter
from decimal import Decimal

import regex

HAN_DIGITS = dict(zip("零〇一二两兩三四五六七八九", (0, 0, 1, 2, 2, 2, 3, 4, 5, 6, 7, 8, 9), strict=True))
UNITS = {"十": 10, "百": 100, "千": 1000, "万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8}
UNITS |= {"thousand": 1000, "million": 10**6, "billion": 10**9, "trillion": 10**12}
MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
CARDINALS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety""".split()  # noqa: SIM905
ORDINALS = """zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth
    fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth thirtieth""".split()  # noqa: SIM905
SMALL = [*range(20), *range(20, 100, 10)]
WORDS = {word: value for words in (CARDINALS, ORDINALS) for word, value in zip(words, SMALL, strict=False)}
WORDS |= {month: number for number, month in enumerate(MONTHS, 1)}

DIGIT, ONE_TO_NINE = f"[{''.join(HAN_DIGITS)}]", "[一二两兩三四五六七八九]"
UNIT = "(?:[万萬亿億]|千(?![米克瓦卡伏赫焦])|百(?![分货貨姓]))"  # 千米 is a kilometre, and 百分 a percentage
AMOUNT = r"\d{1,15}(?:,\d{3}){0,5}(?:\.\d{1,9})?"
# 一 to 十 alone are parts of too many words to be told from them, so they are left to the model.
NUMBER = rf"""
    (?<![\d十{"".join(HAN_DIGITS)}])(?P<month>0?[1-9]|1[0-2]|十[一二])\ ?月份?
  | (?:百分之)?(?:(?<![\p{{Latin}}\d%])[-−])?[$€£¥￥]?
    (?: (?:{AMOUNT}\ ?[多余]?{UNIT}{{1,2}}){{1,4}}(?:\d{{1,4}}(?![\d.,]))?
      | {AMOUNT}\ (?:thousand|[mb]illion|trillion)\b
      | \d+(?:[.,:/．：-]\d+)* ) [%％]?
  | (?<![十百千万萬亿億几幾数數{"".join(HAN_DIGITS)}])
    (?: 百分之[十百{"".join(HAN_DIGITS)}]{{1,3}}(?:[点點]{DIGIT}{{1,4}})?
      | {DIGIT}{{4}}(?=年)
      | (?:十{ONE_TO_NINE}?{UNIT}|{ONE_TO_NINE}(?:十|{UNIT}))(?:{DIGIT}|十|{UNIT}){{0,20}}+(?![几幾])
      | 十{ONE_TO_NINE}(?!{DIGIT}) )
"""
CURRENCIES = {"元": "yuan", "块钱": "yuan", "人民币": "yuan", "日元": "yen", "日圆": "yen", "韩元": "won"}
CURRENCIES |= {"美元": "dollars", "美金": "dollars", "欧元": "euros", "英镑": "pounds"}
CURRENCIES |= {"港元": "Hong Kong dollars", "港币": "Hong Kong dollars"}
CURRENCY = regex.compile(rf" ?({'|'.join(CURRENCIES)})(?![素旦宵年件组首老气])(?:钱|人民币)?")
NUMBERS = regex.compile(NUMBER, regex.VERBOSE)
PARTS = regex.compile(r"(百分之)?([-−]?)([$€£¥￥]?)(.+?)(%?)")
TERMS = regex.compile(rf"[\d.]+|{'|'.join([*HAN_DIGITS, *UNITS])}")
TENS, ANY_WORD = "|".join(CARDINALS[20:]), f"(?i:{'|'.join(CARDINALS + ORDINALS)})|{'|'.join(MONTHS)}"
IN_WORDS = regex.compile(rf"\b(?:(?P<tens>(?i:{TENS}))[- ])?(?P<word>{ANY_WORD})\b|(?P<han>十|{DIGIT})")


def parse(written: str) -> tuple[str, str, str]:
    """What stands before a number, its digits, and what stands after it. 3万 and 三万 give 30000, and 14:35 itself."""
    narrow = "".join(
        str(int(char)) if char.isdecimal() else char for char in written.translate(str.maketrans("．：％", ".:%"))
    )
    per_hundred, sign, currency, body, percent = PARTS.fullmatch(narrow).groups()
    after = "%" if per_hundred or percent else "+" * bool(regex.search("[多余]", body))
    before, body = "-" * bool(sign) + currency, body.replace("点", ".").replace("點", ".")
    if regex.fullmatch(r"[\d.,:/-]+", body):
        return before, body.replace(",", "") if regex.fullmatch(r"\d{1,3}(,\d{3})+(\.\d+)?", body) else body, after
    whole, _, decimals = body.partition(".") if per_hundred else (body, "", "")
    if regex.fullmatch(f"{DIGIT}{{2,}}", whole):  # a year, digit by digit
        return before, spelled(whole), after
    return (
        before,
        f"{add_up(TERMS.findall(whole.replace(',', ''))).normalize():f}.{spelled(decimals)}".rstrip("."),
        after,
    )


def spelled(digits: str) -> str:
    return "".join(str(HAN_DIGITS.get(digit, digit)) for digit in digits)


def add_up(terms: list[str]) -> Decimal:
    """A unit multiplies all that stands before it and is smaller: 三千五百万 is (3000 + 500) times 10,000."""
    amounts: list[Decimal] = []
    for term in terms:
        if term in UNITS:
            scaled = [amounts.pop()] if amounts else [Decimal(1)]
            while amounts and amounts[-1] < UNITS[term]:
                scaled.append(amounts.pop())
            amounts.append(sum(scaled, Decimal(0)) * UNITS[term])
        else:
            amounts.append(Decimal(HAN_DIGITS.get(term, term)))
    if len(terms) > 2 and terms[-2] in UNITS and terms[-1] not in UNITS and len(terms[-1]) == 1:
        amounts[-1] *= UNITS[terms[-2]] // 10  # 三万五 is short for 三万五千
    return sum(amounts, Decimal(0))


def value_of(written: str) -> str:
    if written.endswith(("月", "份")):
        return str(int(parse(written.rstrip("月份 "))[1]))
    before, digits, _ = parse(written)
    return "-" * before.startswith("-") + digits


def render(written: str, language: str) -> str:
    """Digits stay as they are written. A number in words or with a unit is written as the language would."""
    if regex.search("月份?$", written):
        return MONTHS[int(value_of(written)) - 1] if language == "en" else written
    before, digits, after = parse(written)
    if not regex.search(r"[\p{L}〇]", written.removeprefix("百分之")):
        return written if written.isascii() else before + digits + after
    value, in_han = Decimal(digits), not regex.search(r"\d", written)
    if language == "en" and in_han and value in SMALL and not after:
        return CARDINALS[SMALL.index(int(value))]
    for unit in {"en": (" trillion", " billion", " million"), "zh": ("亿", "万")}.get(language, ()):
        if value >= (size := UNITS[unit.strip()]) and value % (size // 100) == 0:
            return f"{before}{(value / size).normalize():f}{unit}{after}"
    grouped = language == "en" and not regex.fullmatch(f"{DIGIT}+", written)
    return f"{before}{value:{',' * grouped}f}{after}"


def values_in(text: str) -> Counter[str]:
    """Every value that a translation can be read to hold. One below 100 may be a word, a month or a part of a time."""
    values = Counter(value_of(match[0]) for match in NUMBERS.finditer(text))
    parts = [part.lstrip("0") for value in values.elements() if ":" in value for part in value.split(":")]
    for match in IN_WORDS.finditer(text):
        tens, word = (match["tens"] or "zero").lower(), match["word"] or ""
        parts.append(
            parse(match["han"])[1] if match["han"] else str(WORDS[tens] + WORDS.get(word, WORDS.get(word.lower(), 0)))
        )
    return values + Counter(parts)
