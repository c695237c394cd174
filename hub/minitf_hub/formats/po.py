"""gettext's catalogs."""

import gettext
import re
from itertools import chain, islice
from pathlib import Path
from typing import Any

from minitf_hub.errors import UserError
from minitf_hub.formats.document import Document, Translated, note_on
from minitf_hub.formats.drops import Drops, Reason
from minitf_hub.formats.format_strings import Message
from minitf_hub.formats.table import Row, Table
from minitf_hub.formats.text_files import decode, read_bytes
from minitf_hub.formats.toolkit import FUZZY, UNTRANSLATED, parse
from minitf_hub.languages import primary, recognise


def parse_po(name: str, data: bytes) -> Any:
    """The toolkit ignores the header's charset, and stops without a word where line ends change."""
    from translate.storage.pypo import pofile

    declared = re.search(rb"Content-Type:[^\n]*charset=(?!CHARSET|ASCII)([\w-]+)", data, re.I)
    text = decode(data, name, declared[1].decode() if declared else None).replace("\r\n", "\n")
    return parse(pofile, name, re.sub(r"(Content-Type:[^\n]*charset=)[\w-]+", r"\1UTF-8", text, count=1).encode())


def plural_sources(forms: str, count: int) -> list[int]:
    """For each of a language's plural forms, the source's form that fits it: 0 is the singular, and 1 the plural."""
    try:
        form_of = gettext.c2py(forms.partition("plural=")[2].strip().rstrip(";"))
        singular = form_of(1) if form_of(1) != form_of(2) else None
    except (ValueError, ZeroDivisionError):
        singular = 0 if count > 1 else None
    return [int(form != singular) for form in range(count)]


def read_po(path: Path) -> Table:
    name = str(path)
    store = parse_po(name, read_bytes(path))
    rows: list[Row] = []
    skipped = Drops()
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


def translate_po(document: Document) -> bytes:
    from translate.lang.data import get_language

    store, language = parse_po(document.name, document.data), document.languages[1].replace("-", "_")
    header = store.parseheader()
    units = [
        unit for unit in store.units if not (unit.isheader() or unit.isobsolete()) and not any(forms_of(unit.target))
    ]
    document.check_languages(
        header.get("X-Source-Language"), header.get("Language"), (str(unit.source) for unit in units)
    )
    if not units:
        return document.data

    rule = header.get("Plural-Forms", "")
    if not re.search(r"nplurals\s*=\s*\d", rule) and (rule or any(unit.hasplural() for unit in units)):
        if not (known := get_language(language) or get_language(primary(document.languages[1]))):
            raise UserError(f"{document.name} needs a Plural-Forms header. Add one for {language}.")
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
    messages = [
        [Message(source, flags_of(unit)) for source in sources] for unit, sources in zip(units, wanted, strict=True)
    ]
    texts = [each.source if document.is_in_memory(each.source) else each.text for each in chain(*messages)]
    translations = iter(document.translate(texts))
    for unit, own in zip(units, messages, strict=True):
        forms = list(islice(translations, len(own)))
        if len(forms) < len(own):
            break
        fill_entry(document, unit, own, forms)
    return bytes(store).replace(b"\n", b"\r\n" if b"\r\n" in document.data else b"\n")


def fill_entry(document: Document, unit: Any, messages: list[Message], forms: list[Translated]) -> None:
    if any(each.untouched for each in forms):
        return
    texts = [
        each.text if each.from_memory else message.finish(each.text)
        for message, each in zip(messages, forms, strict=True)
    ]
    if None in texts:
        for message in messages:
            document.leave(message.source, "its placeholders didn't come through, so it is left empty.")
        return
    unit.target = texts if unit.hasplural() else texts[0]
    worst = min(forms, key=lambda each: (each.from_memory, not each.to_check, each.score))
    unit.markfuzzy(not worst.from_memory)
    unit.addnote(note_on(worst), "translator")


def flags_of(unit: Any) -> list[str]:
    return re.findall(r"[\w+-]+", "".join(unit.typecomments))


def forms_of(text: Any) -> list[str]:
    return list(map(str, getattr(text, "strings", [text or ""])))
