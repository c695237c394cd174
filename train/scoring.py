"""BLEU and chrF, from sacreBLEU through `evaluate`."""

from collections.abc import Sequence
from typing import Any

import datasets
import evaluate
from sacrebleu.metrics import BLEU, CHRF

from minitf_hub.errors import UserError
from minitf_hub.placeholders import share_kept
from minitf_train.data.languages import base
from minitf_train.data.pairs import Pair
from modeling_minitf import MiniTFTokenizer
from modeling_minitf.translation import generate_with, translate

# BLEU counts words, and these languages don't put spaces around them.
TOKENIZERS = {"zh": "zh", "yue": "zh", "ja": "ja-mecab", "ko": "ko-mecab"}
TOKENIZERS |= dict.fromkeys(("th", "lo", "km", "my", "bo"), "char")


def bleu_for(language: str) -> BLEU:
    try:
        return BLEU(tokenize=TOKENIZERS.get(base(language), "13a"), force=True)
    except RuntimeError:
        raise UserError(
            f'BLEU needs a word splitter for {language}. Install it: pip install "sacrebleu[{base(language)}]"'
        ) from None


class TranslationScores(evaluate.Metric):
    """Defined here because `evaluate.load("sacrebleu")` would download its code."""

    def _info(self) -> evaluate.MetricInfo:
        features = datasets.Features(predictions=datasets.Value("string"), references=datasets.Value("string"))
        return evaluate.MetricInfo(description="BLEU and chrF", citation="", features=features)

    def _compute(self, predictions: list[str], references: list[str], language: str) -> dict[str, Any]:
        scores: dict[str, Any] = {}
        for name, metric in (("bleu", bleu_for(language)), ("chrf", CHRF())):
            scores[name] = round(metric.corpus_score(predictions, [references]).score, 2)
            scores[f"{name}_signature"] = str(metric.get_signature())
        return scores


def score(
    model: Any, tokenizer: MiniTFTokenizer, pairs: Sequence[Pair], **decoding: Any
) -> tuple[dict[str, Any], list[str]]:
    """The scores, and the translations that earned them."""
    sources = [pair.source for pair in pairs]
    translations = translate(sources, tokenizer, generate_with(model.eval(), tokenizer, **decoding))
    texts = [translation.text for translation in translations]
    scores = TranslationScores(keep_in_memory=True).compute(
        predictions=texts, references=[pair.target for pair in pairs], language=tokenizer.target_lang or "en"
    )
    unfinished = sum(not translation.finished for translation in translations)
    return scores | {
        "pairs": len(pairs),
        "placeholders_kept": share_kept(sources, texts),
        "unfinished": unfinished,
    }, texts
