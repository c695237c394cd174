"""From the command line to a command's options."""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tyro

from minitf_hub.errors import UserError
from minitf_hub.layout import RECIPE_FILE
from minitf_train import options
from minitf_train.recipe import BUDGETS, Recipe
from minitf_train.recipe_files import fine_tuning_recipe, flat_settings, from_settings, load_recipe, overlay


@dataclass(frozen=True)
class Request:
    """A recipe with the flags applied, and the settings that aren't part of one."""

    recipe: Recipe
    name: str
    output_dir: Path | None
    resume: bool
    push_to_hub: str | None
    public: bool
    report_to: tuple[str, ...]


def parse(command: str, arguments: list[str]) -> Any:
    if command == "train":
        return parse_train(arguments)
    return read_flags(getattr(options, command.capitalize()), command, arguments)


def read_flags(kind: type, command: str, arguments: list[str], default: object = tyro.MISSING_NONPROP) -> Any:
    # `--data a --data b` would otherwise drop `a` without a word.
    flags = flags_in(arguments)
    for repeated in {"--data", "--valid", "--test"}.intersection(flag for flag in flags if flags.count(flag) > 1):
        raise UserError(f"{repeated} is given twice. List all the sources after one: {repeated} a.tsv b.tsv")
    config = (tyro.conf.DisallowNone,) if command == "train" else (tyro.conf.DisallowNone, tyro.conf.FlagCreatePairsOff)
    return tyro.cli(kind, args=arguments, default=default, prog=f"minitf {command}", config=config)


def parse_train(arguments: list[str]) -> Request:
    """Flags go on top of a recipe, so the few that choose the recipe are read first."""
    chooser = argparse.ArgumentParser("minitf train", add_help=False, allow_abbrev=False)
    chooser.add_argument("--recipe")
    chooser.add_argument("--from", dest="base")
    chooser.add_argument("--output-dir", "--output_dir", type=Path)
    chooser.add_argument("--resume", action="store_true")
    chooser.add_argument("--lora", action="store_true")
    chosen = chooser.parse_known_args(arguments)[0]

    default = fine_tuning_recipe(chosen.lora) if chosen.base else "translate"
    name = chosen.recipe or default
    start = load_recipe(stored_recipe(chosen.output_dir) if chosen.resume else name, default)
    unbudgeted = replace(options.Train(**vars(start)), minutes=None, epochs=None, steps=None)
    given = read_flags(options.Train, "train", arguments, unbudgeted)
    changes = {key: value for key, value in flat_settings(given).items() if value is not None or key not in BUDGETS}
    recipe = from_settings(overlay(flat_settings(start), changes))

    if recipe.lora and not recipe.from_:
        raise UserError("--lora adapts a trained model. Name it with --from MODEL.")
    if recipe.task == "instruct" and not recipe.from_:
        raise UserError("--recipe instruct teaches a pretrained language model. Name it with --from MODEL.")
    if recipe.from_ and name in (default, "instruct") and not (chosen.resume or "--data" in flags_in(arguments)):
        kind = "instructions" if recipe.task == "instruct" else "pairs"
        raise UserError(f"--from needs the {kind} to fine-tune on. Name them with --data.")
    if recipe.from_ and (recipe.tokenizer != "bpe" or recipe.vocabulary.size):
        raise UserError("--from keeps the model's tokenizer, so --tokenizer and --vocabulary.size don't apply.")
    return Request(
        recipe, Path(name).stem, given.output_dir, given.resume, given.push_to_hub, given.public, given.report_to
    )


def flags_in(arguments: list[str]) -> list[str]:
    return [word.partition("=")[0] for word in arguments if word.startswith("--")]


def stored_recipe(folder: Path | None) -> Path:
    if folder is None:
        raise UserError("--resume needs the run's folder, as in --output-dir runs/translate.")
    if not (folder / RECIPE_FILE).is_file():
        raise UserError(f"{folder} holds no run to resume: it has no {RECIPE_FILE}. To start one, leave out --resume.")
    return folder / RECIPE_FILE
