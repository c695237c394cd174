"""A model with its tokenizer, and the check that the two belong together. None of this needs torch."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from transformers import PreTrainedTokenizerFast

from minitf_hub.errors import UserError
from minitf_hub.formats.text_files import read_json
from minitf_hub.store.kinds import Kind, kind_of_model
from minitf_hub.store.layout import is_export
from modeling_minitf.tokenization_minitf import MiniTFTokenizer

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel


@dataclass(frozen=True, repr=False)
class SavedModel:
    model: "PreTrainedModel"  # or what stands in for one: a PeftModel or a CTranslate2Engine
    tokenizer: PreTrainedTokenizerFast
    name: str  # an absolute path, or a Hub id
    folder: Path
    revision: str | None  # the commit, for a Hub id
    base: "SavedModel | None" = None  # an adapter's

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @property
    def kind(self) -> Kind:
        return kind_of_model(self.model.config)

    @property
    def languages(self) -> tuple[str, str]:
        """A language model has none."""
        return getattr(self.tokenizer, "source_lang", ""), getattr(self.tokenizer, "target_lang", "")

    def refuse_if_exported(self, use: str) -> None:
        if is_export(self.folder) or getattr(self.model.config, "quantization_config", None):
            raise export_refusal(self.name, use)


def export_refusal(name: str, use: str) -> UserError:
    return UserError(f"{name} is a quantized or CTranslate2 export. {use} needs the model it was made from.")


def load_tokenizer(folder: Path, kind: Kind) -> PreTrainedTokenizerFast:
    for file in kind.tokenizer_files:
        if not (folder / file).exists():
            raise UserError(f"{folder} has no {file}. Save the tokenizer beside the model: tokenizer.save_pretrained")
        read_json(folder / file)  # names the file, if it is damaged
    return kind.tokenizer_class.from_pretrained(folder)


def check_tokenizer(name: str, config: "PreTrainedConfig", tokenizer: PreTrainedTokenizerFast) -> None:
    """Our models record a hash of their vocabulary. Any model can at least be checked by its size."""
    spare = [config.vocab_size - len(tokenizer)]
    if isinstance(tokenizer, MiniTFTokenizer):
        spare.append(config.source_vocab_size - len(tokenizer.source))
    sizes_fit = all(0 <= rows < kind_of_model(config).spare_rows for rows in spare)
    recorded = getattr(config, "vocabulary", None)
    if not sizes_fit or (recorded and recorded != vocabulary_record(tokenizer, recorded["size"])):
        raise UserError(f"{name}: the tokenizer's files are another model's. Restore those that it was trained with.")


def vocabulary_record(tokenizer: PreTrainedTokenizerFast, size: int) -> dict[str, Any]:
    """Of the first `size` tokens, so that adding tokens doesn't change it."""
    source = sorted(tokenizer.source.get_vocab().items()) if isinstance(tokenizer, MiniTFTokenizer) else []
    tokens = json.dumps([vocabulary_of(tokenizer, size), source])
    return {"size": size, "sha256": hashlib.sha256(tokens.encode()).hexdigest()}


def vocabulary_of(tokenizer: PreTrainedTokenizerFast, size: int) -> list[str]:
    """The engines name each row of the embeddings, and some models have spare rows."""
    return [tokenizer.backend_tokenizer.id_to_token(index) or f"<unused {index}>" for index in range(size)]
