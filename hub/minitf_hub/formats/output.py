"""Writing files and folders whole or not at all, so that a crash never leaves half of one."""

import csv
import io
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from minitf_hub.console import say
from minitf_hub.errors import UserError, is_disk_full
from minitf_hub.formats.arrow_rows import chunks


def write_atomically(path: Path, data: bytes | Iterable[bytes]) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines([data] if isinstance(data, bytes) else data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def create(path: Path) -> BinaryIO:
    """Open a new file. If another of this name has appeared since `check_output`, both are kept."""
    for number in count(1):
        free = path if number == 1 else path.with_stem(f"{path.stem}-{number}")
        with suppress(FileExistsError):
            file = free.open("xb")
            if free != path:
                say(f"{path} has appeared in the meantime, so the output goes to {free}.")
            return file
    raise AssertionError


def write_new(path: Path, data: bytes | Iterable[bytes]) -> Path:
    """Returns the file that was written."""
    with create(path) as file:
        reserved = Path(file.name)
    try:
        write_atomically(reserved, data)
    except BaseException:
        reserved.unlink()
        raise
    return reserved


def follow_umask(folder: Path) -> None:
    """safetensors makes its files private. A new folder shows what the user's umask allows."""
    for file in filter(Path.is_file, folder.iterdir()):
        file.chmod(folder.stat().st_mode & 0o666)


def check_output(path: Path | None) -> None:
    """Refuse, before any work is done, an --output that can't be written or would replace a file."""
    if path is not None and path.exists():
        raise UserError(f"{path} already exists, and is never overwritten. Give --output another name.")
    if path is not None and not path.parent.is_dir():
        raise UserError(f"{path.parent} isn't a folder, so {path.name} can't be written in it.")


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that begins with =, +, - or @. A space in front, which we strip, keeps it text."""
    return f" {cell}" if cell.lstrip("\t\r\n").startswith(("=", "+", "-", "@")) else cell


def write_tsv(path: Path, rows: Iterable[Sequence[str]]) -> None:
    def encoded(some: list[Sequence[str]]) -> bytes:
        text = io.StringIO()
        csv.writer(text, dialect="excel-tab", lineterminator="\n").writerows(map(as_text, row) for row in some)
        return text.getvalue().encode()

    write_new(path, map(encoded, chunks(rows)))


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """What is written to the yielded folder becomes `folder`, if nothing has gone wrong by the end."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f"{folder} isn't an empty folder, and nothing in it will be overwritten. Name another.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        stage = Path(scratch, "model")
        stage.mkdir()
        try:
            yield stage
        except Exception as error:
            # CTranslate2 and numpy say nothing of the cause when a write falls short.
            if is_disk_full(error) or shutil.disk_usage(scratch).free < 2**20:
                raise UserError(
                    f"The disk is full, so {folder} wasn't written. Free some space, and try again."
                ) from None
            raise
        follow_umask(stage)
        if folder.exists():
            folder.rmdir()
        stage.rename(folder)
