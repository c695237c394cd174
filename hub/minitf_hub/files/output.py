"""Writing files and folders whole or not at all, so that a crash never leaves half of one."""

import csv
import io
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from minitf_hub.errors import UserError


def write_atomically(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_output(path: Path | None) -> None:
    """Refuse, before any work is done, an --output that can't be written or would replace a file."""
    if path is not None and path.exists():
        raise UserError(f"{path} already exists. Delete it, or give --output another name.")
    if path is not None and not path.parent.is_dir():
        raise UserError(f"{path.parent} isn't a folder, so {path.name} can't be written in it.")


def write_tsv(path: Path, rows: Iterable[Sequence[str]]) -> None:
    """A spreadsheet would run a cell that begins with =, +, - or @. A space in front, which we strip, keeps it text."""
    text = io.StringIO()
    writer = csv.writer(text, dialect="excel-tab", lineterminator="\n")
    writer.writerows([f" {cell}" if cell.startswith(("=", "+", "-", "@")) else cell for cell in row] for row in rows)
    write_atomically(path, text.getvalue().encode())


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """What is written to the yielded folder becomes `folder`, if nothing has gone wrong by the end."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f"{folder} isn't an empty folder, and nothing in it will be overwritten. Name another.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        stage = Path(scratch, "model")
        stage.mkdir()
        yield stage
        if folder.exists():
            folder.rmdir()
        stage.rename(folder)
