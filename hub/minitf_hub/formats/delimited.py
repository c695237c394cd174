"""TSV and CSV, whose separator and quoting have to be worked out from the text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from html import unescape
from itertools import chain, islice, takewhile
from pathlib import Path

from minitf_hub.errors import UserError
from minitf_hub.formats.arrow_rows import ArrowRows, chunks
from minitf_hub.formats.document import Document, note_on
from minitf_hub.formats.grid import cell, find_layout
from minitf_hub.formats.output import as_text
from minitf_hub.formats.table import Records, Row, Table, from_grid, table_records
from minitf_hub.formats.text_files import MAX_LINE_BYTES, TextFile, split_lines, suffix_of

SAMPLE_LINES = 200
ANKI_SETTING = re.compile(r"#(separator|html|columns|tags|deck|notetype|(?:tags|deck|notetype|guid) column):(.*)")
ANKI_SEPARATORS = {"tab": "\t", "comma": ",", "semicolon": ";", "space": " ", "pipe": "|", "colon": ":"}
QUOTED_CELL = re.compile(r'(?<![^\t\n])"([^"]*+(?:""[^"]*+)*+)"(?![^\t\n])')


def read_delimited_table(path: Path, columns: Sequence[str], encoding: str | None) -> list[Table]:
    file = TextFile(path, encoding)
    table = read_delimited(str(path), ArrowRows(file.lines()), suffix_of(path), columns)
    table.encoding = file.encoding
    return [table]


def read_delimited_records(path: Path, titles: Sequence[str], encoding: str | None) -> list[Records]:
    lines = ArrowRows(TextFile(path, encoding).lines())
    return [table_records(read_titled(str(path), lines, suffix_of(path), titles))]


def read_delimited(name: str, lines: Sequence[str], suffix: str, columns: Sequence[str]) -> Table:
    """A file with no separator comes back as a single column, blank lines included."""
    if not any(map(str.strip, lines)):
        raise UserError(f"{name} is empty.")
    if ANKI_SETTING.fullmatch(lines[0]):
        return read_anki(name, lines, columns)
    separator = find_separator(lines, suffix)
    if separator is None:
        return Table(name, ((number, [line]) for number, line in enumerate(lines, 1)), is_plain_text=True)
    return read_separated(name, lines, separator, columns)


def read_separated(name: str, lines: Sequence[str], separator: str, columns: Sequence[str]) -> Table:
    if separator != "\t":
        fix = f"Quote cells that contain a {'comma' if separator == ',' else repr(separator)}."
        return from_grid(name, quoted_rows(name, lines, separator), columns, "line", fix)
    plain = ((number, line.split("\t")) for number, line in enumerate(lines, 1))
    rows = quoted_rows(name, lines, "\t") if has_quoting(lines) else plain
    return from_grid(name, rows, columns, "line", "Remove the tabs inside its texts.")


def read_anki(name: str, lines: Sequence[str], columns: Sequence[str]) -> Table:
    """Anki's export. Its first lines say how it is written, and which columns aren't a note's fields."""
    settings = {match[1]: match[2] for match in takewhile(bool, map(ANKI_SETTING.fullmatch, lines)) if match}
    separator = ANKI_SEPARATORS.get(settings.get("separator", "tab").lower()) or settings["separator"][:1] or "\t"
    others = {value.strip() for key, value in settings.items() if key.endswith(" column")}

    def text(cell: str) -> str:
        cell = re.sub(r"\[sound:[^]]*\]", "", cell)
        if settings.get("html") != "true":
            return cell
        return unescape(re.sub(r"<[^<>]*>", "", re.sub(r"</?(?:br|div|p|li)\b[^<>]*>", " ", cell)))

    rows = islice(
        quoted_rows(name, chain([""] * len(settings), islice(lines, len(settings), None)), separator),
        len(settings),
        None,
    )
    grid = ((line, [text(cell) for at, cell in enumerate(cells, 1) if str(at) not in others]) for line, cells in rows)
    return from_grid(name, grid, columns, "line", fix=None)


def read_titled(name: str, lines: Sequence[str], suffix: str, titles: Sequence[str]) -> Table:
    """Long texts span many lines, and may be the only column. So where a header is known, it settles the separator."""
    first = lines[0] if lines else ""
    separator = max("\t,;|" if suffix == ".tsv" else ",;\t|", key=first.count)
    header = {cell.strip(' "').casefold() for cell in first.split(separator)}
    if header.isdisjoint(title.casefold() for title in titles):
        return read_delimited(name, lines, suffix, titles)
    return read_separated(name, lines, separator, titles)


def find_separator(lines: Sequence[str], suffix: str) -> str | None:
    sample = [line for line in lines[:SAMPLE_LINES] if line.strip()]
    if 2 * sum("\t" in line.strip(" ") for line in sample) > len(sample):
        return "\t"
    if suffix not in (".csv", ".tsv"):
        return None  # in plain text, a comma is part of the sentence

    def regular_rows(separator: str) -> int:
        rows = csv.reader((line[:1000] for line in sample), delimiter=separator, skipinitialspace=True)
        return max(Counter(len(cells) for cells in rows if len(cells) > 1).values(), default=0)

    best = max("\t;,|", key=regular_rows)  # the comma comes late, because sentences are full of them
    return best if 3 * regular_rows(best) > len(sample) else None


def has_quoting(lines: Iterable[str]) -> bool:
    """Whether a TSV's quotation marks were added by a spreadsheet or a CSV writer, or are part of its sentences.

    A writer leaves no bare quotation mark, and quotes either every cell or just those that need it.
    """
    open_cell, signs, bare_words, bare_comma = "", set[frozenset[str]](), False, False
    for chunk in chunks(lines):
        text, open_cell = open_cell + "\n".join(chunk) + "\n", ""
        if text.count('"') % 2 and len(text) < MAX_LINE_BYTES:  # a quoted cell may go on in the next chunk
            open_cell = text
            continue
        rest, quoted = (QUOTED_CELL.sub("", text), QUOTED_CELL.findall(text)) if '"' in text else (text, [])
        if '"' in rest:
            return False
        signs |= {frozenset(cell) & set('"\t\n,') for cell in quoted}
        bare_words, bare_comma = bare_words or any(map(str.isalpha, rest)), bare_comma or "," in rest
    if open_cell or not signs:
        return False
    needs_quotes = set('"\t\n' if bare_comma else '"\t\n,')  # Excel also quotes cells with a comma
    return not bare_words or all(each & needs_quotes and not each >= {"\t", "\n"} for each in signs)


def quoted_rows(name: str, lines: Iterable[str], separator: str, verbatim: bool = False) -> Iterator[Row]:
    reader = csv.reader(
        ((line if verbatim else line.rstrip(" ")) + "\n" for line in lines),
        delimiter=separator,
        skipinitialspace=not verbatim,
        strict=True,
    )
    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{name}, line {start}: a cell is too long or its quotation marks don't match ({error}). "
            'Quote the whole cell, and write each " inside it as "".'
        ) from None


NOTES = "MiniTF note"  # the title of the column that a delimited file gets for them


def translate_delimited(document: Document) -> bytes:
    lines = split_lines(document.text)
    separator = find_separator(lines, document.suffix) or ("," if document.suffix == ".csv" else "\t")
    plain = separator == "\t" and not has_quoting(lines)
    grid = (
        [line.split("\t") for line in lines]
        if plain
        else [list(row) for _, row in quoted_rows(document.name, lines, separator, verbatim=True)]
    )
    layout = find_layout(document, grid)
    if not (rows := layout.open_rows(grid)):
        return document.data

    def put(row: list[str], column: int, text: str) -> None:
        row += [""] * (column + 1 - len(row))
        row[column] = " ".join(as_text(text).replace("\t", " ").split("\n")) if plain else as_text(text)

    titles = [] if layout.header is None else grid[layout.header]
    notes = titles.index(NOTES) if NOTES in titles else max(layout.target + 1, *map(len, grid))
    if titles:
        put(titles, layout.target, cell(titles, layout.target) or document.languages[1])
        put(titles, notes, NOTES)
    for at, translation in zip(rows, document.translate([grid[at][layout.source] for at in rows]), strict=False):
        if not translation.untouched:
            put(grid[at], layout.target, translation.text)
            put(grid[at], notes, note_on(translation))
    if plain:
        return document.encode("".join("\t".join(row) + "\n" for row in grid))
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(grid)
    return document.encode(text.getvalue())
