"""`pipeline("translation")`, which transformers 5 leaves to each model to supply."""

import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Any

from transformers import Pipeline

from .text_decoding import generate_with, score_with
from .text_translation import Translation, direction_warning, translate


class TranslationPipeline(Pipeline):
    """Texts in, `[{"translation_text": ...}, ...]` out. The option `glossary` maps terms to their translations."""

    _load_tokenizer = True
    _load_processor = _load_image_processor = _load_feature_extractor = _load_video_processor = False

    def __call__(self, inputs: str | Iterable[str], **options: Any) -> list[dict[str, str]]:
        # The texts travel as one item, because `translate` does its own batching.
        options.pop("batch_size", None)
        return super().__call__({"texts": [inputs] if isinstance(inputs, str) else list(inputs)}, **options)

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        return {}, options, {}

    def preprocess(self, inputs: dict[str, list[str]], **_: Any) -> dict[str, list[str]]:
        return inputs

    def _forward(self, inputs: dict[str, list[str]], **options: Any) -> list[Translation]:
        if options.get("num_return_sequences", 1) != 1:
            raise ValueError("The pipeline gives one translation of each text. For several, call model.generate.")
        glossary = options.pop("glossary", None)
        generate = generate_with(self.model, self.tokenizer, **options)
        return translate(inputs["texts"], self.tokenizer, generate, score_with(self.model, self.tokenizer), glossary)

    def postprocess(self, translations: list[Translation], **_: Any) -> list[dict[str, str]]:
        for warning, count in Counter(warning for each in translations for warning in each.warnings).items():
            warnings.warn(f"In {count} translation(s), {warning}", stacklevel=2)
        if advice := direction_warning(translations, self.tokenizer):
            warnings.warn(advice, stacklevel=2)
        return [{"translation_text": translation.text} for translation in translations]
