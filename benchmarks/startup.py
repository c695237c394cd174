"""How soon a command answers, as a share of the time that importing transformers' model classes takes."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import tyro

from benchmarks.running import MINITF, print_table, take_turns


def main(model: Path, export: Path, rounds: int = 3) -> None:
    """`export` is the `model` for CTranslate2. Each is a whole process, from its start to its end."""
    commands = {
        "importing transformers' model classes": (
            sys.executable,
            "-c",
            "from transformers import PreTrainedModel, GenerationMixin",
        ),
        "a mistyped folder": (*MINITF, "translate", "no-such-folder", "我们明天去图书馆。"),
        "a line from the export": (*MINITF, "translate", export, "我们明天去图书馆。"),
        "a line from the model": (*MINITF, "translate", model, "我们明天去图书馆。"),
    }
    jobs = [
        partial(subprocess.run, line, capture_output=True, check="mistyped" not in name)
        for name, line in commands.items()
    ]
    seconds = take_turns(jobs, rounds)
    print_table(
        [
            {"what": name, "seconds": f"{each:.2f}", "share": f"{each / seconds[0]:.1%}"}
            for name, each in zip(commands, seconds, strict=True)
        ]
    )


if __name__ == "__main__":
    tyro.cli(main)
