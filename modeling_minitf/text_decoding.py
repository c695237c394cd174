"""From batches of source ids to candidate translations, through transformers' `generate`."""

from typing import Any

import torch
from torch import Tensor
from transformers import LogitsProcessor, LogitsProcessorList, PreTrainedModel, StoppingCriteria, StoppingCriteriaList

from .text_marks import MARKS, SIGNS
from .text_translation import Generate, Hypothesis
from .tokenization_minitf import MiniTFTokenizer


def generate_with(
    model: PreTrainedModel, tokenizer: MiniTFTokenizer, keep_marks: bool = True, **options: Any
) -> Generate:
    """The options go on top of the model's saved generation config. Each beam gives a candidate.

    Unless the options give a length, a translation's length is bounded by its source's.
    """
    settings = {"num_beams": 1, "length_penalty": 1.0} | model.generation_config.to_diff_dict() | options
    beams = settings["num_beams"]
    length_is_given = "max_length" in options or "max_new_tokens" in options
    longest = settings.get("max_new_tokens") or settings.get("max_length", model.config.max_position_embeddings) - 1

    @torch.inference_mode()
    def generate(source_ids: list[list[int]]) -> list[list[Hypothesis]]:
        inputs = tokenizer.pad({"input_ids": source_ids}, return_tensors="pt").to(model.device)
        processors = LogitsProcessorList(options.get("logits_processor") or [])
        if tokenizer.marks and keep_marks:
            processors.append(mark_constraint(tokenizer, inputs["input_ids"]))
        recorder = ScoreRecorder(beams)
        arguments = options | {
            "logits_processor": processors,
            "stopping_criteria": StoppingCriteriaList([*options.get("stopping_criteria", ()), recorder]),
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


def mark_constraint(tokenizer: MiniTFTokenizer, sources: Tensor) -> "UseEachMarkOnce":
    def ids_of(side: Any, tokens: str) -> Tensor:
        return torch.tensor(side.convert_tokens_to_ids(list(tokens)), device=sources.device)

    source_marks = ids_of(tokenizer.source, MARKS)
    ordered_signs = ids_of(tokenizer.source, SIGNS["ordered"] + SIGNS["tag"])
    return UseEachMarkOnce(sources, source_marks, ordered_signs, ids_of(tokenizer, MARKS), tokenizer.eos_token_id)


class UseEachMarkOnce(LogitsProcessor):
    """A translation can't end while one of its source's marks is missing, and can't hold any other.

    Tags and unnumbered placeholders also have to wait their turn.
    """

    def __init__(self, sources: Tensor, source_marks: Tensor, ordered_signs: Tensor, marks: Tensor, end: int) -> None:
        holds = sources[:, 1:, None] == source_marks  # [batch, time, marks]
        self.wanted = holds.any(dim=1)  # [batch, marks]
        self.ordered = (holds & torch.isin(sources[:, :-1, None], ordered_signs)).any(dim=1)
        self.marks, self.end = marks, end

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        if (beams := len(input_ids) // len(self.wanted)) > 1:
            self.wanted, self.ordered = (each.repeat_interleave(beams, dim=0) for each in (self.wanted, self.ordered))
        missing = self.wanted & (input_ids[:, :, None] != self.marks).all(dim=1)  # [batch * beams, marks]
        too_early = self.ordered & ((missing & self.ordered).cumsum(dim=1) > 1)
        scores[:, self.marks] = scores[:, self.marks].masked_fill(~missing | too_early, -torch.inf)
        scores[:, self.end].masked_fill_(missing.any(dim=1), -torch.inf)
        return scores
