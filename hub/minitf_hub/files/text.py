"""From a file to its text, within limits that keep a bad file from taking the machine down."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import chardet

from minitf_hub.errors import UserError, first_line

MB = 2**20
MAX_BYTES = 256 * MB
MAX_LINE_BYTES = 32 * MB  # generous, because a JSON or XML file is often all one line
MAX_ROWS = 5_000_000
MAX_EXPANSION = 100  # text packs about 3 to 1, and XML up to 20 to 1
MIN_CONFIDENCE = 0.05  # chardet gives one line of GBK more than this, and UTF-8 with a stray byte a tenth of it
MODEL_SIGNS = ("checkpoint/lock", "checkpoint/state.safetensors", "tokenizer_config.json", "model.gguf")
NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # bytes that don't decode arrive as surrogates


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


def check_size(name: object, size: int, packed: int) -> None:
    if size > MAX_BYTES:
        raise UserError(f"{name} holds more than {MAX_BYTES // MB} MB, the limit for one file. Split it.")
    check_expansion(name, size, packed)


def check_expansion(name: object, size: int, packed: int) -> None:
    if size > max(8 * MB, MAX_EXPANSION * packed):
        raise UserError(
            f"{name} unpacks to more than {MAX_EXPANSION} times its size, which real text doesn't. "
            "If you trust it, unpack it or save it as plain text first."
        )


def check_rows(name: object, rows: int) -> None:
    if rows > MAX_ROWS:
        raise UserError(f"{name} has more than {MAX_ROWS:,} rows, which is the limit. Use a part of it.")


def read_stream(stream: IO[bytes], name: object, packed: int = MAX_BYTES) -> bytes:
    chunks, size, lines, line_bytes = [], 0, 0, 0
    while chunk := stream.read(MB):
        chunks.append(chunk)
        size, lines = size + len(chunk), lines + chunk.count(b"\n")
        last_break = max(chunk.rfind(b"\n"), chunk.rfind(b"\r"))
        line_bytes = line_bytes + len(chunk) if last_break < 0 else len(chunk) - last_break
        if line_bytes > MAX_LINE_BYTES:
            raise UserError(
                f"{name}, line {lines + 1}: longer than {MAX_LINE_BYTES // MB} MB, the limit for a line. "
                "Put each sentence or record on a line of its own."
            )
        check_size(name, size, packed)
        check_rows(name, lines)
    return b"".join(chunks)


def read_bytes(path: Path) -> bytes:
    with opened(path) as stream:
        return read_stream(stream, path, packed=path.stat().st_size if path.suffix.lower() == ".gz" else MAX_BYTES)


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """A file's bytes, unpacked if it is gzip."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            yield stream
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} can't be unpacked: {first_line(error)}. Download or pack it again.") from None


def decode(data: bytes, name: object, encoding: str | None = None) -> tuple[str, str]:
    """The text and its encoding."""
    encoding = find_encoding(data, name, encoding)
    try:
        return data.decode(encoding).removeprefix("\ufeff"), encoding
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{name}, line {line}: a broken character in {encoding}. The file was cut off, or it isn't all in that "
            "encoding. Get the file again, or fix that line."
        ) from None


def stream_lines(path: Path, encoding: str | None, longest: int) -> Iterator[str]:
    """The lines of a text of any size, each with "\\n" as its end. A longer line than `longest` comes in parts."""
    with opened(path) as stream:
        encoding = find_encoding(stream.read(MB), path, encoding)
    size, number, packed = 0, 1, path.stat().st_size
    with opened(path) as stream, io.TextIOWrapper(stream, encoding, errors="surrogateescape") as text:
        while line := text.readline(longest):
            if NOT_TEXT.search(line):
                raise UserError(
                    f"{path}, line {number}: not text in {encoding}. Fix that line, or give the right --encoding."
                )
            size, number = size + len(line), number + line.endswith("\n")
            if path.suffix.lower() == ".gz":
                check_expansion(path, size, packed)
            yield line.replace("\ufeff", "")


def find_encoding(data: bytes, name: object, named: str | None) -> str:
    found = None if named else chardet.detect(data, max_bytes=len(data) + 1, compat_names=False)
    if not (encoding := found["encoding"] if found and found["confidence"] > MIN_CONFIDENCE else named):
        raise UserError(
            f"{name} is damaged, isn't text, or is in an encoding that can't be told for certain. Save it as UTF-8, "
            "or name its encoding, as in --encoding cp1252. With --encoding utf-8, a damaged line is named."
        )
    try:
        return codecs.lookup(encoding).name.replace("ascii", "utf-8")
    except LookupError:
        raise UserError(f"--encoding {named} isn't an encoding. Examples are cp1252, gbk and big5.") from None


def split_lines(text: str) -> list[str]:
    """Unlike str.splitlines, never break at a stray carriage return or a Unicode separator inside a sentence."""
    lines = text.split("\n" if "\n" in text else "\r")
    if not lines[-1]:
        lines.pop()
    return [line.removesuffix("\r").replace("\r", " ") for line in lines]


def read_text(path: Path, encoding: str | None = None) -> str:
    return decode(read_bytes(path), path, encoding)[0]


def read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}.") from None


def arriving_lines(stream: io.BufferedIOBase, name: object, encoding: str | None, longest: int) -> Iterator[list[str]]:
    """Whatever whole lines a pipe has, as soon as it has them."""
    decoder, rest, number = None, "", 1
    while True:
        data = stream.read1(MB // 16)
        if decoder is None and (encoding or not data.isascii() or b"\0" in data):  # until here, any encoding will do
            decoder = codecs.getincrementaldecoder(find_encoding(data, name, encoding))()
        try:
            rest += (decoder.decode(data, final=not data) if decoder else data.decode()).replace("\ufeff", "")
        except UnicodeDecodeError as error:
            raise UserError(f"{name}, after line {number - 1}: a broken character in {error.encoding}.") from None
        end = rest.rfind("\n") + 1 if data else len(rest)
        lines, rest = split_lines(rest[:end]) if end else [], rest[end:]
        check_lines([*lines, rest], name, longest, number)
        number += len(lines)
        yield from [lines] * bool(lines)
        if not data:
            return


def check_lines(lines: Iterable[str], name: object, longest: int, first: int = 1) -> None:
    for number, line in enumerate(lines, first):
        if len(line) > longest:
            raise UserError(f"{name}, line {number}: more than {longest:,} characters, which is the limit. Split it.")
