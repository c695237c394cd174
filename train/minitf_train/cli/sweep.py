"""`minitf sweep`."""

from typing import Any

from minitf_hub.console import show
from minitf_hub.errors import UserError
from minitf_train import sweep


def run(arguments: dict[str, Any]) -> None:
    if not arguments.get("output_dir"):
        raise UserError("A sweep needs a folder for its runs. Name one with --output-dir.")
    vary: dict[str, list[str]] = {}
    for given in arguments.pop("vary", ()):
        key, equals, values = given.removeprefix("--").partition("=")
        if not equals or key in vary:
            raise UserError(
                f"--vary {given}: name each setting once, with its values, as in model.positions=rotary,none."
            )
        vary[key] = [value.strip() for value in values.split(",") if value.strip()]
    done = sweep(vary=vary, **arguments)
    show(f"\n{done.summary}\n\n")
    print(f"Each run has a row in {done.folder / 'sweep.csv'}. The plots are in {done.folder / 'sweep.html'}")
