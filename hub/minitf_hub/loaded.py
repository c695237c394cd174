"""A model with its tokenizer, and the check that the two belong together. None of this needs torch."""

import hashlib
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from transformers import PreTrainedTokenizerFast

from minitf_hub.errors import UserError
from minitf_hub.files.text import read_json
from modeling_minitf import MiniTFTokenizer
from modeling_minitf.tokenization_minitf import SOURCE_FILE

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel

    from minitf_hub.web.explain import Trace


@dataclass(frozen=True, repr=False)
class Loaded:
    model: "PreTrainedModel"  # or what stands in for one: a PeftModel or a CTranslate2Model
    tokenizer: PreTrainedTokenizerFast
    name: str  # an absolute path, or a Hub id
    folder: Path
    revision: str | None  # the commit, for a Hub id
    base: "Loaded | None" = None  # an adapter's

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def explain(self, text: str) -> "Trace":
        """Where each attention head looks. A notebook shows it as a picture."""
        from minitf_hub.loading import refuse_exports
        from minitf_hub.web.explain import trace_text

        return trace_text(refuse_exports(self, "explain"), text)

    @property
    def languages(self) -> tuple[str, str]:
        return self.tokenizer.source_lang, self.tokenizer.target_lang


def load_tokenizer(folder: Path, translator: bool = True) -> PreTrainedTokenizerFast:
    for file in ("tokenizer.json", "tokenizer_config.json", *([SOURCE_FILE] if translator else [])):
        if not (folder / file).exists():
            raise UserError(f"{folder} has no {file}. Save the tokenizer beside the model: tokenizer.save_pretrained")
        read_json(folder / file)  # names the file, if it is damaged
    return (MiniTFTokenizer if translator else PreTrainedTokenizerFast).from_pretrained(folder)


def check_tokenizer(name: str, config: "PreTrainedConfig", tokenizer: PreTrainedTokenizerFast) -> None:
    """Our models record a hash of their vocabulary. Any model can at least be checked by its size."""
    sizes = [(len(tokenizer), config.vocab_size)]
    sizes += [(len(tokenizer.source), config.source_vocab_size)] if config.is_encoder_decoder else []
    spare_rows = 64 if config.is_encoder_decoder else math.inf  # other makers' language models have many
    recorded = getattr(config, "vocabulary", None)
    if any(not 0 <= rows - tokens < spare_rows for tokens, rows in sizes) or (
        recorded and recorded != vocabulary_record(tokenizer, recorded["size"])
    ):
        raise UserError(f"{name}: the tokenizer's files are another model's. Restore those that it was trained with.")


def vocabulary_record(tokenizer: PreTrainedTokenizerFast, size: int) -> dict[str, Any]:
    """Of the first `size` tokens, so that adding tokens doesn't change it."""
    source = sorted(tokenizer.source.get_vocab().items()) if isinstance(tokenizer, MiniTFTokenizer) else []
    tokens = json.dumps([vocabulary_of(tokenizer, size), source])
    return {"size": size, "sha256": hashlib.sha256(tokens.encode()).hexdigest()}


def vocabulary_of(tokenizer: PreTrainedTokenizerFast, size: int) -> list[str]:
    """The engines name each row of the embeddings, and some models have spare rows."""
    return [tokenizer.backend_tokenizer.id_to_token(index) or f"<unused {index}>" for index in range(size)]
