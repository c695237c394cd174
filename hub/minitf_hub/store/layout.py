"""The files in a model's folder, and the commands that go with it."""

import re
from pathlib import Path

from minitf_hub.errors import UserError, command
from minitf_hub.formats.text_files import read_json

RECIPE_FILE, RESULTS_FILE, CARD_FILE = "recipe.toml", "results.json", "README.md"
ADAPTER_CONFIG, ADAPTER_WEIGHTS, BASE_RECORD = "adapter_config.json", "adapter_model.safetensors", "base_model.json"
GENERATION_CONFIG = "generation_config.json"
EARLIER = "earlier"  # a folder for each model that resuming has replaced
CHAT_TEMPLATE, GGUF_FILE = "chat_template.jinja", "model.gguf"
CTRANSLATE2_CONFIG = "minitf_config.json"  # CTranslate2 has a config.json of its own
HUB_MODEL = re.compile(r"(?!.*(?:--|\.\.))\w(?:[\w.-]*\w)?/\w(?:[\w.-]{0,94}\w)?", re.ASCII)


def resume_command(folder: Path | str, *flags: object) -> str:
    return command("minitf", "train", "--resume", "--output-dir", folder, *flags)


def first_use(folder: Path) -> str:
    """The command to suggest once a folder has been written."""
    if (folder / CHAT_TEMPLATE).exists():
        return command("minitf", "chat", folder)
    if language := read_json(folder / "tokenizer_config.json").get("source_lang"):
        example = "我们明天去图书馆。" if language.startswith("zh") else "TEXT"
        return f"{command('minitf', 'translate', folder)} {example}"
    return command("minitf", "generate", folder, "PROMPT")


def is_export(name: str | Path) -> bool:
    """Whether it is a folder for CTranslate2."""
    return (Path(name).expanduser() / CTRANSLATE2_CONFIG).exists()


def check_model_name(name: str) -> None:
    """A mistyped path isn't sent to the Hub."""
    path = Path(name).expanduser()
    if not path.is_dir() and (path.parent.is_dir() or not HUB_MODEL.fullmatch(name)):
        raise UserError(f"{name}: no such folder. A model is a folder, or a Hub id such as owner/name.")
