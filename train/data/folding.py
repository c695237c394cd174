"""Which characters of Chinese source text count as the same."""

import unicodedata
from functools import cache

from opencc import OpenCC

from minitf_train.data.languages import base

HAN_BLOCKS = (range(0x3400, 0xA000), range(0xF900, 0xFB00), range(0x20000, 0x2FA20))
WIDTH_FORMS = (0x3000, *range(0xFF01, 0xFFEF))
# OpenCC leaves these alone when they stand by themselves, but simplified text nearly always has the second form.
VARIANTS = {"著": "着", "妳": "你", "牠": "它"}


@cache
def chinese_folding() -> dict[str, str]:
    """Traditional to simplified, and full- or half-width to ordinary, one character for one."""
    han = [chr(code) for block in HAN_BLOCKS for code in block]
    table = dict(zip(han, OpenCC("t2s").convert("\n".join(han)).split("\n"), strict=True)) | VARIANTS
    table |= {chr(code): unicodedata.normalize("NFKC", chr(code)) for code in WIDTH_FORMS}
    table = {old: new for old, new in table.items() if new != old and len(new) == 1}
    return {old: table.get(new, new) for old, new in table.items()}  # a few simplified forms simplify once more


def folding_for(language: str) -> dict[str, str]:
    """The table for source text in this language. Japanese shares characters with Chinese, but not their meanings."""
    return chinese_folding() if base(language) == "zh" else {}
