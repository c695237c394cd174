"""Translation memories, of any size: TMX is read a unit at a time."""

import codecs
from collections.abc import Iterator
from pathlib import Path

from minitf_hub.errors import UserError, first_line
from minitf_hub.formats.inline_codes import InlineCodes
from minitf_hub.formats.table import Table, from_records
from minitf_hub.formats.text_files import MAX_LINE_BYTES, MB, TextFile, read_blocks
from minitf_hub.formats.toolkit import CONTROL, XML_LANG, Element, local_name
from minitf_hub.languages import primary


def read_tmx(path: Path) -> Table:
    """A column for each language, with the header's source language first."""
    name = str(path)
    source = ""

    def standard(code: str | None) -> str:
        return (code or "").lower().replace("_", "-")

    def records() -> Iterator[tuple[int, dict[str, str]]]:
        nonlocal source
        for element in tmx_elements(path):
            if local_name(element) == "header":
                source = standard(element.get("srclang"))
                continue
            codes = InlineCodes()
            record = {}
            for side in element.iterfind("{*}tuv"):
                if (sentence := side.find("{*}seg")) is not None:
                    record[standard(side.get(XML_LANG) or side.get("lang"))] = codes.text_of(sentence)
            yield element.sourceline, record

    table = from_records(name, records(), "line")
    titles = list(table.header)
    first = source if source in titles else next((code for code in titles if primary(code) == primary(source)), None)
    if first and first != titles[0]:
        table = from_records(
            name, ((line, {first: ""} | dict(zip(titles, cells, strict=False))) for line, cells in table.rows), "line"
        )
    table.directed = bool(first)
    table.declares_languages = True
    return table


def tmx_elements(path: Path) -> Iterator[Element]:
    """The header and the units. Each is dropped from the tree once it has been used."""
    from lxml import etree

    name = str(path)
    blocks = read_blocks(path)
    encoding = None  # the file declares it
    if next(read_blocks(path), b"").startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        blocks = (part.encode() for part in TextFile(path, "utf-16").lines_in_parts(MB))
        encoding = "utf-8"
    parser = etree.XMLPullParser(tag=("{*}header", "{*}tu"), resolve_entities=False, encoding=encoding)
    rest = b""
    try:
        for block in blocks:
            whole, end, rest = (rest + block).rpartition(b">")  # so that no &#...; is cut in two
            if len(rest) > MAX_LINE_BYTES:
                raise UserError(f"{name} isn't a valid TMX file: it has {MAX_LINE_BYTES // MB} MB without a tag.")
            parser.feed(CONTROL.sub(b" ", whole + end))
            for _, element in parser.read_events():
                yield element
                element.clear()
                while element.getprevious() is not None:
                    del element.getparent()[0]
        if (root := local_name(parser.close())) != "tmx":
            raise UserError(f"{name} isn't a valid TMX file: it begins with <{root}>.")
    except etree.XMLSyntaxError as error:
        raise UserError(f"{name} isn't a valid TMX file: {first_line(error)}.") from None
