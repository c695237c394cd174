"""From a file to its text, within limits that keep a bad file from taking the machine down."""

import codecs
import gzip
import io
import json
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import chardet

from minitf_hub.errors import UserError, first_line

BOM = "\ufeff"
MB = 2**20
BLOCK = 8 * MB
MAX_BYTES = 1024 * MB  # of a file that can only be parsed whole
MAX_LINE_BYTES = 32 * MB  # generous, because a JSON file is often all one line
MAX_EXPANSION = 100  # text packs about 3 to 1, and XML up to 20 to 1
MIN_CONFIDENCE = 0.05  # chardet gives one line of GBK more than this, and UTF-8 with a stray byte a tenth of it
TEXT_SUFFIXES = (".txt", ".md", ".markdown", ".rst")
MODEL_SIGNS = ("checkpoint/lock", "checkpoint/state.safetensors", "tokenizer_config.json", "model.gguf")


def visible_files(folder: Path) -> list[Path]:
    """Those in a folder and below it, less hidden ones, Office's lock files, and the folders of runs and models."""
    found = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "~$")):
            continue
        if path.is_file():
            found.append(path)
        elif path.is_dir() and not path.is_symlink() and not any((path / sign).exists() for sign in MODEL_SIGNS):
            found += visible_files(path)
    return found


def check_size(name: object, size: int, packed: int | None = None) -> None:
    if size > MAX_BYTES:
        raise UserError(
            f"{name} holds more than {MAX_BYTES // MB:,} MB, the limit for a file that is read whole. Split it, or "
            "save it as TSV, CSV, JSON Lines, Parquet or TMX, which have no limit."
        )
    check_expansion(name, size, packed or size)


def check_expansion(name: object, size: int, packed: int) -> None:
    if size > max(8 * MB, MAX_EXPANSION * packed):
        raise UserError(
            f"{name} unpacks to more than {MAX_EXPANSION} times its size, which real text doesn't. "
            "If you trust it, unpack it or save it as plain text first."
        )


class GuardedGzip(gzip.GzipFile):
    """Refuses a compression bomb. It is judged by what has been read, so a large one fails as soon as a small one."""

    def read1(self, size: int = -1) -> bytes:
        try:
            data = super().read1(size)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise UserError(f"{self.name} can't be unpacked: {first_line(error)}. Download or pack it again.") from None
        assert self.fileobj
        check_expansion(self.name, self.tell(), packed=self.fileobj.tell())  # type: ignore[union-attr]
        return data

    def read(self, size: int | None = BLOCK) -> bytes:
        data = bytearray()
        while len(data) < (size or BLOCK) and (more := self.read1((size or BLOCK) - len(data))):
            data += more
        return bytes(data)


def open_bytes(path: Path) -> Any:
    return GuardedGzip(path) if path.suffix.lower() == ".gz" else path.open("rb")


def read_blocks(path: Path) -> Iterator[bytes]:
    with open_bytes(path) as stream:
        while block := stream.read(BLOCK):
            yield block


def read_bytes(path: Path) -> bytes:
    check_size(path, path.stat().st_size)
    data = bytearray()
    for block in read_blocks(path):
        data += block
        check_size(path, len(data))
    return bytes(data)


class TextFile:
    """A file of any size, read a line at a time. Its first block that isn't plain ASCII settles the encoding."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        telling = next((block for block in read_blocks(path) if encoding or not is_ascii(block)), b"")
        self.encoding = find_encoding(telling, path, encoding)

    def lines(self) -> Iterator[str]:
        """Without their ends."""
        end = line_end_of(next(read_blocks(self.path), b"").decode("latin-1"))
        return whole_lines(self.lines_in_parts(MAX_LINE_BYTES, end), self.path)

    def lines_in_parts(self, longest: int, end: str | None = None) -> Iterator[str]:
        """With their ends, which by default all become "\\n". A longer line than `longest` comes in parts."""
        number = 1
        with io.TextIOWrapper(open_bytes(self.path), self.encoding, newline=end) as stream:
            try:
                line = stream.readline(longest).removeprefix(BOM)
                while line:
                    yield line
                    number += line.endswith("\n")
                    line = stream.readline(longest)
            except UnicodeError as error:
                raise broken_character(self.path, self.encoding, number, error) from None

    def running_text(self, longest: int) -> Iterator[str]:
        """Lines in parts, of a file that should be nothing but text."""
        number = 1
        for line in self.lines_in_parts(longest):
            if "\0" in line:
                raise UserError(f"{self.path}, line {number}: not text. Fix that line, or give the right --encoding.")
            number += line.endswith("\n")
            yield line.replace(BOM, "")


def line_end_of(text: str) -> str:
    """A carriage return ends lines only in a text that has no line feed. Elsewhere it is a stray one."""
    return "\r" if "\r" in text and "\n" not in text else "\n"


def whole_lines(lines_with_ends: Iterable[str], name: object) -> Iterator[str]:
    for number, line in enumerate(lines_with_ends, 1):
        if len(line) >= MAX_LINE_BYTES:
            raise UserError(
                f"{name}, line {number}: longer than {MAX_LINE_BYTES // MB} MB, the limit for a line. "
                "Put each sentence or record on a line of its own."
            )
        yield line.removesuffix("\n").removesuffix("\r").replace("\r", " ")


def split_lines(text: str) -> list[str]:
    """Unlike str.splitlines, never break at a stray carriage return or a Unicode separator inside a sentence."""
    stream = io.TextIOWrapper(io.BytesIO(text.encode(errors="ignore")), "utf-8", newline=line_end_of(text))
    return list(whole_lines(stream, "the text"))


def arriving_lines(stream: io.BufferedIOBase, name: object, encoding: str | None, longest: int) -> Iterator[list[str]]:
    """Whatever whole lines a pipe has, as soon as it has them."""
    rest = ""
    number = 1
    for text in arriving_text(stream, name, encoding):
        whole, end, rest = (rest + text.replace(BOM, "")).rpartition("\n")
        lines = split_lines(whole + end)
        check_lines([*lines, rest], name, longest, number)
        number += len(lines)
        if lines:
            yield lines
    if rest:
        yield split_lines(rest + "\n")


def arriving_text(stream: io.BufferedIOBase, name: object, encoding: str | None) -> Iterator[str]:
    """A pipe can't be read twice, so plain ASCII is passed on before the encoding is known."""
    blocks = iter(lambda: stream.read1(MB // 16), b"")
    number = 1
    block = next(blocks, b"")
    while block and is_ascii(block) and not encoding:
        yield block.decode()
        number += block.count(b"\n")
        block = next(blocks, b"")
    encoding = find_encoding(block, name, encoding)
    try:
        for text in codecs.iterdecode(chain([block], blocks), encoding):
            yield text
            number += text.count("\n")
    except UnicodeError as error:
        raise broken_character(name, encoding, number, error) from None


def decode(data: bytes, name: object, encoding: str | None = None) -> str:
    encoding = find_encoding(data, name, encoding)
    try:
        return data.decode(encoding).removeprefix(BOM)
    except UnicodeError as error:
        raise broken_character(name, encoding, 1, error) from None


def read_text(path: Path, encoding: str | None = None) -> str:
    return decode(read_bytes(path), path, encoding)


def broken_character(name: object, encoding: str, first_line: int, error: UnicodeError) -> UserError:
    """`first_line` is the line in which the bytes that failed begin."""
    before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
    line = first_line + before.count(b"\n")
    return UserError(
        f"{name}, line {line}: a broken character in {encoding}. The file was cut off, or it isn't all in that "
        "encoding. Get the file again, fix that line, or give the right --encoding."
    )


def is_ascii(data: bytes) -> bool:
    return data.isascii() and b"\0" not in data  # UTF-16 has a zero beside each letter


def is_unicode(path: Path) -> bool:
    try:
        return TextFile(path, None).encoding.startswith("utf")
    except UserError:
        return False


def find_encoding(data: bytes, name: object, named: str | None) -> str:
    encoding = named
    if not named and is_ascii(data):
        encoding = "utf-8"
    elif not named:
        found = chardet.detect(data, max_bytes=len(data) + 1, compat_names=False)
        encoding = found["encoding"] if found["confidence"] > MIN_CONFIDENCE else None
    if not encoding:
        raise UserError(
            f"{name} is damaged, isn't text, or is in an encoding that can't be told for certain. Save it as UTF-8, "
            "or name its encoding, as in --encoding cp1252. With --encoding utf-8, a damaged line is named."
        )
    try:
        return codecs.lookup(encoding).name.replace("ascii", "utf-8")
    except LookupError:
        raise UserError(f"--encoding {named} isn't an encoding. Examples are cp1252, gbk and big5.") from None


def read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}.") from None


def check_lines(lines: Iterable[str], name: object, longest: int, first: int = 1) -> None:
    for number, line in enumerate(lines, first):
        if len(line) > longest:
            raise UserError(f"{name}, line {number}: more than {longest:,} characters, which is the limit. Split it.")


def suffix_of(path: Path) -> str:
    return unpacked_name(path).suffix.lower()


def unpacked_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path
