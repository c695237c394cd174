"""A grammar of quantities: numbers with their units, ranges, fractions, discounts, dates and times.

Each rule is a pattern, and a function that says what its match is in the target language. At each place the rule with
the longest match wins. Those that need words are for English, and for other targets the model translates the words.
"""

from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import NamedTuple

import regex

from .text_numerals import (
    ARABIC,
    CHINESE,
    DIGIT,
    IN_DIGITS,
    MONTHS,
    NUMERAL,
    ORDINALS,
    SCALES,
    digit_by_digit,
    key_of,
    plain_forms,
    read_chinese,
    read_digits,
    separators_of,
    write,
    write_digits,
)


class Languages(NamedTuple):
    source: str
    target: str


class Reading(NamedTuple):
    kind: str  # number, amount (with its unit), discount, day, period (a month or a year) or time
    text: str  # in the target language
    facts: tuple[str, ...]  # what any other wording has to hold. Each lists its alternatives: "30|half"
    small: bool = False  # a model knows it as a word, so it is only checked


class Quantity(NamedTuple):
    start: int
    end: int
    reading: Reading


class Unit(NamedTuple):
    one: str
    many: str
    fact: str


def units(table: str) -> dict[str, Unit]:
    """Each line has a unit's Chinese names, its English one, and other ways to write that."""
    found: dict[str, Unit] = {}
    for line in regex.split(r"[;\n]", table.strip()):
        names, english, *others = (cell.strip() for cell in line.split(","))
        one, _, many = english.partition("/")
        many = many or f"{one}s"
        fact = "|".join(word.split()[-1].lower().removesuffix("s") for word in (one, many, *others))
        found |= dict.fromkeys(names.split(), Unit(one, many, fact))
    return found


UNITS = units("""
    元 块 块钱 元钱 元人民币 人民币, yuan/yuan, rmb, ¥; 日元 日圆, yen/yen, ¥; 韩元, won/won; 欧元, euro, €
    美元 美金, dollar, $; 港元 港币, Hong Kong dollar, $; 英镑, pound, £
    公里 千米, kilometer, kilometre, km; 米 公尺, meter, metre, m; 厘米 公分, centimeter, centimetre, cm
    毫米, millimeter, millimetre, mm; 英里, mile; 英尺, foot/feet, ft; 英寸, inch/inches
    平方米 平米, square meter, metre, m; 平方公里, square kilometer, kilometre, km; 立方米, cubic meter, metre, m
    公顷, hectare; 亩, mu/mu; 公斤 千克, kilogram, kilo, kg; 克, gram, g; 毫克, milligram, mg; 吨, ton, tonne
    斤, jin/jin, catty, catties; 磅, pound, lb; 升 公升, liter, litre, l; 毫升, milliliter, millilitre, ml
    摄氏度, degree Celsius/degrees Celsius, degree, °; 个百分点, percentage point; 打, dozen/dozen
""")
DURATIONS = units("年, year; 天, day; 周, week; 岁, year old/years old, year; 小时, hour; 倍, time")
HALVES_OF_THE_DAY = dict.fromkeys(("凌晨", "清晨", "早上", "早晨", "上午"), "am")
HALVES_OF_THE_DAY |= dict.fromkeys(("中午", "下午", "傍晚", "晚上"), "pm")
MEASURE_WORDS = (
    "个本只条张位名件次天年岁人辆杯瓶双对家种点号页层倍块台支头匹份间座部首门口篇棵把片封遍周课章楼节场句栋架艘颗"
)

# The parts of the rules.
UNIT = (
    rf"(?P<unit>{'|'.join(sorted(UNITS, key=len, reverse=True))})(?![素旦宵件组首老气饭服隆级到高职学算电开球工字扫])"
)
# Before anything else, 三点一 may be three o'clock and the start of a word, such as 一起.
DECIMALS = rf"点{DIGIT}{{1,12}}+(?![十刻]|分(?!之))(?:[万亿]+|(?<!点[一两])|(?=\P{{Han}}|$|[个倍折成度米公千元美]))"
UNSIGNED = rf"(?:{CHINESE}(?:{DECIMALS})?|{ARABIC}(?![.:/-]?\d)|(?<![\w.])\.\d{{1,12}})"
NUMBER = rf"(?:(?:(?<![胜欺辜抱背担自])负|零下|(?<![\p{{Latin}}\d%-])-)?{UNSIGNED})"
PERCENT = r"(?P<percent>%|[ \xa0\u202f]%(?![!-~](?<![.,;:!?)])|\.\d))?"  # after a space, %s and %.2f are placeholders
RANGE = rf"(?P<low>{UNSIGNED}|{ARABIC}(?=-))\ ?[到至~–—-]\ ?(?P<high>{UNSIGNED}){PERCENT}"
UP_TO_59 = rf"(?:\d{{1,2}}|[二三四五]?十{DIGIT}?|零?{DIGIT})"
YEAR = rf"(?P<year>(?:1\d|20)\d\d|[一二]{DIGIT}{{3}})\ ?年"
# Numerals that belong to a word. 统一 is "to unify", and 万一 is "in case".
IDIOMS = regex.compile(
    r"(?<=星期|礼拜|周)[一二三四五六](?![百千万]|十(?!.?点))|(?<=[唯统同专]|(?<!分 *)之)一"
    rf"|(?<!{NUMERAL}|\d|[多余几点] ?)(?:万一|[千万]万(?!分之)|一一|十分(?![之钟]))(?![十百千万亿])"
    rf"|(?<!{NUMERAL})(?:一点一[点滴]|一块[儿去]|一打开|一毛不拔)"
    r"|一五一十|三三两两|七七八八|乱七八糟|十有八九|千千万万|成千上万|十万火急|九牛一毛|三天两头|接二连三|独一无二"
)

Rule = Callable[[regex.Match[str], Languages], Reading | None]
RULES: list[tuple[regex.Pattern[str], Rule, bool]] = []


def rule(pattern: str, needs_english: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.append((regex.compile(pattern, regex.VERBOSE), function, needs_english))
        return function

    return register


class NotANumber(ValueError):
    """The numerals fit a rule's pattern, but have no value."""


def value_of(written: str) -> Decimal:
    unsigned = regex.sub("^(?:负|零下|-)", "", written)
    if (value := read_chinese(unsigned)) is None:
        raise NotANumber
    return value if unsigned == written else -value


def number_reading(written: str, language: str, more: bool = False) -> Reading:
    """Digits stay as they are. 二十多 is more than twenty."""
    value = value_of(written)
    in_digits = bool(regex.search(r"\d", written))
    text = write(value, language, in_words=not in_digits)
    if regex.fullmatch(f"-?{ARABIC}", written) and not regex.match(r"-?0\d", written):
        text = write_digits(Decimal(written.replace(",", "")), language, grouped="," in written)
    if more or regex.search("[多余几]", written):
        text = f"over {text}" if language == "en" else f"{text}+"
    return Reading("number", text, (key_of(value),))


def with_unit(number: Reading, unit: Unit) -> Reading:
    name = unit.one if number.text in ("1", "one") else unit.many
    return Reading("amount", f"{number.text} {name}", (*number.facts, unit.fact))


def percentage(value: Decimal, language: str) -> Reading:
    return Reading("number", f"{write_digits(value.normalize(), language, False)}%", (key_of(value), "%|percent|cent"))


@rule(rf"(?P<sign>-(?=[$€£¥￥]))?(?P<currency>[$€£¥￥]?)(?P<digits>{IN_DIGITS}|(?<![\w.])-?\.\d+){PERCENT}")
def digits(match: regex.Match[str], languages: Languages) -> Reading:
    """Only the separators change: German 1.250,5 is English 1,250.5. A version or a section keeps its point."""
    written = match["digits"]
    value = read_digits(written, languages.source)
    source, target = map(separators_of, languages)
    before = match.string[max(0, match.start() - 12) : match.start()]
    is_label = regex.fullmatch(r"\d+\.\d\d?", written) and regex.search(
        r"(?:\p{Lu}\w+|version|section|版本) ?$", before
    )
    text = written
    if value is not None and source != target and not is_label:
        text = write_digits(
            value, languages.target, grouped=not regex.fullmatch(rf"-?\d+(\{source.decimal}\d+)?", written)
        )
    whole = f"{match['sign'] or ''}{match['currency']}{text}{'%' if match['percent'] else ''}"
    return Reading("number", whole, (written if value is None else key_of(value),))


@rule(rf"(?P<currency>[$€£¥]?)(?P<number>{ARABIC})\ (?P<scale>thousand|[mb]illion|trillion)\b")
def english_scale(match: regex.Match[str], languages: Languages) -> Reading:
    value = value_of(match["number"]) * SCALES[match["scale"]]
    return Reading("number", match["currency"] + write(value, languages.target), (key_of(value),))


@rule(rf"(?P<currency>[$€£¥￥]?)(?P<number>{NUMBER})(?P<more>(?<=[十百千万亿0])零?[多余几](?![么少乎数]))?{PERCENT}")
def number(match: regex.Match[str], languages: Languages) -> Reading | None:
    """一 to 十 are parts of many words, so they count only before a measure word, or as the whole text."""
    written = match["number"]
    if written == "一" and match.end() == match.end("number") and len(match.string) > 2:
        return None  # it is "a", or a part of a word
    if len(written) > 1 and regex.fullmatch(rf"{DIGIT}{{3,}}", written):  # a room or a telephone, digit by digit
        return Reading("number", digit_by_digit(written), (digit_by_digit(written),))
    reading = number_reading(written, languages.target, bool(match["more"]))
    if match["percent"]:
        return percentage(value_of(written), languages.target)
    if len(written) > 1 or written.isdigit() or match["more"]:
        return reading._replace(text=match["currency"] + reading.text)
    rest = match.string[match.end() : match.end() + 3]
    is_counting = regex.match(rf"[{MEASURE_WORDS}]|小时|分钟|秒|星期", rest)
    if match.start() == 0 and (not rest or (len(rest) == 1 and rest in "只个本条张双")):
        return reading
    return (
        reading._replace(small=True) if is_counting and written not in "一零〇" and languages.target == "en" else None
    )


@rule(rf"(?P<number>{NUMBER})(?P<more>[多余])?\ ?{UNIT}", needs_english=True)
def amount(match: regex.Match[str], languages: Languages) -> Reading | None:
    if match["unit"] == "打" and regex.match(r"\d|[一二]打(?!$)", match.string[match.start() : match.end() + 1]):
        return None  # it is also "to hit", and "to call"
    is_a_sum = regex.match(r"(?<=[\d十百千万多]块)(?:$|\P{Han}|[就的了左吧吗呢一])", match.string, pos=match.end())
    if match["unit"] == "块" and not is_a_sum:
        return None  # it also counts pieces
    return with_unit(number_reading(match["number"], "en", bool(match["more"])), UNITS[match["unit"]])


@rule(rf"{RANGE}\ ?{UNIT}", needs_english=True)
@rule(rf"{RANGE}(?P<unit>)")
def from_to(match: regex.Match[str], languages: Languages) -> Reading | None:
    """Both ends share what follows the second: 8到9万元 is 80,000 to 90,000 yuan."""
    low, high = match["low"], match["high"]
    scale = regex.search("[十百千]?[万亿]+$|(?<=^.)[十百千]$", high)
    if scale and not regex.search("[万亿]", low):
        fitting = (scale[0][at:] for at in range(len(scale[0])) if value_of(low + scale[0][at:]) < value_of(high))
        low += next(fitting, "")
    if value_of(low) >= value_of(high) or not (scale or match["unit"] or regex.search("[到至]", match[0])):
        return None
    if match.string.endswith("从", 0, match.start()) and low == match["low"]:
        return None  # "from" goes with the model's own "to"
    first, second = (number_reading(end, languages.target) for end in (low, high))
    between = " to " if languages.target == "en" else "–"
    both = Reading(
        "number", f"{first.text}{between}{second.text}{'%' if match['percent'] else ''}", first.facts + second.facts
    )
    return with_unit(both, UNITS[match["unit"]]) if match["unit"] else both


@rule(rf"(?P<tens>[二三四五六七八九]?十)?(?P<low>{DIGIT})(?P<high>{DIGIT})(?P<scale>[十百千]?[万亿]?)(?:{UNIT})?", True)
def about(match: regex.Match[str], languages: Languages) -> Reading | None:
    """Neighbouring digits are an estimate: 三四百 is 300 or 400."""
    low, high = (number_reading((match["tens"] or "") + match[end] + match["scale"], "en") for end in ("low", "high"))
    if not 0 < value_of(match["high"]) - value_of(match["low"]) <= 2 or match["low"] in "零〇":
        return None
    either = Reading("number", f"{low.text} or {high.text}", low.facts + high.facts)
    if len(match[0]) == 2:
        return either._replace(facts=(f"{low.facts[0]}|{high.facts[0]}|few|several",), small=True)
    return with_unit(either, UNITS[match["unit"]]) if match["unit"] else either


@rule(
    rf"""(?P<minus>负)?(?:(?P<whole>{UNSIGNED})又)?(?P<below>{UNSIGNED}|[百千万]{{1,3}})
         分之(?P<above>{NUMBER}|百)(?P<more>[多几])?"""
)
def fraction(match: regex.Match[str], languages: Languages) -> Reading:
    """百分之五 is 5%, and 三分之二 two thirds."""
    above = value_of(match["above"]) * (-1 if match["minus"] and not match["whole"] else 1)
    below = value_of(match["below"]) if match["below"][0] not in "百千万" else value_of(f"一{match['below']}")
    if match["below"][0] in "百千万" and not match["whole"]:
        reading = percentage(100 * above / below, languages.target)
        return reading._replace(text=f"over {reading.text}") if match["more"] and languages.target == "en" else reading

    text = f"{key_of(above)}/{key_of(below)}"
    facts: tuple[str, ...] = (f"{key_of(above)}|a" if above == 1 else key_of(above), key_of(below))
    if languages.target == "en" and 0 < above < below <= 10 and above % 1 == below % 1 == 0:
        part = {2: "half", 4: "quarter"}.get(int(below), ORDINALS[int(below)])
        text = f"{write(above, 'en', in_words=True)} {part}{'s' if above > 1 else ''}"
        facts = ("half",) if below == 2 else (facts[0], f"{facts[1]}|{part}")
    if match["whole"]:
        whole = value_of(match["whole"]) * (-1 if match["minus"] else 1)
        text = f"{key_of(whole)} {key_of(above)}/{key_of(below)}"
        facts = (key_of(whole), *facts)
    return Reading("number", text, facts)


def tenths(written: str) -> Decimal:
    """七, 七五, 75 and 7.5 all count tenths. The result is in percent."""
    if regex.fullmatch(rf"{DIGIT}{{2}}|\d[1-9]", written):
        return Decimal(digit_by_digit(written))
    value = Decimal(5) if written in "对半" else value_of(written)
    if value > 10:
        raise NotANumber
    return 10 * value


@rule(
    rf"""(?:(?P<low>{DIGIT}|\d)[到至~-]?(?={DIGIT}|(?<!\d)\d))?(?P<tenths>{UNSIGNED}|半)\ ?成
         (?![为功员绩立长本就熟果年人品都分交了不])(?P<rest>半|[二三四五六七八九](?![{MEASURE_WORDS}十百千万])|一(?!\p{{Han}}))?"""
)
def share(match: regex.Match[str], languages: Languages) -> Reading:
    """三成 is 30%, and 三成半 35%."""
    value = Decimal(5) if match["tenths"] == "半" else tenths(match["tenths"])
    if match["rest"]:
        value += 5 if match["rest"] == "半" else value_of(match["rest"])
    reading = percentage(value, languages.target)
    if not match["low"]:
        return reading
    low = key_of(tenths(match["low"]))
    return Reading("number", f"{low}–{reading.text}", (low, *reading.facts))


@rule(rf"(?:打\ ?(?P<paid>对|{UNSIGNED}|半)|(?P<paid>{UNSIGNED}|半))\ ?折(?![磨腾叠断扇合射])", needs_english=True)
def discount(match: regex.Match[str], languages: Languages) -> Reading:
    """Chinese gives the share that is paid: 七折 is 30% off."""
    off = percentage(100 - tenths(match["paid"]), "en")
    return Reading("discount", f"{off.text} off", off.facts)


@rule(
    rf"(?P<meters>[一两二12])米(?P<decimals>{DIGIT}{{1,2}}|\d{{1,2}})(?![十百千万\d{MEASURE_WORDS}])",
    needs_english=True,
)
def height(match: regex.Match[str], languages: Languages) -> Reading:
    text = f"{digit_by_digit(match['meters'])}.{digit_by_digit(match['decimals'])}"
    return with_unit(Reading("number", text, (key_of(Decimal(text)),)), UNITS["米"])


@rule(
    rf"""(?:(?P<yuan>{UNSIGNED})[块元](?:(?P<tenths>{DIGIT}|\d)(?:[毛角]|(?![十百千万\d{MEASURE_WORDS}起共定样斤公米升]))
                                      |(?P<tenths>半))
           |(?P<tenths>{DIGIT}|\d)(?:毛(?![病衣巾不])|角(?=钱|{DIGIT}|\d)))
         (?:(?P<hundredths>{DIGIT}|\d)(?:分|(?![十百千万\d{MEASURE_WORDS}斤公米升])))?钱?""",
    needs_english=True,
)
def price(match: regex.Match[str], languages: Languages) -> Reading:
    """三块五 is 3.50 yuan."""
    cents = digit_by_digit(match["tenths"].replace("半", "五") + (match["hundredths"] or "0"))
    value = value_of(match["yuan"] or "0") + Decimal(f"0.{cents}")
    return with_unit(Reading("number", write_digits(value, "en", True), (key_of(value),)), UNITS["元"])


@rule(rf"(?P<whole>{UNSIGNED})(?:个半(?![球岛导])|(?P<unit>{'|'.join([*DURATIONS, *UNITS])})半(?![夜天径价]))", True)
def and_a_half(match: regex.Match[str], languages: Languages) -> Reading:
    whole = value_of(match["whole"])
    exact = key_of(whole + Decimal("0.5"))
    reading = Reading("number", f"{write(whole, 'en', in_words=True)} and a half", (f"half|{exact}",))
    return with_unit(reading, (DURATIONS | UNITS)[match["unit"]]) if match["unit"] else reading


@rule(r"半百")
def fifty(match: regex.Match[str], languages: Languages) -> Reading:
    return number_reading("五十", languages.target)


@rule(rf"{YEAR}(?![代级]|的?(?:历史|时间)|[多之以]?[前后](?!后)|[来间])", needs_english=True)
def year(match: regex.Match[str], languages: Languages) -> Reading:
    text = digit_by_digit(match["year"])
    return Reading("period", text, (text,))


@rule(
    rf"""(?:{YEAR}\ ?)?(?P<month>1[0-2]|0?[1-9]|十[一二]?|[一二三四五六七八九])\ ?月份?
         (?:\ ?(?P<day>{UP_TO_59})\ ?[日号])?""",
    needs_english=True,
)
def date(match: regex.Match[str], languages: Languages) -> Reading:
    text = MONTHS[int(value_of(match["month"])) - 1]
    parts = [key_of(value_of(match[part])) for part in ("month", "day") if match[part]]
    if match["day"]:
        text += f" {parts[1]}"
    if match["year"]:
        parts.append(digit_by_digit(match["year"]))
        text += f"{',' if match['day'] else ''} {parts[-1]}"
    is_small = len(parts) == 1 and not match["month"].isdigit()
    return Reading("day" if match["day"] else "period", text, tuple(parts), is_small)


@rule(
    rf"""(?:(?P<half>{"|".join(HALVES_OF_THE_DAY)})\ ?)?(?P<hour>{UP_TO_59})
         (?: \ ?[点时]\ ?(?: (?P<part>半|[一三]刻) | (?P<minutes>{UP_TO_59})\ ?分(?!之)钟?
                       | (?<=点)(?P<minutes>[0-5]\d(?!\d)|[二三四五]?十{DIGIT}?|零{DIGIT})
                         (?![{MEASURE_WORDS}]) )
           | (?(half) (?: :(?P<minutes>[0-5]\d)(?![\d:]) | (?<=\d)\ ?[点时][钟整]? ) | (?<=\d)\ ?点[钟整] ) )""",
    needs_english=True,
)
def time(match: regex.Match[str], languages: Languages) -> Reading | None:
    hour = int(value_of(match["hour"]))
    minutes = {"半": 30, "一刻": 15, "三刻": 45}.get(match["part"]) or int(value_of(match["minutes"] or "0"))
    if hour > 24 or minutes > 59:
        return None
    half = HALVES_OF_THE_DAY.get(match["half"], "") if 0 < hour <= 12 else ""
    if (match["half"] == "晚上" and hour in (12, 1, 2, 3)) or (match["half"] == "中午" and hour in (10, 11)):
        half = "am"
    text = f"{hour} {half}" if half and not minutes else f"{hour}:{minutes:02} {half}".strip()
    facts = [f"{hour}|{(hour + 11) % 12 + 1}"]
    if minutes:
        facts.append({15: "15|quarter", 30: "30|half"}.get(minutes, str(minutes)))
    return Reading("time", text, tuple(facts))


STARTS = regex.compile(
    rf"(?<!\d)\d|(?<!{NUMERAL}|[几数])(?:{NUMERAL}|半)|[$€£¥￥负.-](?=[\d.$€£¥￥]|{NUMERAL})|打(?=[对半\d ]|{NUMERAL})"
    rf"|(?:{'|'.join(HALVES_OF_THE_DAY)})(?=[\d ]|{NUMERAL})"
)
LOOKS_LIKE_ONE = regex.compile(
    rf"(?:{NUMERAL}|\d)(?:(?: *(?:分 *之 *负?|[点又多余几]|成 ))? *(?:{NUMERAL}|\d)|[.,]\d)*+"
    r"(?: *(?:[kKＫ](?![A-Za-z])|个 *百 *分 *点)| +[成折](?!\p{Han}))?"
)
VAGUE = regex.compile("[十百千万亿]+|一点[十百千万]")  # 几百万 and 上千 have no value to get wrong


def readable(text: str) -> str:
    return IDIOMS.sub(lambda idiom: "某" * len(idiom[0]), plain_forms(text))


def find_quantities(text: str, languages: Languages) -> Iterator[Quantity]:
    text = readable(text)
    at = 0
    while start := STARTS.search(text, at):
        at = start.end()
        if best := max(quantities_at(text, start.start(), languages), key=lambda each: each.end, default=None):
            yield best
            at = best.end


def quantities_at(text: str, start: int, languages: Languages) -> Iterator[Quantity]:
    for pattern, read, needs_english in RULES:
        if (languages.target == "en" or not needs_english) and (match := pattern.match(text, start)):
            try:
                reading = read(match, languages)
            except NotANumber:
                continue
            if reading:
                yield Quantity(start, match.end(), reading)


def not_understood(text: str, languages: Languages) -> list[str]:
    """The runs of Chinese numerals that no one rule has read whole."""
    plain = readable(text)
    runs = [
        run
        for run in LOOKS_LIKE_ONE.finditer(plain)
        if len(run[0]) > 1 and not run[0].isascii() and not VAGUE.fullmatch(run[0])
    ]
    owners: dict[int, int] = {}  # of each character, the start of its quantity
    for quantity in find_quantities(text, languages) if runs else ():
        owners |= dict.fromkeys(range(quantity.start, quantity.end), quantity.start)
    unread = []
    for run in runs:
        end = run.end() - 2 if run[0].endswith("点一") else run.end()  # in 三点一起, 一 begins the next word
        places = range(run.start(), end)
        if len(places) > 1 and (places[0] not in owners or any(owners.get(at) != owners[places[0]] for at in places)):
            unread.append(text[run.start() : run.end()])
    return unread
