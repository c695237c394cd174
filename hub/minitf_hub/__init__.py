"""Using and sharing a trained model. Nothing here imports torch until a model is loaded."""

from pathlib import Path
from typing import TYPE_CHECKING

from minitf_hub.errors import UserError
from minitf_hub.store.layout import check_model_name, is_export

if TYPE_CHECKING:
    from minitf_hub.inference.language_model import LanguageModel
    from minitf_hub.inference.translator import Translator

__all__ = ["UserError", "is_export", "load"]


def load(
    model: str | Path, *, base: str | Path | None = None, device: str | None = None, trust_remote_code: bool = False
) -> "Translator | LanguageModel":
    """Load a folder, a Hub id, an adapter or an export. `base` says where an adapter's base model is, if it moved."""
    check_model_name(str(model))
    from minitf_hub.inference.loading import load_any

    return load_any(str(model), None if base is None else str(base), device, trust_remote_code)
