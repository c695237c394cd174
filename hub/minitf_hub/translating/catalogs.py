"""Filling in what is untranslated in a PO or XLIFF file."""

import re
from copy import deepcopy
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from lxml import etree

from minitf_hub.errors import UserError
from minitf_hub.files.languages import primary
from minitf_hub.files.localization import (
    CLOSING,
    OPENING,
    PAIRED,
    UNTRANSLATED,
    Element,
    Segment,
    inline_text,
    local_name,
    parse_po,
    parse_xliff,
    plural_sources,
    xliff_fault,
    xliff_segments,
)
from minitf_hub.translating.document import Document, note_on
from modeling_minitf.translation import Translation

MARKUP = re.compile(r"(</?\d+/?>)")


def translate_po(document: Document) -> bytes:
    from translate.lang.data import get_language

    store, language = parse_po(document.name, document.data), document.languages[1].replace("-", "_")
    header = store.parseheader()
    document.check_languages(header.get("X-Source-Language"), header.get("Language"))
    units = [
        unit for unit in store.units if not (unit.isheader() or unit.isobsolete()) and not any(forms_of(unit.target))
    ]
    if not units:
        return document.data

    rule = header.get("Plural-Forms", "")
    if not re.search(r"nplurals\s*=\s*\d", rule) and any(unit.hasplural() for unit in units):
        if not (known := get_language(language) or get_language(primary(document.languages[1]))):
            raise UserError(f"{document.name} has plurals and no Plural-Forms header. Add one for {language}.")
        rule = f"nplurals={known[1]}; plural={known[2]};"
        store.updateheader(add=True, Plural_Forms=rule)
    count = int(found[1]) if (found := re.search(r"nplurals\s*=\s*(\d)", rule)) else 1
    if not header.get("Language") or "charset=" not in header.get("Content-Type", ""):
        store.updateheader(
            add=True, Language=header.get("Language") or language, Content_Type="text/plain; charset=UTF-8"
        )

    wanted = [
        [forms_of(unit.source)[form] for form in (plural_sources(rule, count) if unit.hasplural() else [0])]
        for unit in units
    ]
    translations = iter(document.translate(list(chain(*wanted))))
    for unit, sources in zip(units, wanted, strict=True):
        forms = list(islice(translations, len(sources)))
        if len(forms) < len(sources):
            break
        unit.target = [each.text for each in forms] if unit.hasplural() else forms[0].text
        worst = min(forms, key=lambda each: (each.from_memory, each.score))
        unit.markfuzzy(not worst.from_memory)
        unit.addnote(note_on(worst), "translator")
    return bytes(store).replace(b"\n", b"\r\n" if b"\r\n" in document.data else b"\n")


def forms_of(text: Any) -> list[str]:
    return list(map(str, getattr(text, "strings", [text or ""])))


def translate_xliff(document: Document) -> bytes:
    tree, languages = parse_xliff(document.name, document.data)
    document.check_languages(*languages)
    segments = [segment for segment in xliff_segments(tree) if is_open(segment)]
    if not segments:
        return document.data
    tags = [dict[str, Element]() for _ in segments]
    sources = [with_tags(segment.source, found) for segment, found in zip(segments, tags, strict=True)]
    for segment, found, translation in zip(segments, tags, document.translate(sources), strict=False):
        target = target_of(segment)
        if sorted(tag for tag in MARKUP.findall(translation.text) if tag in found) != sorted(found):
            # The memory's translation has other formatting than this unit, so it is only a suggestion.
            translation = replace(
                translation, text=MARKUP.sub("", translation.text) + "".join(found), from_memory=False, score=0
            )
        fill_element(target, translation.text, found)
        mark_unit(segment.unit, translation)
    version_2 = tree.getroot().get("version", "").startswith("2")
    for element in [tree.getroot()] if version_2 else tree.iter("{*}file"):
        name = "trgLang" if version_2 else "target-language"
        element.set(name, element.get(name) or document.languages[1])
    return etree.tostring(tree, encoding="UTF-8", xml_declaration=True) + b"\n"


def is_open(segment: Segment) -> bool:
    """Its target is empty, or is a copy of the source that is marked as untranslated."""
    source, target = (None if side is None else inline_text(side, {}).strip() for side in segment[1:])
    return (
        bool(source)
        and xliff_fault(segment) == UNTRANSLATED
        and target in (None, "", source)
        and segment.unit.get("approved") != "yes"
    )


def with_tags(element: Element, tags: dict[str, Element], numbers: dict[str, int] | None = None) -> str:
    """Like `inline_text`, but every element gets a tag, and `tags` says which it stands for."""
    text, numbers = element.text or "", {} if numbers is None else numbers
    for child in element:
        kind = local_name(child)
        pair = kind in (*OPENING, *CLOSING) and (child.get("startRef") or child.get("rid") or child.get("id"))
        number = numbers.setdefault(pair or f" {len(numbers)}", len(numbers) + 1)
        if kind in (*PAIRED, "mrk"):
            tags[f"<{number}>"] = child
            text += f"<{number}>{with_tags(child, tags, numbers)}</{number}>"
            tags[f"</{number}>"] = None
        else:
            tag = f"<{number}>" if kind in OPENING else f"</{number}>" if kind in CLOSING else f"<{number}/>"
            tags[tag], text = child, text + tag
        text += child.tail or ""
    return text


def fill_element(target: Element, text: str, tags: dict[str, Element]) -> None:
    target[:], target.text, stack = [], None, [target]
    for part in MARKUP.split(text):
        parent = stack[-1]
        if part not in tags:
            if len(parent):
                parent[-1].tail = (parent[-1].tail or "") + part
            else:
                parent.text = (parent.text or "") + part
        elif tags[part] is None:
            stack = stack[:-1] or stack
        else:
            parent.append(copy := deepcopy(tags[part]))
            copy.tail = None
            if local_name(copy) in (*PAIRED, "mrk"):
                copy[:], copy.text = [], None
                stack.append(copy)


def target_of(segment: Segment) -> Element:
    """The element that the translation goes in. A unit that is cut into segments gets a target that is cut alike."""
    unit, source = segment.unit, segment.source
    if segment.target is not None:
        return segment.target
    whole, cut = unit.find("{*}target"), unit.find("{*}seg-source")
    if whole is None:
        last = unit.find("{*}source") if cut is None else cut
        last.addnext(whole := sibling(last, "target"))
        whole.tail = last.tail
    if local_name(source) != "mrk":
        return whole
    if whole.find(".//{*}mrk") is None:
        whole.text, whole[:] = cut.text, map(deepcopy, cut)
        for mark in whole.findall(".//{*}mrk[@mtype='seg']"):
            mark[:], mark.text = [], None
    if found := whole.xpath(".//*[local-name() = 'mrk'][@mid = $mid]", mid=source.get("mid", "")):
        return found[0]
    return etree.SubElement(whole, source.tag, dict(source.attrib))


def sibling(element: Element, name: str) -> Element:
    return element.makeelement(etree.QName(etree.QName(element).namespace, name))


def mark_unit(unit: Element, translation: Translation) -> None:
    note = sibling(unit, "note")
    note.text = note_on(translation)
    if local_name(unit) == "segment":  # XLIFF 2, where only a state past `initial` counts as translated
        unit.set("state", "translated" if translation.from_memory else "initial")
        unit.set("subState", "minitf:exact-match" if translation.from_memory else "minitf:needs-review")
        if (notes := unit.getparent().find("{*}notes")) is None:
            next(unit.getparent().iterchildren("{*}originalData", "{*}segment", "{*}ignorable")).addprevious(
                notes := sibling(unit, "notes")
            )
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
