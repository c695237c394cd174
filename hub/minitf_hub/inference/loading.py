"""From a model's name to a `Translator` or a `LanguageModel`, on the engine that its folder is for."""

from typing import Any

from minitf_hub.errors import UserError
from minitf_hub.inference.ctranslate2_engine import load_export
from minitf_hub.inference.engine import Engine
from minitf_hub.inference.language_model import LanguageModel
from minitf_hub.inference.translator import Translator
from minitf_hub.store.download import find_folder
from minitf_hub.store.kinds import LANGUAGE_MODEL, TRANSLATOR
from minitf_hub.store.layout import is_export
from minitf_hub.store.saved_model import SavedModel


def load_any(
    name: str, base: str | None = None, device: str | None = None, trust_remote_code: bool = False
) -> Translator | LanguageModel:
    folder, revision = find_folder(name, code=trust_remote_code)
    if is_export(folder) and not base:
        if device not in (None, "cpu"):
            raise UserError(f"{name} is a CTranslate2 export, which MiniTF runs on the CPU only.")
        export = load_export(name, folder, revision)
        return running(export, export.model)

    from minitf_hub.inference.torch_engine import on_device  # not at the top, since an export runs without torch
    from minitf_hub.store.weights import load_folder

    saved = load_folder(name, folder, revision, base, trust_remote_code, use="This")
    return running(saved, on_device(saved, device))


def running(saved: SavedModel, engine: Engine) -> Translator | LanguageModel:
    classes: dict[object, type[Translator | LanguageModel]] = {TRANSLATOR: Translator, LANGUAGE_MODEL: LanguageModel}
    return classes[saved.kind](saved, engine)


def load_translator(name: str, **options: Any) -> Translator:
    loaded = load_any(name, **options)
    if not isinstance(loaded, Translator):
        raise UserError(f"{name} is a language model, and this command needs a translator. Use generate or chat.")
    return loaded


def load_language_model(name: str, **options: Any) -> LanguageModel:
    loaded = load_any(name, **options)
    if not isinstance(loaded, LanguageModel):
        raise UserError(f"{name} is a translator, and this command needs a language model. Use translate.")
    return loaded
