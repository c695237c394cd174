"""Term bases."""

from pathlib import Path

from minitf_hub.formats.table import Table, from_records
from minitf_hub.formats.text_files import read_bytes
from minitf_hub.formats.toolkit import XML_LANG, parse_xml


def read_tbx(path: Path) -> Table:
    """A row for each entry's first terms, and one more for each synonym. Deprecated terms are left out."""
    from translate.storage.tbx import tbxfile

    def named(*tags: str) -> str:
        return f".//*[{' or '.join(f'local-name() = {tag!r}' for tag in tags)}]"

    status = named("termNote", "administrativeStatus")
    wanted = f"{named('term')}[not(../{status}[contains(., 'deprecated') or contains(., 'superseded')])]"
    records = []
    document = parse_xml(tbxfile, str(path), read_bytes(path))
    for line, entry in enumerate(document.xpath(named("termEntry", "conceptEntry")), 1):
        sets = entry.xpath(named("langSet", "langSec"))
        terms = {each.get(XML_LANG, "").lower(): ["".join(t.itertext()) for t in each.xpath(wanted)] for each in sets}
        first = {language: each[0] for language, each in terms.items() if each}
        records += [(line, first), *((line, first | {lang: term}) for lang in terms for term in terms[lang][1:])]
    table = from_records(str(path), records, "entry")
    table.declares_languages = True
    return table
