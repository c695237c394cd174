"""A model's scores: BLEU and chrF, from sacreBLEU through `evaluate`, and the loss."""

from collections.abc import Sequence
from typing import Any

import datasets
import evaluate
import torch
from accelerate.utils import send_to_device
from sacrebleu.metrics import BLEU, CHRF
from transformers import PreTrainedModel

from minitf_hub.errors import UserError
from minitf_hub.files.languages import primary
from minitf_hub.files.pairs import Pair
from minitf_hub.translating.translator import share_kept
from minitf_train.data.batches import Dataset, fixed_batches
from modeling_minitf.translation import Translation

# BLEU counts words, and these languages don't put spaces around them.
TOKENIZERS = {"zh": "zh", "yue": "zh", "ja": "ja-mecab", "ko": "ko-mecab"}
TOKENIZERS |= dict.fromkeys(("th", "lo", "km", "my", "bo"), "char")


def bleu_for(language: str) -> BLEU:
    try:
        return BLEU(tokenize=TOKENIZERS.get(primary(language), "13a"), force=True)
    except RuntimeError:
        raise UserError(
            f'BLEU needs a word splitter for {language}. Install it: pip install "sacrebleu[{primary(language)}]"'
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


def score_translations(pairs: Sequence[Pair], translations: Sequence[Translation], language: str) -> dict[str, Any]:
    texts = [translation.text for translation in translations]
    metric = TranslationScores(keep_in_memory=True)
    return metric.compute(predictions=texts, references=[pair.target for pair in pairs], language=language) | {
        "pairs": len(pairs),
        "placeholders_kept": share_kept([pair.source for pair in pairs], texts),
        "unfinished": sum(not translation.finished for translation in translations),
    }


@torch.no_grad()
def total_loss(model: PreTrainedModel, dataset: Dataset) -> tuple[float, int]:
    """The loss summed over all the examples, in nats, and the number of tokens that it covers."""
    batches, total = fixed_batches(dataset), 0.0
    for rows in batches:
        batch = send_to_device(dataset.collate(rows), model.device)
        total += model.eval()(**batch, num_items_in_batch=1, use_cache=False).loss.item()
    return total, sum(map(dataset.labels, batches))
