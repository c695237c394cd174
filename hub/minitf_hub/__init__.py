"""Using and sharing a trained model. Nothing here imports torch until a model is loaded."""

from pathlib import Path
from typing import TYPE_CHECKING

from minitf_hub.errors import UserError
from minitf_hub.layout import check_model_name, is_export

if TYPE_CHECKING:
    from minitf_hub.generating.language_model import LanguageModel
    from minitf_hub.translating.translator import Translator

__all__ = ["UserError", "load"]


def load(
    model: str | Path, *, base: str | Path | None = None, device: str | None = None, trust_remote_code: bool = False
) -> "Translator | LanguageModel":
    """Load a folder, a Hub id, an adapter or an export. `base` says where an adapter's base model is, if it moved."""
    check_model_name(str(model))
    from minitf_hub.generating.language_model import LanguageModel
    from minitf_hub.translating.ctranslate2 import load_export
    from minitf_hub.translating.translator import Translator

    if is_export(str(model)) and base is None and device in (None, "cpu"):
        loaded = load_export(str(model), Path(model).expanduser().resolve())
    else:
        from minitf_hub.loading import load_model, on_device

        loaded = on_device(load_model(str(model), None if base is None else str(base), trust_remote_code), device)
    return (Translator if loaded.model.config.is_encoder_decoder else LanguageModel)(**vars(loaded))
