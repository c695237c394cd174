"""From batches of source ids to candidate translations, through transformers' `generate`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import torch
from transformers import LogitsProcessorList, PreTrainedModel

from .marks import MARKS, SIGNS, UseEachMarkOnce
from .tokenization_minitf import MiniTFTokenizer

T = TypeVar("T")

BATCH_SENTENCES, BATCH_TOKENS = 64, 2048


class Hypothesis(NamedTuple):
    ids: list[int]
    log_probability: float  # the mean over its tokens


Generate = Callable[[list[list[int]]], list[list[Hypothesis]]]  # each source's candidates, the best first


def batches(source_ids: Mapping[T, list[int]]) -> Iterator[list[T]]:
    """Group sentences of like length, since a batch takes as long as its longest sentence."""
    batch: list[T] = []
    for sentence in sorted(source_ids, key=lambda sentence: len(source_ids[sentence])):
        if batch and (len(batch) == BATCH_SENTENCES or (len(batch) + 1) * len(source_ids[sentence]) > BATCH_TOKENS):
            yield batch
            batch = []
        batch.append(sentence)
    if batch:
        yield batch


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
