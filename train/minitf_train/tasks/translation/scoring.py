"""A translator's scores: BLEU and chrF, from sacreBLEU through `evaluate`."""

from collections.abc import Sequence
from typing import Any

import datasets
import evaluate
import numpy as np
from sacrebleu.metrics import BLEU, CHRF

from minitf_hub.corpus.pairs import Pair
from minitf_hub.errors import UserError
from minitf_hub.languages import primary
from modeling_minitf import MiniTFTokenizer
from modeling_minitf.text_markup import strip_markup
from modeling_minitf.text_protected import CHINESE_LANGUAGES, UNSPACED_LANGUAGES, atoms
from modeling_minitf.text_translation import Translation
from modeling_minitf.tokenization_minitf import CHECK_BELOW

# BLEU counts words, and these languages don't put spaces around them.
TOKENIZERS = dict.fromkeys(UNSPACED_LANGUAGES, "char") | dict.fromkeys(CHINESE_LANGUAGES, "zh")
TOKENIZERS |= {"ja": "ja-mecab", "ko": "ko-mecab"}

BAD = 25  # a sentence's chrF
CAUGHT = 0.8  # the share of the bad translations that should be among those to check
MOST_TO_CHECK = 0.2  # of all translations. Users' text is harder than validation's, and gets more.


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
        bleu = bleu_for(language)
        for name, metric in (("bleu", bleu), ("chrf", CHRF())):
            scores[name] = round(metric.corpus_score(predictions, [references]).score, 2)
            scores[f"{name}_signature"] = str(metric.get_signature())
        longest = max(len(bleu.tokenizer(reference).split()) for reference in references)
        return scores | ({"too_short_for_bleu": True} if longest < 4 else {})


def score_translations(
    pairs: Sequence[Pair], translations: Sequence[Translation], tokenizer: MiniTFTokenizer
) -> dict[str, Any]:
    texts = [each.text for each in translations]
    references = [pair.target for pair in pairs]
    metric = TranslationScores(keep_in_memory=True)
    protector = tokenizer.protector()
    spans = [atoms(protector.spans(strip_markup(pair.source)[0])) for pair in pairs]
    total = sum(map(len, spans))
    missing = sum(len(protector.lost(wanted, text)) for wanted, text in zip(spans, texts, strict=True))
    return metric.compute(predictions=texts, references=references, language=tokenizer.target_lang or "en") | {
        "pairs": len(pairs),
        "placeholders_kept": round(1 - missing / total, 4) if total else None,
        "in_parts": sum(each.in_parts for each in translations),
        "to_check": sum(each.to_check for each in translations),
        "unfinished": sum(not each.finished for each in translations),
    }


def choose_threshold(pairs: Sequence[Pair], translations: Sequence[Translation]) -> float:
    """The score below which a translation is among the first to check."""
    chrf = CHRF()
    scores = [each.score for each in translations]
    is_bad = [
        chrf.sentence_score(each.text, [pair.target]).score < BAD
        for pair, each in zip(pairs, translations, strict=True)
    ]
    if not any(is_bad):
        return round(min(CHECK_BELOW, *scores), 3)
    enough = np.quantile(np.array(scores)[is_bad], CAUGHT)
    return round(float(min(enough, np.quantile(scores, MOST_TO_CHECK))), 3)
