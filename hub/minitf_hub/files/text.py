"""From a file to its text, within limits that keep a bad file from taking the machine down."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import chardet

from minitf_hub.errors import UserError, first_line

MB = 2**20
BLOCK = 8 * MB
MAX_BYTES = 1024 * MB  # of a file that can only be parsed whole
MAX_LINE_BYTES = 32 * MB  # generous, because a JSON file is often all one line
MAX_EXPANSION = 100  # text packs about 3 to 1, and XML up to 20 to 1
MIN_CONFIDENCE = 0.05  # chardet gives one line of GBK more than this, and UTF-8 with a stray byte a tenth of it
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


def read_blocks(path: Path) -> Iterator[bytes]:
    """A file's bytes, unpacked if it is gzip."""
    size, packed = 0, path.suffix.lower() == ".gz"
    try:
        with gzip.open(path) if packed else path.open("rb") as stream:
            while block := stream.read(BLOCK):
                if packed:  # against what has been read, so that a large bomb is refused as soon as a small one
                    check_expansion(path, size := size + len(block), stream.fileobj.tell())  # type: ignore[union-attr]
                yield block
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} can't be unpacked: {first_line(error)}. Download or pack it again.") from None


def read_bytes(path: Path) -> bytes:
    check_size(path, path.stat().st_size)
    data = bytearray()
    for block in read_blocks(path):
        data += block
        check_size(path, len(data))
    return bytes(data)


class Decoder:
    """Bytes to text, a block at a time. The first block that isn't plain ASCII settles the encoding."""

    def __init__(self, name: object, encoding: str | None) -> None:
        self.name, self.named, self.encoding, self.line = name, encoding, "utf-8", 1
        self.codec: codecs.IncrementalDecoder | None = None

    def __call__(self, blocks: Iterable[bytes]) -> Iterator[str]:
        for data in chain(blocks, [b""]):
            if self.codec is None and (self.named or not data.isascii() or b"\0" in data):
                self.encoding = find_encoding(data, self.name, self.named)
                self.codec = codecs.getincrementaldecoder(self.encoding)()
            try:
                text = self.codec.decode(data, final=not data) if self.codec else data.decode()
            except UnicodeError as error:
                line = self.line + data.count(b"\n", 0, getattr(error, "start", 0))
                raise UserError(
                    f"{self.name}, line {line}: a broken character in {self.encoding}. The file was cut off, or it "
                    "isn't all in that encoding. Get the file again, fix that line, or give the right --encoding."
                ) from None
            yield text.removeprefix("\ufeff") if self.line == 1 else text
            self.line += text.count("\n")


def lines_of(texts: Iterable[str], name: object) -> Iterator[str]:
    """As `split_lines` gives them, from a text that comes in blocks."""
    rest, number, end = "", 1, ""
    for text in texts:
        end = end or next((each for each in "\n\r" if each in text), "")
        whole, found, rest = (rest + text).rpartition(end or "\n")
        lines = split_lines(whole + found) if found else []
        number += len(lines)
        if len(rest) > MAX_LINE_BYTES:
            raise UserError(
                f"{name}, line {number}: longer than {MAX_LINE_BYTES // MB} MB, the limit for a line. "
                "Put each sentence or record on a line of its own."
            )
        yield from lines
    if rest:
        yield rest.removesuffix("\r").replace("\r", " ")


def stream_lines(path: Path, encoding: str | None, longest: int) -> Iterator[str]:
    """The lines of running text, each with "\\n" as its end. A longer line than `longest` comes in parts."""
    newlines, rest, number = io.IncrementalNewlineDecoder(None, translate=True), "", 1
    part = re.compile(rf".{{0,{longest - 1}}}\n|.{{1,{longest}}}")
    for text in chain(Decoder(path, encoding)(read_blocks(path)), [None]):
        *lines, rest = part.findall(rest + newlines.decode(text or "", final=text is None)) or [""]
        for line in filter(None, [*lines, rest] if text is None else lines):
            if "\0" in line:
                raise UserError(f"{path}, line {number}: not text. Fix that line, or give the right --encoding.")
            number += line.endswith("\n")
            yield line.replace("\ufeff", "")


def decode(data: bytes, name: object, encoding: str | None = None) -> tuple[str, str]:
    """The text and its encoding."""
    decoder = Decoder(name, encoding)
    return "".join(decoder([data] * bool(data))), decoder.encoding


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


def is_unicode(path: Path) -> bool:
    try:
        return find_encoding(next(read_blocks(path), b""), path, None).startswith("utf")
    except UserError:
        return False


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
    rest, number = "", 1
    for text in chain(Decoder(name, encoding)(iter(lambda: stream.read1(MB // 16), b"")), [None]):
        rest += (text or "").replace("\ufeff", "")
        end = len(rest) if text is None else rest.rfind("\n") + 1
        lines, rest = split_lines(rest[:end]) if end else [], rest[end:]
        check_lines([*lines, rest], name, longest, number)
        number += len(lines)
        yield from [lines] * bool(lines)


def check_lines(lines: Iterable[str], name: object, longest: int, first: int = 1) -> None:
    for number, line in enumerate(lines, first):
        if len(line) > longest:
            raise UserError(f"{name}, line {number}: more than {longest:,} characters, which is the limit. Split it.")
