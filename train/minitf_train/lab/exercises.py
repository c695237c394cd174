"""Handing out the exercises, and reading a learner's answers."""

import runpy
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from minitf_hub.errors import UserError, command, first_line

EXERCISES_FILE = "exercises.py"
TEMPLATE = Path(__file__).with_name("exercises.py.template")

Answers = dict[str, Callable[..., Any]]


def write_exercises(file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with file.open("xb") as new:
            new.write(TEMPLATE.read_bytes())
    except FileExistsError:
        raise UserError(f"{file} is there already, and is never overwritten. To check it, add --check.") from None


def read_answers(file: Path) -> Answers:
    if not file.is_file():
        raise UserError(f"There is no {file}. To get it: {command('minitf', 'exercises', file.parent)}")
    try:
        return runpy.run_path(str(file))
    except Exception as error:
        raise UserError(f"{file} doesn't run. {describe_failure(error)}") from None


def describe_failure(error: Exception) -> str:
    own = [
        frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename.endswith(EXERCISES_FILE)
    ]
    if isinstance(error, SyntaxError):
        return f"Line {error.lineno}: {error.msg}."
    return f"{f'Line {own[-1]}' if own else 'Calling it'} raises {type(error).__name__}: {first_line(error)}."
