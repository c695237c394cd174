"""What the translators' formats share: parsing through the Translate Toolkit, and XML as their tools write it."""

import codecs
import re
from typing import Any

from minitf_hub.errors import UserError, first_line
from minitf_hub.formats.drops import Reason
from minitf_hub.formats.text_files import decode

UNTRANSLATED, FUZZY = Reason("untranslated", harmless=True), Reason("fuzzy or awaiting review", harmless=True)
XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
# XML forbids these, and yet tools write them.
CONTROL = re.compile(
    rb"&#(?:x0*(?:[0-8bcef]|1[0-9a-f])|0*(?:[0-8]|1[124-9]|2\d|3[01]));|[\x00-\x08\x0b\x0c\x0e-\x1f]", re.I
)
Element = Any  # of lxml


def parse(store: Any, name: str, data: bytes) -> Any:
    try:
        return store.parsestring(data)
    except Exception as error:  # the toolkit meets a wrong file with anything from a SyntaxError to a StopIteration
        raise UserError(f"{name} isn't a valid {store.Name}: {first_line(error)}.") from None


def parse_xml(store: Any, name: str, data: bytes) -> Any:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = re.sub(r"^<\?xml[^>]*>", "", decode(data, name, "utf-16")).encode()
    return parse(store, name, CONTROL.sub(b" ", data)).document


def local_name(element: Element) -> str:
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""
