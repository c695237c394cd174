"""Subtitles, Markdown and HTML. A library finds the text, and only that text is replaced."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from html.parser import HTMLParser
from itertools import pairwise

import regex
import srt
import webvtt
from markdown_it import MarkdownIt

from minitf_hub.errors import UserError, first_line
from minitf_hub.translating.document import Document, Hidden, note_on
from modeling_minitf.protected import CJK

FRONT_MATTER = re.compile(r"(---|\+\+\+)\n.*?\n\1\n", re.DOTALL)
# What Markdown has beyond the code, links and ** that every translation keeps.
# Each alternative begins where a run of its character does, and looks only so far, so that no text takes long.
MARKDOWN = regex.compile(
    r"""
    (?: (?<!`)(`++).{1,2000}?\1 | \]\([^)]{0,2000}+\) | <[^<>]++> | (?<!\w)\w++://[!-~]+ | \*\*+ )(*SKIP)(*FAIL)
    | \\[!-/:-@\[-`{-~]                                     # an escaped sign
    | \[\^[^\[\]]++\]:? | \[![A-Z]+\]                       # a footnote, an alert
    | !?\[(?=[^\[\]]++\]\[) | (?P<closing>\]\[[^\[\]]*+\])  # a link by reference
    | (?P<closing> (?<!\s)\*(?<=\*[^*\s][^*]*\*) | (?<=[^\s_])_++(?!\w) )
    | \*(?=[^*\s][^*]*+\*) | (?<!\w)_++(?=[^_\s][^_]*+_)    # emphasis
    """,
    regex.VERBOSE,
)
INLINE = {"a", "abbr", "b", "bdi", "bdo", "cite", "del", "dfn", "em", "font", "i", "img", "ins", "mark", "q", "s"}
INLINE |= {"small", "span", "strong", "sub", "sup", "time", "u", "wbr", "code", "kbd", "samp", "var"}
VERBATIM = {"script", "style", "pre", "textarea", "code", "kbd", "samp", "var", "svg", "math"}

Place = tuple[int, int]


def unwrap(lines: Iterable[str]) -> str:
    """Lines that were broken only to fit. A script without spaces gets none."""
    return regex.sub(rf"(?<=[{CJK}，。、])\n(?=[{CJK}])", "", "\n".join(map(str.strip, lines))).replace("\n", " ")


def splice(text: str, places: Iterable[Place], replacements: Iterable[str | None]) -> str:
    """A place stays as it is if its replacement is None, or if the replacements run out before it."""
    parts, at = [], 0
    for (start, end), replacement in zip(places, replacements, strict=False):
        parts += [text[at:start], text[start:end] if replacement is None else replacement]
        at = end
    return "".join([*parts, text[at:]])


def translate_subtitles(document: Document) -> bytes:
    text, is_vtt = document.text, document.suffix == ".vtt"
    try:
        cues = (
            [cue.raw_text for cue in webvtt.from_string(text).captions]
            if is_vtt
            else [cue.content for cue in srt.parse(text)]
        )
    except (srt.SRTParseError, webvtt.errors.MalformedFileError, webvtt.errors.MalformedCaptionError) as error:
        raise UserError(f"{document.name} isn't a valid subtitle file: {first_line(error)}.") from None
    if is_vtt and (declared := re.search(r"^Language: *(\S+)", text.partition("\n\n")[0], re.MULTILINE)):
        document.check_languages(declared[1], None)

    places, sources, at = [], [], 0
    for cue in filter(str.strip, cues):
        start = text.index(cue.strip(), text.index("\n", text.index("-->", at)))
        places.append((start, at := start + len(cue.strip())))
        # A dash starts another speaker's line. Any other line break is only there to fit the screen.
        sources.append("\n".join(unwrap(turn.split("\n")) for turn in re.split(r"\n(?=[-–—]|<v)", cue.strip())))
    hidden = Hidden()
    masked = [re.sub(r"<\d[\d:.]+>", lambda time: hidden.hide(time[0]), source) for source in sources]
    translations = document.translate(masked)
    texts = [
        None
        if each.text == source or not each.text.strip()
        else re.sub(r"\n\s*\n", "\n", hidden.restore(each.text.strip())).replace("-->", "→")
        for source, each in zip(masked, translations, strict=False)
    ]
    if is_vtt:  # it has comments, which SRT hasn't
        texts = [new and f"{new}\n\nNOTE {note_on(each)}" for new, each in zip(texts, translations, strict=True)]
    result = splice(text, places, texts)
    if is_vtt and declared and result != text and len(translations) == len(masked):
        result = result.replace(declared[0], f"Language: {document.languages[1]}", 1)
    return document.encode(result)


def translate_markdown(document: Document) -> bytes:
    text, hidden = document.text, Hidden()
    places = list(markdown_places(text))

    def source_of(start: int, end: int) -> str:
        lines = re.split(r"\n[ \t>]*", text[start:end])
        return MARKDOWN.sub(lambda match: hidden.hide(match[0], bool(match["closing"])), unwrap(lines))

    sources = [source_of(*place) for place in places]
    translations = zip(sources, document.translate(sources), strict=False)
    texts = (
        None if each.text == source else hidden.restore(each.text).replace("\n", " ") for source, each in translations
    )
    return document.encode(splice(text, places, texts))


def markdown_places(text: str) -> Iterator[Place]:
    """Each heading, table cell and paragraph. A hard line break ends one too."""
    front = FRONT_MATTER.match(text)
    skipped = front.end() if front else 0
    starts = [skipped, *(match.end() for match in re.compile("\n").finditer(text, skipped)), len(text)]
    at = skipped
    for token in MarkdownIt("commonmark").enable("table").disable("inline").parse(text[skipped:]):
        if token.type != "inline" or not token.map or not token.content.strip():
            continue
        start = None
        for number, line in enumerate(lines := token.content.split("\n"), token.map[0]):
            core = line.strip().removesuffix("\\") if number < token.map[0] + len(lines) - 1 else line.strip()
            if not (found := find_line(core, text, max(at, starts[number]), starts[number + 1])):
                break
            start, at = found[0] if start is None else start, found[1]
            if line.endswith(("  ", "\\")) or number == token.map[0] + len(lines) - 1:
                yield start, at
                start = None


def find_line(line: str, text: str, start: int, end: int) -> Place | None:
    for spelling in (line, line.replace("|", r"\|")):  # in a table, the parser unescapes a bar
        if (found := text.find(spelling, start, end)) >= 0:
            return found, found + len(spelling)
    return None


class Page(HTMLParser):
    """HTML as runs of text, with the inline markup hidden in them, between pieces that stay as they are."""

    def __init__(self, source: str) -> None:
        super().__init__()
        self.source, self.hidden = source, Hidden()
        self.starts = [0, *(match.end() for match in re.finditer("\n", source))]
        self.events: list[tuple[int, str, str]] = []  # where each thing starts, what it is, and its tag or text
        self.feed(source)
        self.close()
        self.parts = self.cut()
        self.texts = self.parts[::2]

    def parse_marked_section(self, start: int, report: bool = True) -> int:
        """As in a browser, `<![...]>` is a comment. The inherited method fails on one that SGML doesn't know."""
        return self.parse_bogus_comment(start, report)

    def note(self, kind: str, value: str = "") -> None:
        line, column = self.getpos()
        self.events.append((self.starts[line - 1] + column, kind, value))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        fixed = tag in VERBATIM or (("translate", "no") in attrs and tag not in ("img", "br", "input", "hr"))
        self.note("verbatim" if fixed else "open", tag)

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.note("open", tag)

    def handle_endtag(self, tag: str) -> None:
        self.note("close", tag)

    def handle_data(self, data: str) -> None:
        self.note("text", data)

    def handle_comment(self, data: str) -> None:
        self.note("other")

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]

    def cut(self) -> list[str]:
        """Text to translate, markup that stays, text, and so on."""
        parts, events = [""], iter(pairwise([*self.events, (len(self.source), "", "")]))
        for (start, kind, value), (end, _, _) in events:
            depth = int(kind == "verbatim")
            while depth and (inner := next(events, None)):
                (_, inner_kind, tag), (end, _, _) = inner
                depth += {"open": 1, "verbatim": 1, "close": -1}.get(inner_kind, 0) * (tag == value)
            if kind == "text":
                parts[-1] += re.sub(r"(?<!\s)[^\S\n]*+\n\s*", " ", value) if value.strip() else value
            elif value in INLINE:
                parts[-1] += self.hidden.hide(self.source[start:end], closing=kind == "close")
            else:
                parts += [self.source[start:end], ""]
        return parts

    def fill(self, translations: Sequence[str]) -> str:
        """The page, with a translation in place of each of its `texts`."""
        parts = list(self.parts)
        parts[::2] = [self.hidden.restore(text, partial(html.escape, quote=False)) for text in translations]
        return "".join(parts)
