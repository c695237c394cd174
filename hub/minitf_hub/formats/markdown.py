"""Markdown. A library finds the text, and only that text is replaced."""

import re
from collections.abc import Iterator

import regex

from minitf_hub.formats.document import Document, Hidden, Place, splice, unwrap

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
    from markdown_it import MarkdownIt

    front = FRONT_MATTER.match(text)
    skipped = front.end() if front else 0
    starts = [skipped, *(match.end() for match in re.compile("\n").finditer(text, skipped)), len(text)]
    at = skipped
    for token in MarkdownIt("commonmark").enable("table").disable("inline").parse(text[skipped:]):
        if token.type != "inline" or not token.map or not token.content.strip():
            continue
        start = None
        lines = token.content.split("\n")
        last = token.map[0] + len(lines) - 1
        for number, line in enumerate(lines, token.map[0]):
            core = line.strip().removesuffix("\\") if number < last else line.strip()
            if not (found := find_line(core, text, max(at, starts[number]), starts[number + 1])):
                break
            if start is None:
                start = found[0]
            at = found[1]
            if line.endswith(("  ", "\\")) or number == last:
                yield start, at
                start = None


def find_line(line: str, text: str, start: int, end: int) -> Place | None:
    for spelling in (line, line.replace("|", r"\|")):  # in a table, the parser unescapes a bar
        if (found := text.find(spelling, start, end)) >= 0:
            return found, found + len(spelling)
    return None
