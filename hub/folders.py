"""Writing a new model folder, whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from minitf_hub.errors import UserError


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
