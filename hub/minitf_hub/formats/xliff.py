"""XLIFF 1.2 and 2, and the dialects of Trados and memoQ."""

import re
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

from minitf_hub.errors import UserError
from minitf_hub.formats.document import Document, Suggestion, Translated, note_on, unwrap
from minitf_hub.formats.drops import Drops, Reason
from minitf_hub.formats.inline_codes import MARKUP, InlineCodes, RestorableCodes, empty
from minitf_hub.formats.table import Row, Table
from minitf_hub.formats.text_files import read_bytes
from minitf_hub.formats.toolkit import FUZZY, UNTRANSLATED, Element, local_name, parse_xml
from minitf_hub.languages import primary

LOCKED = Reason('marked translate="no"', harmless=True)


class Segment(NamedTuple):
    unit: Element
    source: Element
    target: Element | None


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
    if (
        target is None
        or not InlineCodes().text_of(target).strip()
        or {"new", "initial", "needs-translation"} & set(states)
    ):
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


def read_xliff(path: Path) -> Table:
    name = str(path)
    document, languages = parse_xliff(name, read_bytes(path))
    rows: list[Row] = []
    skipped = Drops()
    for segment in xliff_segments(document):
        codes = InlineCodes()
        if reason := xliff_fault(segment):
            skipped.add(reason, f"{name}, line", segment.unit.sourceline)
        else:
            rows.append((segment.unit.sourceline, [codes.text_of(side) for side in segment[1:]]))
    header = (languages[0] or "source", languages[1] or "target")
    return Table(name, rows, header, directed=True, skipped=skipped, declares_languages=True)


def translate_xliff(document: Document) -> bytes:
    from lxml import etree

    tree, languages = parse_xliff(document.name, document.data)
    segments = [segment for segment in xliff_segments(tree) if is_open(segment)]
    document.check_languages(*languages, ("".join(segment.source.itertext()) for segment in segments))
    if not segments:
        return document.data
    codes_of_segments = [RestorableCodes() for _ in segments]
    sources = [source_of(segment, codes) for segment, codes in zip(segments, codes_of_segments, strict=True)]
    for segment, codes, translation in zip(segments, codes_of_segments, document.translate(sources), strict=False):
        if translation.untouched:
            continue
        tags = [tag for tag in MARKUP.findall(translation.text) if tag in codes.elements]
        if sorted(tags) != sorted(codes.elements):
            # The memory's translation has other formatting than this unit, so it is only a suggestion.
            translation = Suggestion(MARKUP.sub("", translation.text) + "".join(codes.elements))
        codes.fill(target_of(segment), translation.text)
        mark_unit(segment.unit, translation)
    version_2 = tree.getroot().get("version", "").startswith("2")
    for element in [tree.getroot()] if version_2 else tree.iter("{*}file"):
        name = "trgLang" if version_2 else "target-language"
        element.set(name, element.get(name) or document.languages[1])
    return etree.tostring(tree, encoding="UTF-8", xml_declaration=True) + b"\n"


def source_of(segment: Segment, codes: RestorableCodes) -> str:
    """Unless its spaces are to be preserved, a line break is only there to lay the file out."""
    text = codes.text_of(segment.source)
    is_preserved = segment.source.xpath("string((ancestor-or-self::*/@xml:space)[last()])") == "preserve"
    return text if is_preserved or "\n" not in text else unwrap(text.strip().split("\n"))


def is_open(segment: Segment) -> bool:
    """Its target is empty, or is a copy of the source that is marked as untranslated."""
    source = InlineCodes().text_of(segment.source).strip()
    target = "" if segment.target is None else InlineCodes().text_of(segment.target).strip()
    is_approved = segment.unit.get("approved") == "yes"
    return bool(source) and xliff_fault(segment) == UNTRANSLATED and target in ("", source) and not is_approved


def target_of(segment: Segment) -> Element:
    """The element that the translation goes in. A unit that is cut into segments gets a target that is cut alike."""
    unit, source = segment.unit, segment.source
    if segment.target is not None:
        return segment.target
    whole, cut = unit.find("{*}target"), unit.find("{*}seg-source")
    if whole is None:
        last = unit.find("{*}source") if cut is None else cut
        whole = sibling(last, "target")
        last.addnext(whole)
        whole.tail = last.tail
    if local_name(source) != "mrk":
        return whole
    if whole.find(".//{*}mrk") is None:
        whole.text = cut.text
        whole[:] = map(deepcopy, cut)
        for mark in whole.findall(".//{*}mrk[@mtype='seg']"):
            empty(mark)
    if found := whole.xpath(".//*[local-name() = 'mrk'][@mid = $mid]", mid=source.get("mid", "")):
        return found[0]
    mark = whole.makeelement(source.tag, dict(source.attrib))
    whole.append(mark)
    return mark


def sibling(element: Element, name: str) -> Element:
    return element.makeelement(element.tag.removesuffix(local_name(element)) + name)


def mark_unit(unit: Element, translation: Translated) -> None:
    note = sibling(unit, "note")
    note.text = note_on(translation)
    if local_name(unit) == "segment":  # XLIFF 2, where only a state past `initial` counts as translated
        unit.set("state", "translated" if translation.from_memory else "initial")
        unit.set("subState", "minitf:exact-match" if translation.from_memory else "minitf:needs-review")
        if (notes := unit.getparent().find("{*}notes")) is None:
            notes = sibling(unit, "notes")
            first_content = next(unit.getparent().iterchildren("{*}originalData", "{*}segment", "{*}ignorable"))
            first_content.addprevious(notes)
        notes.append(note)
        return
    target = unit.find("{*}target")
    if not translation.from_memory:
        target.attrib.update({"state": "needs-review-translation", "state-qualifier": "mt-suggestion"})
    elif target.get("state") != "needs-review-translation":
        target.attrib.update({"state": "translated", "state-qualifier": "exact-match"})
    note.set("from", "minitf")
    target.addnext(note)
    note.tail = target.tail
