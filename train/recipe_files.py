"""Recipes as TOML: the named ones, a user's own, and the `recipe.toml` that a run leaves."""

import tomllib
from dataclasses import asdict, fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import TypeAdapter, ValidationError

from minitf_hub.errors import UserError
from minitf_train.data.files import decode, read_bytes
from minitf_train.recipe import BUDGETS, Recipe, applies
from minitf_train.storage import write_atomically

FORMAT = 1
NAMED = {path.stem: path for path in sorted((Path(__file__).parent / "recipes").glob("*.toml"))}


def load_recipe(name: str | Path, default: str = "translate") -> Recipe:
    """A file with a `format` line is complete. Any other lists its changes to the `default` recipe."""
    path = NAMED.get(str(name), Path(name))
    if not path.is_file():
        raise UserError(f"--recipe {name} is neither a file nor one of: {', '.join(NAMED)}.")
    try:
        settings = tomllib.loads(decode(read_bytes(path), path)[0])
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} isn't valid TOML: {error}.") from None
    version = settings.pop("format", None)
    if version not in (None, FORMAT):
        raise UserError(f"{path} has format {version}, and this MiniTF reads format {FORMAT}. Upgrade MiniTF.")

    flat = {key.replace("-", "_"): value for key, value in flatten(settings).items()}
    known = flat_settings(Recipe())
    for key in flat.keys() - known.keys():
        close = get_close_matches(key, known, n=1) or [name for name in known if name.endswith(f".{key}")]
        raise UserError(f"{path}: there is no setting {key!r}." + (f" Did you mean {close[0]!r}?" if close else ""))
    for key in ("data", "valid", "test", "columns", "adapter.targets"):
        if isinstance(flat.get(key), str):
            flat[key] = [flat[key]]
    if version is None:
        if flat.get("task") in ("lm", "instruct"):
            default = flat["task"]
        elif "from" in flat:
            default = fine_tuning_recipe(flat.get("lora", False))
        flat = overlay(flat_settings(load_recipe(default)), flat)
    return from_settings(flat, path)


def fine_tuning_recipe(lora: bool) -> str:
    return "lora" if lora else "finetune"


def overlay(settings: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A new budget replaces the old one, whatever its unit."""
    new_budget = any(changes.get(budget) is not None for budget in BUDGETS)
    return settings | (dict.fromkeys(BUDGETS) if new_budget else {}) | changes


def from_settings(flat: dict[str, Any], file: Path | None = None) -> Recipe:
    """Check the settings' types and ranges. Messages name the file's keys, or else the flags."""

    def name(key: str) -> str:
        return f"{file}: {key}" if file else flag(key)

    try:
        recipe = TypeAdapter(Recipe).validate_python(nest({"from_" if k == "from" else k: v for k, v in flat.items()}))
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(part for part in fault["loc"] if isinstance(part, str))
        raise UserError(f"{name(key)} is {fault['input']!r}. {fault['msg']}.") from None
    budgets = [name(budget) for budget in BUDGETS if getattr(recipe, budget) is not None]
    if len(budgets) != 1:
        raise UserError(
            f"A run takes one budget, in minutes, epochs or steps, but has {' and '.join(budgets) or 'none'}."
        )
    if not recipe.data:
        raise UserError(f"{name('data')} needs at least one source.")
    for key, default in flat_settings(Recipe()).items():
        if not applies(key, recipe.task) and flat.get(key, default) != default:
            owners = " and ".join(task for task in ("translate", "lm", "instruct") if applies(key, task))
            raise UserError(f"{name(key)} is a setting of --recipe {owners}, and this run's task is {recipe.task}.")
    return recipe


def save_recipe(recipe: Recipe, path: Path) -> None:
    flat = flat_settings(recipe)
    settings = {key: value for key, value in flat.items() if value is not None and applies(key, recipe.task)}
    write_atomically(path, tomli_w.dumps({"format": FORMAT, **nest(settings)}).encode())


def flat_settings(recipe: Recipe) -> dict[str, Any]:
    """Every setting by its dotted key, such as `model.hidden_size`."""
    values = asdict(recipe)
    return flatten({field.name.rstrip("_"): values[field.name] for field in fields(Recipe)})


def flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def flatten(settings: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= {f"{key}.{inner}": item for inner, item in value.items()} if isinstance(value, dict) else {key: value}
    return flat


def nest(flat: dict[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        group, _, name = key.rpartition(".")
        (nested.setdefault(group, {}) if group else nested)[name] = value
    return nested
