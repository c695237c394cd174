"""Telling a language from its code, its name or its text."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache

import langcodes

from minitf_hub.errors import UserError

CODE = re.compile(r"[a-z]{2,3}(?:[-_](?:han[st]|latn|cyrl|arab|deva|jpan|hang))?(?:[-_](?:[a-z]{2}|\d{3}))?")
ALIASES = dict.fromkeys(("cn", "mandarin", "汉语", "漢語"), "zh") | {
    "jp": "ja",
    "日文": "ja",
    "英文": "en",
    "韩文": "ko",
}
# Valid codes that are more often something else in a header or a file name.
NOT_CODES = frozenset({"to", "ts", "tt", "my", "an", "as", "or", "so", "cat", "run", "her", "may", "new", "bak", "tel"})
NOT_CODES |= {"src", "trg", "tgt", "ref", "key", "url", "hyp"}
ROLES = {
    "source": "source src input original sentence text from msgid prompt 原文 源文 源语言 句子",
    "target": "target tgt trg output translation translated reference ref to msgstr completion "
    "译文 譯文 目标语言 翻译 翻譯",
    "other": "id ids key index no credit attribution license licence author note notes comment comments context "
    "url date score tags category domain lang language 序号 编号 备注",
}
SCRIPT_MODIFIERS = {"latin": "latn", "cyrillic": "cyrl", "devanagari": "deva", "arabic": "arab"}
SCRIPT_MODIFIERS |= {"ijekavianlatin": "latn", "iqtelif": "latn", "shaw": "shaw"}
SCRIPT_MODIFIERS |= {script: script for script in ("latn", "cyrl", "deva", "arab", "hans", "hant")}
SIDES = ("source", "target")
FILLER = re.compile(r"\(.*\)|simplified|traditional|[简簡繁][体體]")

HAN, KANA, HANGUL = map(re.compile, (r"[\u3400-\u9fff]", r"[\u3041-\u3096\u30a1-\u30fa]", r"[\uac00-\ud7af]"))
# Common in English, and rare in the other languages that share its alphabet.
ENGLISH = re.compile(
    r"\b(?:the|you|your|and|that|this|it|with|have|are|what|she|they|there|not|from|can|don['’]t|i['’]m|hello)\b"
)


def primary(language: str) -> str:
    """The code without its script or region."""
    return language.split("-")[0]


def standard(code: str) -> str:
    """`zh_TW` is `zh-TW`, and `cmn` is `zh`."""
    return langcodes.standardize_tag(code, macro=True)


def from_flag(flag: str, value: str | None) -> str | None:
    if value is None:
        return None
    if language := language_declared(value):
        return language
    raise UserError(f"{flag} {value!r} isn't a language code. Use one such as zh, en, zh-TW or pt_BR.")


def language_declared(code: str) -> str | None:
    """A code that is known to be one: `my`, `pt_BR`, or gettext's `sr@latin` and `de_DE.UTF-8`. A name will do too."""
    locale, _, modifier = code.strip().casefold().partition("@")
    language, *rest = re.split("[-_]", locale.partition(".")[0])
    language = ALIASES.get(language, language)
    script = [SCRIPT_MODIFIERS[modifier]] if modifier in SCRIPT_MODIFIERS else []
    plain = "-".join([language, *script, *rest])
    for tag in (f"{plain}-{modifier}", plain):  # a modifier such as @valencia is a variant, and @euro is nothing
        if langcodes.tag_is_valid(tag):
            return standard(tag)
    return language_named(code)


def language_coded(word: str) -> str | None:
    word = word.casefold()
    if not CODE.fullmatch(word) or word in NOT_CODES:
        return None
    if word in ALIASES or not langcodes.tag_is_valid(word):
        return ALIASES.get(word)
    code = standard(word)
    # Most three-letter words are the code of some language. Trust those that stand for a two-letter one.
    return code if len(primary(code)) == 2 or len(word) > 3 or code in ("yue", "fil") else None


@cache
def language_names() -> dict[str, str]:
    """Each two-letter language's name in English and in Chinese, and its own name for itself."""
    from language_data.names import code_to_names

    letters = "abcdefghijklmnopqrstuvwxyz"
    codes = [first + second for first in letters for second in letters]
    return ALIASES | {
        name.casefold(): standard(code)
        for code in codes
        for language, name in code_to_names(code).items()
        if language in ("en", "zh", "zh-Hant", code)
    }


@lru_cache(maxsize=1024)
def language_named(title: str) -> str | None:
    """The language in a column's title: `zh-TW`, `English`, `text_en`, `translation.zh`, `Chinese (Simplified)`."""
    title = FILLER.sub("", title.casefold()).strip(" _-")
    if language := language_coded(title):
        return language
    words = re.split(r"[ _.-]+", title)
    if len(words) > 1 and any(word in ROLES["other"].split() for word in words):
        return None
    rest = "-".join(word for word in words if word not in f"{ROLES['source']} {ROLES['target']}".split())
    return language_coded(rest) or (language_names().get(rest) if rest.isalpha() else None)


def role_named(title: str) -> str | None:
    """Whether a column's title calls it the source, the target, or something that is neither."""
    words = re.split(r"[ _.-]+", title.casefold().strip())
    known = {word: role for role, names in ROLES.items() for word in names.split()}
    roles = {known.get(word) for word in words}
    if "other" in roles:
        return "other"
    return None if None in roles else "target" if "target" in roles else "source"


def pair_in_name(name: str) -> tuple[str, str] | None:
    """The two languages in a file name such as `news.de-en.tsv` or `zh_TW-en.csv`."""
    code = r"[a-zA-Z]{2,3}(?:[-_](?:[A-Z]{2}|Han[st]))?"
    for match in re.finditer(rf"(?<![a-zA-Z])(?=({code})(?:[-_]to[-_]|[-_2])({code})(?![a-zA-Z]))", name):
        first, second = map(language_coded, match.groups())
        if first and second and first != second:
            return first, second
    return None


def recognise(texts: Iterable[str]) -> str | None:
    """`zh`, `ja`, `ko` or `en` if the texts are plainly in it, else None."""
    sample = [text for text in texts if text]
    han, kana, hangul = (sum(bool(script.search(text)) for text in sample) for script in (HAN, KANA, HANGUL))
    if 3 * max(han, kana, hangul) > len(sample):
        # Japanese is written with Chinese characters too, but hardly a sentence goes without kana.
        return "ko" if hangul > han else "ja" if 10 * kana > han else "zh"
    joined = " ".join(text[:100] for text in sample).casefold()  # so that no long row outweighs the rest
    return "en" if 25 * len(ENGLISH.findall(joined)) > len(joined.split()) else None


def same_language(first: str, second: str) -> bool:
    """Regions make no difference, and scripts do: en-GB is en-US, but zh-TW isn't zh-CN."""
    one, other = (langcodes.get(code).maximize() for code in (first, second))
    return (one.language, one.script) == (other.language, other.script)


def without_region(code: str) -> str:
    return (
        primary(code)
        if same_language(code, primary(code))
        else f"{primary(code)}-{langcodes.get(code).maximize().script}"
    )


def suits(code: str | None, own: str, is_source: bool) -> bool:
    """Chinese is read in either script, and written in one."""
    if not code or not own:
        return True
    return same_language(code, own) or (is_source and primary(code) == primary(own))
