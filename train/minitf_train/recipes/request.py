"""What the user asks for: a named, own or stored recipe with their settings on top, and what may change on resuming."""

import tomllib
from dataclasses import asdict, fields, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

import tomli_w
from pydantic import TypeAdapter, ValidationError

from minitf_hub.corpus.sources import is_local
from minitf_hub.errors import UserError
from minitf_hub.formats.output import write_atomically
from minitf_hub.formats.table import flatten
from minitf_hub.formats.text_files import read_text
from minitf_hub.languages import from_flag
from minitf_hub.store.layout import RECIPE_FILE
from minitf_train.recipes.schema import BUDGETS, Recipe, ResolvedRecipe, TaskName, applies

FORMAT = 1
NAMED = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
VALIDATOR = TypeAdapter(Recipe)
# Files may move, so the sources and the base model are compared by what they hold, in `check_identity`.
MAY_CHANGE = (
    *BUDGETS,
    "max_epochs",
    *("data", "valid", "test", "columns", "encoding", "from"),
    *("precision", "workers", "compile", "gradient_checkpointing", "batch.micro_tokens"),
    *("model.dropout", "model.attention_dropout"),
    *("optim.learning_rate", "optim.warmup", "optim.decay", "optim.weight_decay", "optim.clip_norm"),
    *("optim.word_dropout", "optim.embedding_dropout", "optim.sampled_softmax"),
    *("checks.validations", "checks.patience", "checks.checkpoint_seconds", "decoding."),
)


def load_recipe(name: str | Path, default: str = "translate") -> Recipe:
    """A file with a `format` line is complete. Any other lists its changes to the `default` recipe."""
    path = NAMED.get(str(name), Path(name))
    if not path.is_file():
        raise UserError(f"--recipe {name} is neither a file nor one of: {', '.join(NAMED)}.")
    try:
        settings = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} isn't valid TOML: {error}.") from None
    version = settings.pop("format", None)
    if version not in (None, FORMAT):
        raise UserError(f"{path} has format {version}, and this MiniTF reads format {FORMAT}. Upgrade MiniTF.")

    flat = read_settings(settings, f"{path}: ")
    if version is None:
        if flat.get("task") in ("lm", "instruct", "seq2seq"):
            default = flat["task"]
        elif "from" in flat:
            default = fine_tuning_recipe(flat.get("lora", False))
        flat = overlay(flat_settings(load_recipe(default)), flat)
    return from_settings(flat, path)


def load_resolved(folder: Path) -> ResolvedRecipe:
    """The recipe of a run that has begun to train."""
    return ResolvedRecipe.of(load_recipe(folder / RECIPE_FILE))


def read_settings(settings: dict[str, Any], where: str = "") -> dict[str, Any]:
    """Nested settings by their dotted keys. One value may stand for a list of one, and a path for its name."""
    flat = {key.replace("-", "_").removesuffix("_"): value for key, value in flatten(settings).items()}
    known = flat_settings(Recipe())
    for key in flat.keys() - known.keys():
        close = get_close_matches(key, known, n=1) or [name for name in known if name.endswith(f".{key}")]
        raise UserError(f"{where}There is no setting {key!r}." + (f" Did you mean {close[0]!r}?" if close else ""))
    for key in flat.keys() & {"data", "valid", "test", "columns", "adapter.targets"}:
        if flat[key] is not None:
            flat[key] = list(map(str, flat[key] if isinstance(flat[key], list | tuple) else [flat[key]]))
    return {key: str(value) if isinstance(value, Path) else value for key, value in flat.items()}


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
        recipe = VALIDATOR.validate_python(nest({"from_" if k == "from" else k: v for k, v in flat.items()}))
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
    if recipe.weights and len(recipe.weights) != len(recipe.data):
        raise UserError(f"{name('weights')} takes a number for each of the {len(recipe.data)} sources in --data.")
    settings = flat_settings(recipe)
    for key, default in flat_settings(Recipe()).items():
        if not applies(key, recipe.task) and settings[key] != default:
            owners = " and ".join(task for task in get_args(TaskName) if applies(key, task))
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


def nest(flat: dict[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        group, _, name = key.rpartition(".")
        (nested.setdefault(group, {}) if group else nested)[name] = value
    return nested


def starting_recipe(
    name: str | Path | None, fine_tuning: bool, lora: bool, resume: bool, folder: Path | None
) -> tuple[str, Recipe]:
    """The recipe that the settings go on top of, and its name."""
    default = fine_tuning_recipe(lora) if fine_tuning else "translate"
    if not resume:
        return Path(name or default).stem, load_recipe(name or default, default)
    if folder is None:
        raise UserError("--resume needs the run's folder, as in --output-dir runs/translate.")
    if not (folder / RECIPE_FILE).is_file():
        raise UserError(f"{folder} holds no run to resume: it has no {RECIPE_FILE}. To start one, leave out --resume.")
    return folder.name, load_recipe(folder / RECIPE_FILE)


def requested_recipe(
    name: str | Path | None, settings: dict[str, Any], resume: bool, folder: Path | None
) -> tuple[str, Recipe]:
    """Its paths are absolute, so that the run can be resumed or replayed from any working directory."""
    changes = read_settings(settings)
    stem, start = starting_recipe(name, bool(changes.get("from")), bool(changes.get("lora")), resume, folder)
    recipe = from_settings(overlay(flat_settings(start), changes))

    if recipe.lora and not recipe.from_:
        raise UserError("--lora adapts a trained model. Name it with --from MODEL.")
    if recipe.from_ and name in (None, "finetune", "lora", "instruct") and not (resume or "data" in changes):
        raise UserError("--from needs the data to fine-tune on. Name it with --data.")
    if name == "seq2seq" and not (resume or "data" in changes):
        raise UserError("--recipe seq2seq needs examples. Name a file of inputs and outputs with --data.")
    if recipe.from_ and ((recipe.task == "lm" and recipe.tokenizer != "bpe") or recipe.vocabulary.size):
        raise UserError("--from keeps the model's tokenizer, so --tokenizer and --vocabulary.size don't apply.")

    def absolute(sources: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(str(Path(name).expanduser().absolute()) if is_local(name) else name for name in sources)

    base = Path(recipe.from_).expanduser() if recipe.from_ else None
    return stem, replace(
        recipe,
        data=absolute(recipe.data),
        valid=absolute(recipe.valid),
        test=absolute(recipe.test),
        from_=str(base.resolve()) if base and base.exists() else recipe.from_,
        source_lang=from_flag("--source-lang", recipe.source_lang),
        target_lang=from_flag("--target-lang", recipe.target_lang),
    )


def check_settings(stored: Recipe, wanted: Recipe, folder: Path) -> None:
    before, after = flat_settings(stored), flat_settings(wanted)
    for key in before:
        if before[key] != after[key] and not key.startswith(MAY_CHANGE):
            raise UserError(
                f"{flag(key)} was {before[key]} in {folder}, and can't become {after[key]} in the middle of a run. "
                "Leave that flag out, or start a new run."
            )


def check_identity(stored: dict[str, str], found: dict[str, str], recipe: Recipe) -> None:
    settings = flat_settings(recipe)
    for key in stored | found:
        if stored.get(key) != found.get(key):
            value = settings[key] if isinstance(settings[key], str) else " ".join(settings[key] or ())
            raise UserError(
                f"{flag(key)} {value or '(none)'} doesn't hold what it did when the run began, so the run can't go on "
                f"with it. Restore it, point {flag(key)} at a copy of the original, or start a new run."
            )
