"""Saving a standard peft adapter that can find, and recognise, its base model."""

import json
from pathlib import Path
from typing import Any

from minitf_hub.load import BASE_RECORD, Loaded, weights_digest


def save_adapter(model: Any, base: Loaded, folder: Path) -> None:
    config = model.peft_config["default"]
    config.base_model_name_or_path, config.revision = base.name, base.revision
    model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink()  # peft's blank card
    record = {"format": 1, "sha256": weights_digest(base.model)}
    (folder / BASE_RECORD).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
