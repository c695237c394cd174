"""A program's messages. A catalog's flags, such as c-format, say what is a placeholder and what needs escaping."""

import re
from collections.abc import Iterable

from minitf_hub.formats.document import Hidden

PRINTF_NAME = r"\d+\$|\([^()]*\)|<(?!PRI)\w+>"
PRINTF_SIZE = r"[-+0#' ]*[\d*$]*(?:\.[\d*$]*)?(?:hh|ll|[hlLqjzt])?"
PRINTF = rf"%(?:{PRINTF_NAME})?{PRINTF_SIZE}(?:<PRI\w+>|[a-zA-Z@%])"
BRACES = r"\{\{|\}\}|\{[^{}]*\}"
PLACEHOLDERS = dict.fromkeys(
    ("c", "objc", "python", "php", "perl", "awk", "javascript", "java-printf", "lua", "go"), PRINTF
)
PLACEHOLDERS |= dict.fromkeys(("python-brace", "csharp", "c++", "java", "perl-brace", "rust"), BRACES)
PLACEHOLDERS |= dict.fromkeys(("qt", "qt-plural", "kde"), r"%L?(?:\d\d?|n)")
PLACEHOLDERS |= dict.fromkeys(("lisp", "scheme"), r"~[\d,:@]*[a-zA-Z%&~]")
PLACEHOLDERS |= {
    "ruby": rf"%\{{\w+\}}|{PRINTF}",
    "boost": rf"%\d+%|{PRINTF}",
    "sh": r"\$\{\w+\}|\$[A-Za-z_][A-Za-z0-9_]*",
}
# These are filled in turn. `translate` knows them, and keeps their order.
IN_TURN = re.compile(r"%[-+0#']*[\d.*]*(?:hh|ll|[hlLqjzt])?[sdiuoxcpfegamn@]|\{(?::[^{}]*)?\}")
SHORTCUT = re.compile(r"(?<![A-Z&(（])&(?=[A-Za-z])(?![a-z]+;)")


class Message:
    """One string: the `text` to translate, and the way from its translation to a valid string."""

    def __init__(self, source: str, flags: Iterable[str]) -> None:
        self.source = source
        self.formats = [flag.removesuffix("-format") for flag in flags if flag.removesuffix("-format") in PLACEHOLDERS]
        self.placeholder = re.compile("|".join(PLACEHOLDERS[name] for name in self.formats) or "(?!)")
        self.hidden = Hidden()
        text = source.replace("''", "'") if "java" in self.formats else source
        self.shortcut = ""
        if text.count("&") == 1 and (found := SHORTCUT.search(text)):  # Sa&ve is the word Save
            self.shortcut = text[found.end()]
            text = text.replace("&", "")
        self.text = self.placeholder.sub(self.stand_in, text)

    def stand_in(self, match: re.Match[str]) -> str:
        if match[0] == "%%":
            return "%" if match.string[match.start() - 1 : match.start()].isdigit() else match[0]
        return match[0] if IN_TURN.fullmatch(match[0]) else self.hidden.word(match[0])

    def finish(self, translation: str) -> str | None:
        """None if a program would fail on it."""
        if any(PRINTF in PLACEHOLDERS[name] for name in self.formats):  # 百分之五 has become 5%
            translation = re.sub(
                rf"%%|{IN_TURN.pattern}|(%)", lambda match: "%%" if match[1] else match[0], translation
            )
        if "java" in self.formats:
            translation = translation.replace("'", "''")
        if self.shortcut:
            translation = with_shortcut(translation, self.shortcut)
        result = self.hidden.restore(translation)
        return result if self.signature(result) == self.signature(self.source) else None

    def signature(self, text: str) -> tuple[list[str], list[str]]:
        found = [each for each in self.placeholder.findall(text) if each != "%%"]
        is_named = re.compile(r"[$(<{~]|^%L?\d+%?$").search
        return sorted(found), [each for each in found if not is_named(each.replace("<PRI", ""))]


def with_shortcut(text: str, letter: str) -> str:
    """Before that letter where a word has it, and else as Chinese menus write it: 保存(&V)."""
    for word in re.finditer(r"(?<!\S)[A-Za-z]+(?![^\s.,:])", text):
        if (at := word[0].lower().find(letter.lower())) >= 0:
            return f"{text[: word.start() + at]}&{text[word.start() + at :]}"
    label = text.rstrip(".:：…\n ")
    return f"{label}(&{letter.upper()}){text[len(label) :]}"
