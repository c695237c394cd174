"""From batches of source ids to candidate translations, through transformers' `generate`."""

from typing import Any

import torch
from torch import Tensor
from transformers import LogitsProcessor, LogitsProcessorList, PreTrainedModel

from .marks import MARKS, SIGNS
from .tokenization_minitf import MiniTFTokenizer
from .translation import Generate, Hypothesis


def generate_with(model: PreTrainedModel, tokenizer: MiniTFTokenizer, **options: Any) -> Generate:
    """The options go on top of the model's saved generation config. Each beam gives a candidate."""
    settings = {"num_beams": 1, "length_penalty": 1.0} | model.generation_config.to_diff_dict() | options
    if not settings.keys() & {"max_length", "max_new_tokens"}:  # generation_config.json is missing
        options["max_length"] = model.config.max_position_embeddings
    beams = settings["num_beams"]
    options |= {"num_return_sequences": beams, "return_dict_in_generate": True, "output_scores": True}

    def ids_of(side: Any, tokens: str) -> torch.Tensor:
        return torch.tensor(side.convert_tokens_to_ids(list(tokens)), device=model.device)

    @torch.inference_mode()
    def generate(source_ids: list[list[int]]) -> list[list[Hypothesis]]:
        inputs = tokenizer.pad({"input_ids": source_ids}, return_tensors="pt").to(model.device)
        rules = LogitsProcessorList(options.get("logits_processor") or [])
        if tokenizer.marks:
            source_marks, signs = (ids_of(tokenizer.source, each) for each in (MARKS, SIGNS["ordered"] + SIGNS["tag"]))
            marks = ids_of(tokenizer, MARKS)
            rules.append(UseEachMarkOnce(inputs["input_ids"], source_marks, signs, marks, tokenizer.eos_token_id))
        output = model.generate(**inputs, **options | {"logits_processor": rules})

        ids = output.sequences[:, 1:]  # [batch * beams, time], less the start token
        is_end = ids == tokenizer.eos_token_id
        counted = is_end.cumsum(dim=1) - is_end.long() == 0  # up to the first end, and with it
        lengths = counted.sum(dim=1)
        if "sequences_scores" in output:  # beam search has divided each sum by a power of the length
            totals = output.sequences_scores * lengths ** settings["length_penalty"]
        else:
            steps = [scores.log_softmax(-1).gather(1, ids[:, [step]]) for step, scores in enumerate(output.scores)]
            totals = torch.cat(steps, dim=1).where(counted, 0).sum(dim=1)
        rows = zip(ids.tolist(), lengths.tolist(), totals.tolist(), strict=True)
        found = [Hypothesis(row[:length], total / length) for row, length, total in rows]
        return [found[start : start + beams] for start in range(0, len(found), beams)]

    return generate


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
