"""What may change when a run goes on, and what may not."""

from pathlib import Path

from minitf_hub.errors import UserError
from minitf_train.recipe import BUDGETS, Recipe
from minitf_train.recipe_files import flag, flat_settings

# Files may move, so the sources and the base model are compared by what they hold, in `check_identity`.
MAY_CHANGE = (
    *BUDGETS,
    *("data", "valid", "test", "columns", "encoding", "from"),
    *("precision", "gradient_checkpointing", "batch.micro_tokens", "model.dropout", "model.attention_dropout"),
    *(
        "optim.learning_rate",
        "optim.warmup",
        "optim.decay",
        "optim.weight_decay",
        "optim.clip_norm",
        "optim.word_dropout",
    ),
    *("checks.", "decoding."),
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


def has_new_budget(stored: Recipe, wanted: Recipe) -> bool:
    return any(getattr(stored, budget) != getattr(wanted, budget) for budget in BUDGETS)
