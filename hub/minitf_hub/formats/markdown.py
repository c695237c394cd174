"""Markdown. markdown-it finds the text and the spans on it, and only that text is replaced."""

import html
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import unquote

from minitf_hub.formats.document import Document, Hidden, Place, splice, unwrap
from minitf_hub.formats.html_page import Page

FRONT_MATTER = re.compile(r"(---|\+\+\+)\n.*?\n\1\n", re.DOTALL)
# Lines of a paragraph that other renderers read as markup: GitHub's alerts, tabs, and a fence without a block.
MARKUP_LINE = re.compile(r"\[![A-Za-z]+\]|:{3,}.*|\{[:%{].*\}")
HEADING_ATTRIBUTES = re.compile(r"(?<!\s)\s*\{:? ?[#.][^{}]*\}$")
CONTAINER_TITLE = re.compile(r"\s*[\w-]+[ \[]+(?P<title>[^\[\]{}]*[^\[\]{}\s])", re.ASCII)
FOOTNOTE_LABEL = re.compile(r" *\[\^[^\]\s]+\]:")
SECTION_NUMBER = re.compile(r"\d{1,2}(?:\.\d{1,2})*(?:\. *| +)(?=[^\d\s个种条步年月天])")
PAIRS = ("em", "strong", "s", "link")
POINTS = ("footnote_ref", "image")

Token = Any  # of markdown-it


@cache
def parser() -> Any:
    from markdown_it import MarkdownIt
    from mdit_py_plugins.admon import admon_plugin
    from mdit_py_plugins.attrs import attrs_plugin
    from mdit_py_plugins.container import container_plugin
    from mdit_py_plugins.dollarmath import dollarmath_plugin
    from mdit_py_plugins.footnote import footnote_plugin

    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"]).disable(["inline", "text_join"])
    markdown.use(dollarmath_plugin, allow_digits=False, double_inline=True).use(attrs_plugin).use(admon_plugin)
    markdown.use(footnote_plugin, inline=False, move_to_end=False, always_match_refs=True)
    markdown.use(container_plugin, "any", validate=lambda *_: True)
    rules = dict(zip(markdown.inline.ruler.get_active_rules(), markdown.inline.ruler.getRules(""), strict=True))
    for name, rule in rules.items():
        if name not in ("text", "emphasis", "strikethrough"):
            markdown.inline.ruler.at(name, noting_its_source(rule))
    return markdown


def noting_its_source(rule: Callable[[Any, bool], bool]) -> Callable[[Any, bool], bool]:
    """An inline token doesn't say how it was written. This keeps that in the last token that a rule has made."""

    def noting(state: Any, silent: bool) -> bool:
        start = state.pos
        if not rule(state, silent):
            return False
        last = state.tokens[-1] if state.tokens and not silent and not state.pending else None
        if last is None or last.type == "text":
            return True
        written = state.src[start : state.pos]
        if last.type == "link_close" and "source" not in last.meta and written.startswith("["):
            label = state.md.helpers.parseLinkLabel(state, start, True) - start
            is_its_own_reference = written[label:] in ("]", "][]")
            written = f"][{written[1:label]}]" if is_its_own_reference else written[label:]
        last.meta["source"] = last.meta.get("source", "") + written  # attributes add to what they follow
        return True

    return noting


class Stretch(NamedTuple):
    """Of the file, with its texts to translate, and the way from their translations to what replaces it."""

    place: Place
    texts: list[str]
    write: Callable[[list[str]], str]


def translate_markdown(document: Document) -> bytes:
    text = document.text
    stretches = list(find_stretches(document))
    translations = iter(document.translate([each for stretch in stretches for each in stretch.texts]))
    replacements = []
    for stretch in stretches:
        own = [each.text for _, each in zip(stretch.texts, translations, strict=False)]
        is_changed = len(own) == len(stretch.texts) and own != stretch.texts
        replacements.append(stretch.write(own) if is_changed else None)
    return document.encode(splice(text, [each.place for each in stretches], replacements))


def find_stretches(document: Document) -> Iterator[Stretch]:
    text = document.text
    front = FRONT_MATTER.match(text)
    at = front.end() if front else 0
    starts = [at, *(match.end() for match in re.compile("\n").finditer(text, at)), len(text)]
    references: dict[str, Any] = {}
    tokens = parser().parse(text[at:], references)
    linked_anchors = set(map(unquote, re.findall(r"""(?:\(<?|href=["']|\]: *)[^\s#()]{0,200}#([^\s)>"']+)""", text)))
    slugs: set[str] = set()
    for before, token in zip([None, *tokens], tokens, strict=False):
        if not token.map:
            continue
        if (
            token.type == "html_block"
            and (found := text.find(token.content, max(at, starts[token.map[0]]), starts[token.map[1]])) >= 0
        ):
            page = Page(token.content)
            yield Stretch((found, found + len(token.content)), page.texts, page.fill)
        elif token.type == "container_any_open" and (title := CONTAINER_TITLE.match(token.info)):
            found = text.index(token.info, starts[token.map[0]])
            yield inline_stretch(document, (found + title.start("title"), found + title.end("title")), references, "")
        elif token.type == "inline":
            is_heading = before is not None and before.type == "heading_open"
            anchor = heading_anchor(token.content, references, slugs) if is_heading else ""
            for place in places_of_lines(token, text, starts, at):
                if is_heading and (number := SECTION_NUMBER.match(text, *place)):
                    place = (number.end(), place[1])
                yield inline_stretch(document, place, references, anchor if anchor in linked_anchors else "")
                at = place[1]


def heading_anchor(heading: str, references: dict[str, Any], taken: set[str]) -> str:
    """The name by which GitHub links to a heading."""
    from mdit_py_plugins.anchors.index import slugify, unique_slug

    if HEADING_ATTRIBUTES.search(heading):
        return ""
    words = (token.content for token in parse_inline(heading, references) if token.type in ("text", "code_inline"))
    return unique_slug(slugify("".join(words)), taken)


def places_of_lines(token: Token, text: str, starts: list[int], at: int) -> Iterator[Place]:
    """Of a heading, a table cell or a paragraph. A hard line break ends a place, and so does a line of markup."""
    lines = token.content.split("\n")
    run: Place | None = None
    in_formula = False
    for number, line in enumerate(lines, token.map[0]):
        is_last = number == token.map[0] + len(lines) - 1
        core = HEADING_ATTRIBUTES.sub("", line.strip()) if is_last else line.strip().removesuffix("\\")
        label = FOOTNOTE_LABEL.match(text, starts[number])
        found = find_line(core, text, max(at, label.end() if label else starts[number]), starts[number + 1])
        is_markup = in_formula or core == "$$" or MARKUP_LINE.fullmatch(core)
        in_formula ^= core == "$$"
        if found and not is_markup:
            run = (run[0] if run else found[0], found[1])
            at = found[1]
        if run and (is_markup or is_last or not found or line.endswith(("  ", "\\"))):
            yield run
            run = None


def find_line(line: str, text: str, start: int, end: int) -> Place | None:
    for spelling in (line, line.replace("|", r"\|")):  # in a table, the parser unescapes a bar
        if line and (found := text.find(spelling, start, end)) >= 0:
            return found, found + len(spelling)
    return None


def parse_inline(source: str, references: dict[str, Any]) -> list[Token]:
    return parser().inline.parse(source, parser(), references, [])


def inline_stretch(document: Document, place: Place, references: dict[str, Any], anchor: str) -> Stretch:
    """A heading that is linked to keeps its old `anchor`, so that links from this file and from others still work."""
    source = unwrap(re.split(r"\n[ \t>]*", document.text[slice(*place)]))
    prefix = f'<a id="{html.escape(anchor)}"></a>' if anchor else ""
    if document.is_in_memory(source):
        return Stretch(place, [source], lambda texts: prefix + texts[0].replace("\n", " "))

    tokens = parse_inline(source, references)
    hidden = Hidden()
    tagged = "".join(as_tagged_text(tokens, hidden, document))

    def write(texts: list[str]) -> str:
        result = hidden.restore(texts[0]).replace("\n", "")
        if kinds(parse_inline(result, references)) != kinds(tokens):  # ** between a quotation mark and a letter is text
            result = hidden.restore(texts[0], markup=with_html_emphasis(hidden.markup)).replace("\n", "")
        return prefix + result

    return Stretch(place, [tagged], write)


def as_tagged_text(tokens: list[Token], hidden: Hidden, document: Document) -> Iterator[str]:
    in_autolink = False
    for token in tokens:
        name, _, end = token.type.rpartition("_")
        written = token.meta.get("source", token.markup)
        if token.markup == "autolink":
            in_autolink = end == "open"
            yield "" if in_autolink else hidden.word(written)
        elif token.type == "html_inline" and re.match(r"<br\b", token.content, re.IGNORECASE):
            yield f"{hidden.tag(token.content)}\n"
        elif token.type in ("text", "html_inline"):
            yield "" if in_autolink else token.content
        elif name in PAIRS:
            yield hidden.tag("[" if token.type == "link_open" else written, name, closing=end == "close")
        elif (
            token.type == "image"
            and written.startswith(f"![{token.content}](")
            and document.letters.search(token.content)
        ):
            opening = hidden.tag("![", "image")
            closing = hidden.tag(written.removeprefix(f"![{token.content}"), "image", closing=True)
            yield f"\n{opening}{token.content}{closing}\n"  # on a line of its own, it is a sentence of its own
        else:
            yield hidden.tag(written) if token.type in POINTS or token.content.isspace() else hidden.word(written)


def kinds(tokens: list[Token]) -> Counter[str]:
    return Counter(token.type for token in tokens if token.type != "text")


def with_html_emphasis(markup: list[str]) -> list[str]:
    names = {"*": "em", "_": "em", "**": "strong", "__": "strong", "~~": "del"}
    is_open = dict.fromkeys(names, False)
    spelled = []
    for each in markup:
        if each in names:
            is_open[each] = not is_open[each]
            each = f"<{names[each]}>" if is_open[each] else f"</{names[each]}>"
        spelled.append(each)
    return spelled
