"""Translators' formats: TBX, XLIFF and gettext's PO, and the inline codes that TMX shares with them."""

import codecs
import gettext
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from minitf_hub.errors import UserError, first_line
from minitf_hub.files.drops import Drops, Reason
from minitf_hub.files.languages import primary, recognise
from minitf_hub.files.table import Row, Table, from_records
from minitf_hub.files.text import decode

UNTRANSLATED, FUZZY = Reason("untranslated", harmless=True), Reason("fuzzy or awaiting review", harmless=True)
LOCKED = Reason('marked translate="no"', harmless=True)
XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
# XML forbids these, and yet tools write them.
CONTROL = re.compile(
    rb"&#(?:x0*(?:[0-8bcef]|1[0-9a-f])|0*(?:[0-8]|1[124-9]|2\d|3[01]));|[\x00-\x08\x0b\x0c\x0e-\x1f]", re.I
)
# Inline elements, by what they become: a tag around their text, an opening or a closing tag, or one by itself.
PAIRED, OPENING, CLOSING, ALONE = ("g", "pc"), ("bpt", "bx", "sc"), ("ept", "ex", "ec"), ("ph", "x", "it", "ut")

Element = Any  # of lxml


class Segment(NamedTuple):
    unit: Element
    source: Element
    target: Element | None


def parse(store: Any, name: str, data: bytes) -> Any:
    try:
        return store.parsestring(data)
    except Exception as error:  # the toolkit meets a wrong file with anything from a SyntaxError to a StopIteration
        raise UserError(f"{name} isn't a valid {store.Name}: {first_line(error)}.") from None


def parse_xml(store: Any, name: str, data: bytes) -> Any:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = re.sub(r"^<\?xml[^>]*>", "", decode(data, name, "utf-16")[0]).encode()
    return parse(store, name, CONTROL.sub(b" ", data)).document


def local_name(element: Element) -> str:
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def inline_text(element: Element, codes: dict[tuple[str, str], int], seen: Counter[str] | None = None) -> str:
    """Its text, with a short tag for each formatting code. `codes` numbers them alike on both sides of a pair."""
    if not len(element):
        return element.text or ""
    text, seen = element.text or "", Counter[str]() if seen is None else seen
    for child in element:
        kind = local_name(child)
        if kind in (*PAIRED, *OPENING, *CLOSING, *ALONE):
            content = f"{kind} {''.join(child.itertext())}"
            seen[content] += 1
            named = next(
                filter(None, map(child.get, ("startRef", "rid", "i", "x", "id"))), f"{content} {seen[content]}"
            )
            number = codes.setdefault(("alone" if kind in ALONE else "paired", named), len(codes) + 1)
        if (child.get("ctype") or child.get("type")) in ("lb", "x-lb", "x-br") or child.get("subType") == "xlf:lb":
            text += " "
        elif kind in ALONE:
            shown = child.get("equiv-text") or child.get("equiv") or ""
            text += shown if shown.startswith(("{", "%", "$")) or shown.isspace() else f"<{number}/>"
        elif kind in (*OPENING, *CLOSING):
            text += f"<{'/' * (kind in CLOSING)}{number}>"
        elif kind in PAIRED:
            text += f"<{number}>{inline_text(child, codes, seen)}</{number}>"
        elif kind:
            text += inline_text(child, codes, seen)
        text += child.tail or ""
    return text


def read_tbx(name: str, data: bytes) -> Table:
    """A row for each entry's first terms, and one more for each synonym. Deprecated terms are left out."""
    from translate.storage.tbx import tbxfile

    def named(*tags: str) -> str:
        return f".//*[{' or '.join(f'local-name() = {tag!r}' for tag in tags)}]"

    status = named("termNote", "administrativeStatus")
    wanted = f"{named('term')}[not(../{status}[contains(., 'deprecated') or contains(., 'superseded')])]"
    records = []
    for line, entry in enumerate(parse_xml(tbxfile, name, data).xpath(named("termEntry", "conceptEntry")), 1):
        sets = entry.xpath(named("langSet", "langSec"))
        terms = {each.get(XML_LANG, "").lower(): ["".join(t.itertext()) for t in each.xpath(wanted)] for each in sets}
        first = {language: each[0] for language, each in terms.items() if each}
        records += [(line, first), *((line, first | {lang: term}) for lang in terms for term in terms[lang][1:])]
    table = from_records(name, records, "entry")
    table.declares_languages = True
    return table


def parse_xliff(name: str, data: bytes) -> tuple[Element, tuple[str, str]]:
    """The document, and the languages that it declares."""
    from translate.storage.xliff import xlifffile
    from translate.storage.xliff2 import Xliff2File

    document = parse_xml(
        Xliff2File if b"xliff:document:2" in data[:4096].replace(b"\0", b"") else xlifffile, name, data
    )

    def declared(*attributes: str) -> str:
        found = document.xpath(" | ".join(f"/*/@{key} | /*/*/@{key}" for key in attributes))
        if len({primary(code.lower().replace("_", "-")) for code in found}) > 1:
            raise UserError(f"{name} mixes the languages {', '.join(sorted(set(found)))}. Export one pair of them.")
        return str(found[0]) if found else ""

    return document, (declared("source-language", "srcLang"), declared("target-language", "trgLang"))


def xliff_segments(document: Element) -> Iterator[Segment]:
    """A unit that a translator's tool has cut into sentences gives each of them."""
    for unit in document.iter("{*}trans-unit", "{*}segment"):
        source, target = unit.find("{*}source"), unit.find("{*}target")
        sources = unit.findall("{*}seg-source//{*}mrk[@mtype='seg']")
        targets = {mark.get("mid"): mark for mark in unit.iterfind("{*}target//{*}mrk[@mtype='seg']")}
        if sources and (targets or target is None or not "".join(target.itertext()).strip()):
            yield from (Segment(unit, mark, targets.get(mark.get("mid"))) for mark in sources)
        elif source is not None:
            yield Segment(unit, source, target)


def xliff_fault(segment: Segment) -> Reason | None:
    unit, source, target = segment
    if unit.xpath("string((ancestor-or-self::*/@translate)[last()])") == "no":
        return LOCKED
    states = unit.xpath("@state | *[local-name() = 'target']/@state | @*[local-name() = 'status']")
    if target is None or not inline_text(target, {}).strip() or {"new", "initial", "needs-translation"} & set(states):
        return UNTRANSLATED
    trados = unit.xpath(".//*[local-name() = 'seg'][@id = $id]", id=source.get("mid", ""))
    states += [each.get("conf", "Draft") for each in trados]
    qualifier = unit.xpath("string(*[local-name() = 'target']/@state-qualifier)")
    approved = unit.get("approved") == "yes" or {"final", "signed-off", "translated"} & set(states)
    unfinished = ("needs-", "Draft", "Rejected", "PartiallyEdited", "NotStarted", "PreTranslated", "MachineTranslated")
    if any(state.startswith(unfinished) for state in states) or (
        re.search("fuzzy|mt|suggestion", qualifier) and not approved
    ):
        return FUZZY
    return None


def read_xliff(name: str, data: bytes) -> Table:
    (document, languages), rows, skipped = parse_xliff(name, data), list[Row](), Drops()
    for segment in xliff_segments(document):
        codes: dict[tuple[str, str], int] = {}
        if reason := xliff_fault(segment):
            skipped.add(reason, f"{name}, line", segment.unit.sourceline)
        else:
            rows.append((segment.unit.sourceline, [inline_text(side, codes) for side in segment[1:]]))
    header = (languages[0] or "source", languages[1] or "target")
    return Table(name, rows, header, directed=True, skipped=skipped, declares_languages=True)


def parse_po(name: str, data: bytes) -> Any:
    """The toolkit ignores the header's charset, and stops without a word where line ends change."""
    from translate.storage.pypo import pofile

    declared = re.search(rb"Content-Type:[^\n]*charset=(?!CHARSET|ASCII)([\w-]+)", data, re.I)
    text = decode(data, name, declared[1].decode() if declared else None)[0].replace("\r\n", "\n")
    return parse(pofile, name, re.sub(r"(Content-Type:[^\n]*charset=)[\w-]+", r"\1UTF-8", text, count=1).encode())


def plural_sources(forms: str, count: int) -> list[int]:
    """For each of a language's plural forms, the source's form that fits it: 0 is the singular, and 1 the plural."""
    try:
        form_of = gettext.c2py(forms.partition("plural=")[2].strip().rstrip(";"))
        singular = form_of(1) if form_of(1) != form_of(2) else None
    except (ValueError, ZeroDivisionError):
        singular = 0 if count > 1 else None
    return [int(form != singular) for form in range(count)]


def read_po(name: str, data: bytes) -> Table:
    store, rows, skipped = parse_po(name, data), list[Row](), Drops()
    fields = store.parseheader()
    for unit in store.units:
        if unit.isheader():
            continue
        line = unit.line_number or 0
        if unit.isobsolete():
            skipped.add(Reason("obsolete", harmless=True), f"{name}, line", line)
        elif unit.isfuzzy() or not unit.target:
            skipped.add(FUZZY if unit.target else UNTRANSLATED, f"{name}, line", line)
        elif unit.hasplural():
            targets = list(map(str, unit.target.strings))
            # Of several plural forms, the first may be for zero or for two. The last is the general one.
            fitting = dict(zip(plural_sources(fields.get("Plural-Forms", ""), len(targets)), targets, strict=True))
            rows += [(line, (str(unit.source.strings[form]), target)) for form, target in sorted(fitting.items())]
        else:
            rows.append((line, (str(unit.source), str(unit.target))))
    target = fields.get("Language") or "target"
    is_english = recognise(cells[0] for _, cells in rows) in ("en", None) and not target.startswith("en")
    source = fields.get("X-Source-Language") or ("source_en" if is_english else "source")  # gettext's own default
    return Table(name, rows, (source, target), directed=True, skipped=skipped, declares_languages=True)
