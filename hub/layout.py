"""What both training and loading need to know about a run's folder."""

from pathlib import Path

from minitf_hub.errors import command

RECIPE_FILE, RESULTS_FILE = "recipe.toml", "results.json"
GGUF_FILE = "model.gguf"


def resume_command(folder: Path | str, *flags: object) -> str:
    return command("minitf", "train", "--resume", "--output-dir", folder, *flags)
