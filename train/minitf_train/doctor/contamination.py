"""Whether a model is being scored on what it was trained on. Its run's sources are read again, so nothing is stored."""

import io
from contextlib import redirect_stderr
from dataclasses import replace
from pathlib import Path
from typing import Any

from minitf_hub.corpus.sources import is_hub_id
from minitf_hub.errors import UserError
from minitf_hub.store.card import credited_datasets, read_results
from minitf_hub.store.layout import RECIPE_FILE
from minitf_hub.store.saved_model import SavedModel
from minitf_train.recipes.request import load_recipe
from minitf_train.tasks.by_name import TASKS

MOST_TO_READ = {"pairs": 500_000, "records": 100_000, "tokens": 5_000_000}  # more would take minutes


def contamination_note(loaded: SavedModel, task: str, names: tuple[str, ...], given: Any) -> str | None:
    """`given` is what the sources with these `names` hold, as one of the task's splits."""
    folders = lineage(loaded.folder)
    shares = [share_trained_on(folder, loaded, task, given) for folder in folders]
    if share := max((share for share in shares if share is not None), default=0):
        amount = f"{share:.0%}" if share >= 0.01 else "under 1%"
        return (
            f"The model was trained on {amount} of this data, so the score is higher than on new text. For a fair "
            "one, use other data, or give this to `minitf train` as --test."
        )
    if None not in shares:
        return None
    credited = credited_datasets(loaded.folder)
    if same := [name for name in names if name.partition(":")[0] in credited]:
        return f"The model was trained on {same[0].partition(':')[0]}. If this is the same part, the score flatters it."
    return "The model's training data can't be compared with this data. The score is fair only if they don't overlap."


def lineage(folder: Path) -> list[Path]:
    """A run's folder, and those of the models that it was fine-tuned from."""
    folders = [folder]
    while (folders[-1] / RECIPE_FILE).exists():
        base = load_recipe(folders[-1] / RECIPE_FILE).from_
        if not base or Path(base) in folders:
            break
        folders.append(Path(base))
    return folders


def share_trained_on(folder: Path, loaded: SavedModel, task_name: str, given: Any) -> float | None:
    """None if that can't be told: the folder is no run's, or its data has moved, is on the Hub or is very large."""
    results = read_results(folder)
    if not results or not (folder / RECIPE_FILE).exists():
        return None
    recipe, task = load_recipe(folder / RECIPE_FILE), TASKS[task_name]
    if recipe.task != task_name:
        return 0.0
    if results["data"]["train"] > MOST_TO_READ[task.unit] or any(map(is_hub_id, recipe.data)):
        return None
    try:
        with redirect_stderr(io.StringIO()):
            data = task.read(replace(recipe, rehearsal=0.0), loaded)
    except UserError:
        return None
    if results["data"].get("test_sha256") not in (None, data.test_identity):  # the files have changed since
        return None
    return task.share_trained_on(data.splits.train, given)
