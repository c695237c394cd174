"""The commands to suggest once a folder has been written."""

from pathlib import Path

from minitf_hub.errors import command
from minitf_hub.load import CHAT_TEMPLATE, read_json


def first_use(folder: Path) -> str:
    if (folder / CHAT_TEMPLATE).exists():
        return command("minitf", "chat", folder)
    if language := read_json(folder / "tokenizer_config.json").get("source_lang"):
        return (
            f"{command('minitf', 'translate', folder)} {'我们明天去图书馆。' if language.startswith('zh') else 'TEXT'}"
        )
    return command("minitf", "generate", folder, "PROMPT")


def after_training(folder: Path, task: str, lora: bool, pushed: bool) -> list[str]:
    steps = [first_use(folder)]
    if task == "translate":
        steps.append(command("minitf", "evaluate", folder, "--data", "pairs.tsv"))
    if lora:
        steps.append(command("minitf", "export", folder, f"{folder}-merged", "--format", "merged"))
    elif task == "lm":
        steps.append(command("minitf", "train", "--recipe", "instruct", "--from", folder, "--data", "answers.json"))
    if not lora and not pushed:
        steps.append(command("minitf", "push", folder, "my-translator" if task == "translate" else "my-model"))
    return steps
