import gzip
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minitf_hub.errors import UserError
from minitf_hub.formats.text_files import MB, TextFile, arriving_lines, decode, split_lines

from samples import ROWS, pairs_of, parquet, read, save, tsv


def test_utf8_cut_anywhere_is_read_as_utf8_or_refused():
    data = tsv(ROWS).encode()
    for end in range(20, len(data)):
        try:
            expected = data[:end].decode()
        except UnicodeDecodeError:
            with pytest.raises(UserError, match="broken character"):
                decode(data[:end], "a.tsv")
        else:
            assert decode(data[:end], "a.tsv") == expected


def test_a_broken_character_in_the_middle_is_refused_and_with_the_encoding_named_by_its_line():
    broken = tsv(ROWS).encode().replace("这".encode(), "这".encode()[:2])
    with pytest.raises(UserError, match=r"is damaged.*--encoding utf-8"):
        decode(broken, "a.tsv")
    with pytest.raises(UserError, match=r"a\.tsv, line 4"):
        decode(broken, "a.tsv", "utf-8")


def test_text_after_a_long_stretch_of_ascii_is_read():
    text = "only ASCII\n" * 25_000 + tsv(ROWS) * 20
    assert decode(text.encode(), "a.tsv") == text


@pytest.mark.parametrize("text", ["%$#@! ①②③ ☃☃☃ ½¼ →→ ©®™\n", "\x1b[31m好\x1b[0m\tok\0\n", "a+AGE-b ~{ x ~}\n"])
def test_untidy_utf8_is_still_utf8(text):
    assert decode(text.encode(), "a.tsv") == text


def test_a_one_byte_encoding_is_detected_or_can_be_named():
    pairs = [("Où est le café ?", "Where is the café?"), ("Ça coûte très cher.", "That is very dear.")]
    save("a.tsv", tsv([("fr", "en"), *pairs]), "cp1252")
    assert pairs_of(read("a.tsv")) == pairs_of(read("a.tsv", encoding="windows-1252")) == pairs
    with pytest.raises(UserError, match="--encoding cp1252"):
        decode("café".encode("cp1252"), "a.txt")
    for wrong in ("utf-8", "klingon"):
        with pytest.raises(UserError, match=wrong):
            read("a.tsv", encoding=wrong)


def test_reading_stops_at_a_line_that_is_too_long():
    save("a.tsv", b"a" * (40 * MB) + b"\xff")  # reading to the end would find a broken character
    with pytest.raises(UserError, match="line 1: longer than 32 MB"):
        list(TextFile(Path("a.tsv"), "utf-8").lines())


@given(st.text("ab好\r\n", max_size=30), st.integers(1, 9))
def test_lines_are_the_same_wherever_the_blocks_end(text, size):
    data = f"first\n{text}".encode()
    blocks = [data[:6], *(data[start : start + size] for start in range(6, len(data), size))]
    pipe = SimpleNamespace(read1=lambda _: blocks.pop(0) if blocks else b"")
    lines = [line for arrived in arriving_lines(pipe, "a", "utf-8", longest=100) for line in arrived]
    assert lines == split_lines(data.decode())


def test_compression_bombs_are_refused():
    filler = (b"a" * 99 + b"\n") * 200_000
    with zipfile.ZipFile("a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", filler)
    save("a.tsv.gz", gzip.compress(filler))
    save("a.parquet", parquet([{"zh": filler.decode(), "en": "a"}]))
    for name in ("a.xlsx", "a.tsv.gz", "a.parquet"):
        with pytest.raises(UserError, match="unpacks to more than 100 times"):
            read(name)


def test_an_enormous_cell_is_refused_with_its_line():
    with pytest.raises(UserError, match="line 10: a text of more than 100,000"):
        read(save("a.tsv", tsv([*ROWS, ("好" * 100_001, "good")])))
