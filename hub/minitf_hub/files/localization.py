"""Translators' formats: TMX, TBX, XLIFF and gettext's PO."""

from typing import Any

from minitf_hub.errors import UserError, first_line
from minitf_hub.files.drops import Reason
from minitf_hub.files.table import Row, Table, from_records

UNTRANSLATED, FUZZY = Reason("untranslated"), Reason("fuzzy or awaiting review")
XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"


def parse(store: Any, name: str, data: bytes) -> Any:
    try:
        return store.parsestring(data)
    except Exception as error:  # the toolkit meets a wrong file with anything from a SyntaxError to a StopIteration
        raise UserError(f"{name} isn't a valid {store.Name}: {first_line(error)}.") from None


def read_tmx(name: str, data: bytes) -> Table:
    """A column for each language, with the header's source language first."""
    from translate.storage.tmx import tmxfile

    def texts(unit: Any) -> dict[str, str]:
        nodes = unit.getlanguageNodes()
        return {(node.get(XML_LANG) or node.get("lang") or "").lower(): unit.getNodeText(node) for node in nodes}

    store = parse(tmxfile, name, data)
    source = store.document.xpath("string(//*[local-name() = 'header']/@srclang)").lower()
    records = [(unit.xmlelement.sourceline, texts(unit)) for unit in store.units]
    first = next((language for _, row in records for language in row if language.startswith(source)), None)
    if first is not None and source:
        records = [(line, {first: "", **row}) for line, row in records]
    table = from_records(name, records, "line")
    table.directed = bool(first and source)
    return table


def read_tbx(name: str, data: bytes) -> Table:
    """A row for each entry's first terms, and one more for each synonym. Deprecated terms are left out."""
    from translate.storage.tbx import tbxfile

    def named(*tags: str) -> str:
        return f".//*[{' or '.join(f'local-name() = {tag!r}' for tag in tags)}]"

    status = named("termNote", "administrativeStatus")
    wanted = f"{named('term')}[not(../{status}[contains(., 'deprecated') or contains(., 'superseded')])]"
    records = []
    for line, entry in enumerate(parse(tbxfile, name, data).document.xpath(named("termEntry", "conceptEntry")), 1):
        sets = entry.xpath(named("langSet", "langSec"))
        terms = {each.get(XML_LANG, "").lower(): ["".join(t.itertext()) for t in each.xpath(wanted)] for each in sets}
        first = {language: each[0] for language, each in terms.items() if each}
        records += [(line, first), *((line, first | {lang: term}) for lang in terms for term in terms[lang][1:])]
    return from_records(name, records, "entry")


def read_xliff(name: str, data: bytes) -> Table:
    from translate.storage.xliff import xlifffile
    from translate.storage.xliff2 import Xliff2File

    version_2 = b"xliff:document:2" in data[:4096].replace(b"\0", b"")
    store = parse(Xliff2File if version_2 else xlifffile, name, data)
    rows: list[Row] = []
    skipped = []
    for unit in store.units:
        line = unit.xmlelement.sourceline
        states = unit.xmlelement.xpath("@state | *[local-name() = 'target']/@state")
        if not unit.target or {"new", "initial", "needs-translation"} & set(states):
            skipped.append((line, UNTRANSLATED))
        elif any(state.startswith("needs-") for state in states):
            skipped.append((line, FUZZY))
        else:
            rows.append((line, (str(unit.source or ""), str(unit.target))))

    def declared(*attributes: str) -> str:
        found = store.document.xpath(" | ".join(f"/*/@{key} | /*/*/@{key}" for key in attributes))
        if len({code.lower() for code in found}) > 1:
            raise UserError(f"{name} mixes the languages {', '.join(sorted(set(found)))}. Export one pair of them.")
        return str(found[0]) if found else ""

    header = (declared("source-language", "srcLang") or "source", declared("target-language", "trgLang") or "target")
    return Table(name, rows, header, directed=True, skipped=skipped)


def read_po(name: str, data: bytes) -> Table:
    from translate.storage.pypo import pofile

    store = parse(pofile, name, data.replace(b"\r\n", b"\n"))  # the toolkit stops, silently, where line ends change
    rows: list[Row] = []
    skipped = []
    for unit in store.units:
        if unit.isheader():
            continue
        line = unit.line_number or 0
        if unit.isobsolete():
            skipped.append((line, Reason("obsolete")))
        elif unit.isfuzzy() or not unit.target:
            skipped.append((line, FUZZY if unit.target else UNTRANSLATED))
        else:
            rows.append((line, (str(unit.source), str(unit.target))))  # of a plural entry, the first form
    fields = store.parseheader()
    header = (fields.get("X-Source-Language") or "source", fields.get("Language") or "target")
    return Table(name, rows, header, directed=True, skipped=skipped)
