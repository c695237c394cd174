"""Writing files so that a crash leaves the old one or the new one, never half of either."""

import csv
import io
import os
from collections.abc import Iterable, Sequence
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
