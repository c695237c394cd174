"""Translation memories, of any size: TMX is read a unit at a time."""

import codecs
from collections.abc import Iterable, Iterator
from itertools import chain

from minitf_hub.errors import UserError, first_line
from minitf_hub.files.languages import primary
from minitf_hub.files.localization import CONTROL, XML_LANG, Element, inline_text, local_name
from minitf_hub.files.table import Table, from_records
from minitf_hub.files.text import MAX_LINE_BYTES, MB, Decoder


def read_tmx(name: str, blocks: Iterable[bytes]) -> Table:
    """A column for each language, with the header's source language first."""
    source = ""

    def standard(code: str | None) -> str:
        return (code or "").lower().replace("_", "-")

    def records() -> Iterator[tuple[int, dict[str, str]]]:
        nonlocal source
        for element in tmx_elements(name, blocks):
            if local_name(element) == "header":
                source = standard(element.get("srclang"))
                continue
            codes: dict[tuple[str, str], int] = {}
            sides = (
                (side.get(XML_LANG) or side.get("lang"), side.find("{*}seg")) for side in element.iterfind("{*}tuv")
            )
            yield (
                element.sourceline,
                {standard(code): inline_text(seg, codes) for code, seg in sides if seg is not None},
            )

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


def tmx_elements(name: str, blocks: Iterable[bytes]) -> Iterator[Element]:
    """The header and the units. Each is dropped from the tree once it has been used."""
    from lxml import etree

    head = next(blocks := iter(blocks), b"")
    blocks, wide, rest = chain([head], blocks), head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)), b""
    options = {"encoding": "utf-8"} if wide else {}
    parser = etree.XMLPullParser(tag=("{*}header", "{*}tu"), resolve_entities=False, **options)
    try:
        for block in map(str.encode, Decoder(name, "utf-16")(blocks)) if wide else blocks:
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
