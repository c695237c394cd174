"""`minitf train`."""

from contextlib import nullcontext
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from minitf_hub.errors import UserError
from minitf_hub.layout import RECIPE_FILE
from minitf_train.console import is_main_process
from minitf_train.data.read import is_local
from minitf_train.flags import Request
from minitf_train.folder import claim
from minitf_train.recipe import Recipe
from minitf_train.recipe_files import save_recipe


def run(request: Request) -> None:
    recipe, repo = with_absolute_paths(request.recipe), request.push_to_hub
    base, wanted = recipe.from_, request.output_dir
    if base and (wanted or Path("runs")).resolve().is_relative_to(base):
        raise UserError(f"The run would be written inside {base}, which must stay as it is. Use another --output-dir.")
    for tracker in request.report_to:
        if not find_spec(tracker):  # Accelerate would pass over it without a word
            raise UserError(f"--report-to {tracker} needs its library. Install it with: pip install {tracker}")
    if repo and is_main_process():
        from minitf_hub.push import check_destination, local_base_error

        if base and recipe.lora and Path(base).is_dir():
            raise local_base_error(base, "--from")
        repo = check_destination(repo)

    with claim(wanted, request.name, request.resume) if is_main_process() else nullcontext() as folder:
        if folder and not request.resume:
            save_recipe(recipe, folder / RECIPE_FILE)  # before the slow imports: from here on, --resume works

        from minitf_train.training import train

        train(recipe, folder, request.report_to)
    if folder is None:
        return
    from minitf_train.next_steps import after_training

    print(f"\nSaved in {folder}. Next:", *after_training(folder, recipe.task, recipe.lora, bool(repo)), sep="\n  ")
    if repo:
        from minitf_hub.push import push

        print(f"Uploaded to {push(folder, repo, request.public)}")


def with_absolute_paths(recipe: Recipe) -> Recipe:
    """So that the run can be resumed or replayed from any working directory."""

    def absolute(sources: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(str(Path(name).expanduser().absolute()) if is_local(name) else name for name in sources)

    base = recipe.from_
    if base and Path(base).expanduser().exists():
        base = str(Path(base).expanduser().resolve())
    return replace(
        recipe, data=absolute(recipe.data), valid=absolute(recipe.valid), test=absolute(recipe.test), from_=base
    )
