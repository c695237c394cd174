"""From batches of source ids to candidate translations, through transformers' `generate`."""

from typing import Any

import torch
from torch import Tensor
from transformers import LogitsProcessor, LogitsProcessorList, PreTrainedModel, StoppingCriteria, StoppingCriteriaList

from .text_alignment import Score
from .text_marks import MarkRule
from .text_translation import Generate, Hypothesis
from .tokenization_minitf import MiniTFTokenizer


def generate_with(model: PreTrainedModel, tokenizer: MiniTFTokenizer, **options: Any) -> Generate:
    """The options go on top of the model's saved generation config. Each beam gives a candidate.

    Unless the options give a length, a translation's length is bounded by its source's.
    """
    settings = {"num_beams": 1, "length_penalty": 1.0} | model.generation_config.to_diff_dict() | options
    beams = settings["num_beams"]
    length_is_given = "max_length" in options or "max_new_tokens" in options
    longest = settings.get("max_new_tokens") or settings.get("max_length", model.config.max_position_embeddings) - 1
    # The saved config forbids marks, since a plain `generate` has nothing to put in their place.
    suppressed = [token for token in settings.get("suppress_tokens") or () if token not in tokenizer.mark_ids.values()]

    @torch.inference_mode()
    def generate(source_ids: list[list[int]]) -> list[list[Hypothesis]]:
        inputs = tokenizer.pad({"input_ids": source_ids}, return_tensors="pt").to(model.device)
        processors = LogitsProcessorList(options.get("logits_processor") or [])
        if tokenizer.marks:
            processors.append(UseEachMarkOnce(tokenizer, source_ids))
        recorder = ScoreRecorder(beams)
        arguments = options | {
            "logits_processor": processors,
            "stopping_criteria": StoppingCriteriaList([*options.get("stopping_criteria", ()), recorder]),
            "suppress_tokens": suppressed or None,
            "num_return_sequences": beams,
            "return_dict_in_generate": True,
            "output_scores": True,
        }
        limits = [longest] * len(source_ids)
        if not length_is_given:
            limits = [min(longest, tokenizer.longest_translation(len(source))) for source in source_ids]
            arguments |= {"max_length": 1 + max(limits), "max_new_tokens": None}
        output = model.generate(**inputs, **arguments)

        ids = output.sequences[:, 1:]  # [batch * beams, time], less the start token
        is_end = ids == tokenizer.eos_token_id
        counted = is_end.cumsum(dim=1) - is_end.long() == 0  # up to the first end, and with it
        lengths = counted.sum(dim=1)
        if beams > 1:  # beam search has divided each sum by a power of the length
            totals = output.sequences_scores * lengths ** settings["length_penalty"]
        else:
            chosen = torch.cat(recorder.chosen[: ids.shape[1]], dim=1)
            totals = chosen.where(counted, 0).sum(dim=1)

        candidates: list[list[Hypothesis]] = [[] for _ in source_ids]
        for row, (tokens, length, total) in enumerate(
            zip(ids.tolist(), lengths.tolist(), totals.tolist(), strict=True)
        ):
            sentence = row // beams
            candidates[sentence].append(Hypothesis(tokens[: min(length, limits[sentence])], total / length))
        return candidates

    return generate


def score_with(model: PreTrainedModel, tokenizer: MiniTFTokenizer) -> Score:
    @torch.inference_mode()
    def score(source_ids: list[list[int]], target_ids: list[list[int]]) -> list[list[float]]:
        inputs = tokenizer.pad({"input_ids": source_ids}, return_tensors="pt").to(model.device)
        labels = tokenizer.pad({"input_ids": target_ids}, return_tensors="pt")["input_ids"].to(model.device)
        shifted = model.prepare_decoder_input_ids_from_labels(labels)
        logits = model(**inputs, decoder_input_ids=shifted, use_cache=False).logits
        chosen = logits.float().log_softmax(dim=-1).gather(2, labels[..., None])[..., 0]
        return [row[: len(target)] for row, target in zip(chosen.tolist(), target_ids, strict=True)]

    return score


class ScoreRecorder(StoppingCriteria):
    """`generate` keeps every token's score at every step: gigabytes, with a large vocabulary. This frees them.

    It is a stopping criterion because those are called after each step's choice. It never stops anything.
    """

    def __init__(self, beams: int) -> None:
        self.beams = beams
        self.chosen: list[Tensor] = []  # the log-probability of each step's token. Beam search adds up its own.

    def __call__(self, input_ids: Tensor, scores: tuple[Tensor, ...], **_: Any) -> Tensor:
        if self.beams == 1:
            self.chosen.append(scores[-1].log_softmax(dim=-1).gather(1, input_ids[:, -1:]))
        scores[-1].set_(scores[-1].new_empty(0))  # type: ignore[call-overload]
        return input_ids.new_zeros(len(input_ids), dtype=torch.bool)


class UseEachMarkOnce(LogitsProcessor):
    """Holds each row of a batch to its source's `MarkRule`."""

    def __init__(self, tokenizer: MiniTFTokenizer, source_ids: list[list[int]]) -> None:
        self.rules = [MarkRule(tokenizer, source) for source in source_ids]
        self.marks = list(tokenizer.mark_ids.values())
        self.end = tokenizer.eos_token_id

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        beams = len(input_ids) // len(self.rules)
        rows: list[int] = []
        marks: list[int] = []
        for row, written in enumerate(input_ids.tolist()):
            rule = self.rules[row // beams]
            for mark in rule.allowed_marks(written) if rule.wanted else ():
                rows.append(row)
                marks.append(mark)
        allowed = scores[rows, marks]
        scores[:, self.marks] = -torch.inf
        scores[rows, marks] = allowed
        scores[rows, self.end] = -torch.inf
        return scores
