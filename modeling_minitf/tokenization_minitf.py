"""Two vocabularies behind one tokenizer."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from transformers import BatchEncoding, PreTrainedTokenizerFast

from .text_dictionary import DICTIONARY_FILE, Dictionary
from .text_marks import MARKS, SIGNS
from .text_protected import Protector, script_of

PAD, BOS, EOS = SPECIAL_TOKENS = ("<pad>", "<bos>", "<eos>")  # ids 0, 1 and 2 in both vocabularies
SOURCE_FILE = "source_tokenizer.json"
CHECK_BELOW = 0.7  # for a model that has no validation pairs to choose it on
LENGTH_RATIO, LENGTH_SLACK = 3, 10  # a translation may have so many tokens for each of its source's, and so many more


class MiniTFTokenizer(PreTrainedTokenizerFast):
    """`tokenizer(text)` encodes the source language, and `tokenizer(text_target=text)` the target language.

    Everything else, such as `decode`, `len` and `add_tokens`, means the target. `tokenizer.source` is the other side.
    In source text, each character of `fold_from` is first replaced by the one at its place in `fold_to`.
    """

    vocab_files_names = {
        "tokenizer_file": "tokenizer.json",
        "source_file": SOURCE_FILE,
        "dictionary_file": DICTIONARY_FILE,
    }
    model_input_names = ["input_ids", "attention_mask"]
    _auto_class = "AutoTokenizer"  # saves this code with it, as register_for_auto_class does after importing torch

    def __init__(
        self,
        source_file: str | None = None,
        source_object: Tokenizer | None = None,
        source_lang: str | None = None,
        target_lang: str | None = None,
        fold_from: str = "",
        fold_to: str = "",
        marks: bool = False,  # whether the model has learned those of text_marks.py
        usual_length: int | None = None,  # in source tokens; training showed few sentences that were longer
        dictionary_file: str | None = None,
        script: str | None = None,  # of the source language, where its vocabulary doesn't show that
        length_ratio: int = LENGTH_RATIO,  # higher where the training pairs needed it
        check_below: float = CHECK_BELOW,  # a translation with a lower score is among the first to check
        verbatim: bool = False,  # for a task that isn't translation: texts go to the model and come back as they are
        **kwargs: Any,
    ) -> None:
        # With split_special_tokens, text that spells "<eos>" is five characters and not the end of the sentence.
        shared = {"pad_token": PAD, "bos_token": BOS, "eos_token": EOS, "split_special_tokens": True}
        shared |= {name: kwargs[name] for name in shared.keys() & kwargs.keys()}  # an imported model has its own
        saved = {"source_lang": source_lang, "target_lang": target_lang, "fold_from": fold_from, "fold_to": fold_to}
        super().__init__(**{**shared, **saved, **kwargs}, marks=marks, usual_length=usual_length, script=script)
        self.source = PreTrainedTokenizerFast(tokenizer_file=source_file, tokenizer_object=source_object, **shared)
        self.source_lang, self.target_lang = source_lang, target_lang
        self.marks, self.usual_length = marks, usual_length
        self.length_ratio = self.init_kwargs["length_ratio"] = length_ratio
        self.check_below = self.init_kwargs["check_below"] = check_below
        self.verbatim = self.init_kwargs["verbatim"] = verbatim
        self.dictionary = Dictionary.read(dictionary_file) if dictionary_file else None
        self.script = script or script_of(self.source.get_vocab())
        self._folding = str.maketrans(fold_from, fold_to)
        self._encoding_target = False
        self._last_glossary: tuple[dict[str, str], Protector] | None = None

    def fold(self, text: Any) -> Any:
        """Fold a source text, or each one in a batch."""
        if isinstance(text, list | tuple):
            return type(text)(self.fold(item) for item in text)
        return text.translate(self._folding) if isinstance(text, str) else text

    def longest_translation(self, source_length: int) -> int:
        """In tokens. A model that goes on beyond this has lost its way, and would go on to its last position."""
        return self.length_ratio * source_length + LENGTH_SLACK

    def protector(self, glossary: Mapping[str, str] | None = None) -> Protector:
        languages = (self.source_lang or "", self.target_lang or "")
        if not glossary:
            return Protector(self.script, languages, {}, self._folding)
        last = self._last_glossary  # a server gives the same with every request, and folding a large one is slow
        if not last or last[0] != glossary:
            last = self._last_glossary = dict(glossary), Protector(self.script, languages, glossary, self._folding)
        return last[1]

    @cached_property
    def mark_ids(self) -> dict[int, int]:
        """From each mark's id in the source's vocabulary to its id in the target's."""
        marks = list(MARKS) if self.marks else []
        return dict(zip(self.source.convert_tokens_to_ids(marks), self.convert_tokens_to_ids(marks), strict=True))

    def sign_of(self, kind: str) -> str:
        """A kind of span that the model has no sign for is shown to it as a name."""
        return SIGNS[kind] if self.source.backend_tokenizer.token_to_id(SIGNS[kind]) is not None else SIGNS["name"]

    # What follows are transformers' hooks for encoding, loading and saving.

    def _switch_to_input_mode(self) -> None:
        self._encoding_target = False

    def _switch_to_target_mode(self) -> None:
        self._encoding_target = True

    def _encode_plus(self, text: Any, text_pair: Any = None, **kwargs: Any) -> BatchEncoding:
        if self._encoding_target:
            return super()._encode_plus(text, text_pair, **kwargs)
        self.source.padding_side, self.source.truncation_side = self.padding_side, self.truncation_side
        return self.source._encode_plus(self.fold(text), self.fold(text_pair), **kwargs)

    @classmethod
    def convert_to_native_format(cls, trust_remote_code: bool = False, **kwargs: Any) -> dict[str, Any]:
        return kwargs  # load tokenizer.json whole; the inherited method would keep only its vocabulary

    def _save_pretrained(
        self, save_directory: Any, file_names: tuple[str, ...], legacy_format: Any = None, filename_prefix: Any = None
    ) -> tuple[str, ...]:
        names = [SOURCE_FILE, DICTIONARY_FILE] if self.dictionary else [SOURCE_FILE]
        paths = [str(Path(save_directory, f"{filename_prefix}-{name}" if filename_prefix else name)) for name in names]
        self.source.backend_tokenizer.save(paths[0])
        if self.dictionary:
            Path(paths[1]).write_bytes(self.dictionary.to_json())
        return super()._save_pretrained(save_directory, (*file_names, *paths), legacy_format, filename_prefix)
