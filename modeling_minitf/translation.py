"""From texts to their translations. The command line, the pipeline and scoring all come through here."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from transformers import PreTrainedModel

from .sentences import split_sentences, split_to_fit
from .tokenization_minitf import MiniTFTokenizer

UNSPACED_LANGUAGES = ("zh", "yue", "ja")
BATCH_SENTENCES, BATCH_TOKENS = 64, 2048


@dataclass(frozen=True)
class Translation:
    text: str
    score: float  # from 0 to 1: the geometric mean of the tokens' probabilities, in the least likely sentence
    finished: bool  # False if the model reached its length limit before it ended a sentence
    warnings: tuple[str, ...] = ()


class Hypothesis(NamedTuple):
    ids: list[int]
    log_probability: float  # the mean over its tokens


Generate = Callable[[list[list[int]]], list[Hypothesis]]  # a batch of source ids to their translations


def translate(texts: Sequence[str], tokenizer: MiniTFTokenizer, generate: Generate) -> list[Translation]:
    """Translate each text sentence by sentence. The order, the line breaks and blank lines are kept."""

    def fits(sentence: str) -> bool:
        return len(tokenizer.encode(sentence, verbose=False)) <= tokenizer.model_max_length

    def pieces(line: str) -> list[str]:
        return [piece for sentence in split_sentences(line) for piece in split_to_fit(sentence, fits)]

    documents = [[pieces(line) for line in text.split("\n")] for text in texts]
    source_ids = {piece: tokenizer.encode(piece) for lines in documents for line in lines for piece in line}

    outputs, scores, unfinished = {}, {}, set()
    for batch in batches(source_ids):
        for piece, (ids, log_probability) in zip(batch, generate([source_ids[piece] for piece in batch]), strict=True):
            # A model can spell out a line break, which would shift every later line of a file.
            outputs[piece] = " ".join(tokenizer.decode(ids, skip_special_tokens=True).splitlines()).strip()
            scores[piece] = math.exp(log_probability)
            if tokenizer.eos_token_id not in ids:
                unfinished.add(piece)

    space = "" if (tokenizer.target_lang or "").split("-")[0] in UNSPACED_LANGUAGES else " "
    return [
        Translation(
            text="\n".join(space.join(outputs[piece] for piece in line) for line in lines),
            score=min((scores[piece] for line in lines for piece in line), default=1.0),
            finished=not any(piece in unfinished for line in lines for piece in line),
        )
        for lines in documents
    ]


def batches(source_ids: dict[str, list[int]]) -> Iterator[list[str]]:
    """Group sentences of like length, since a batch takes as long as its longest sentence."""
    batch: list[str] = []
    for piece in sorted(source_ids, key=lambda piece: len(source_ids[piece])):
        if batch and (len(batch) == BATCH_SENTENCES or (len(batch) + 1) * len(source_ids[piece]) > BATCH_TOKENS):
            yield batch
            batch = []
        batch.append(piece)
    if batch:
        yield batch


def generate_with(model: PreTrainedModel, tokenizer: MiniTFTokenizer, **options: Any) -> Generate:
    """Decode with `model.generate`. The options go on top of the model's saved generation config."""
    length_penalty = options.get("length_penalty", model.generation_config.length_penalty)

    @torch.inference_mode()
    def generate(source_ids: list[list[int]]) -> list[Hypothesis]:
        inputs = tokenizer.pad({"input_ids": source_ids}, return_tensors="pt").to(model.device)
        output = model.generate(**inputs, **options, return_dict_in_generate=True, output_scores=True)
        ids = output.sequences[:, 1:]  # [batch, time], less the start token
        is_end = ids == tokenizer.eos_token_id
        counted = is_end.cumsum(dim=1) - is_end.long() == 0  # up to the first end, and with it
        lengths = counted.sum(dim=1)
        if "sequences_scores" in output:  # beam search has divided each sum by a power of the length
            totals = output.sequences_scores * lengths ** (1.0 if length_penalty is None else length_penalty)
        else:
            steps = [scores.log_softmax(-1).gather(1, ids[:, [step]]) for step, scores in enumerate(output.scores)]
            totals = torch.cat(steps, dim=1).where(counted, 0).sum(dim=1)
        rows = zip(ids.tolist(), lengths.tolist(), totals.tolist(), strict=True)
        return [Hypothesis(row[:length], total / length) for row, length, total in rows]

    return generate
