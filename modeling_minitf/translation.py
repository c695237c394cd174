"""From texts to their translations. The command line, the pipeline and scoring all come through here."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .sentences import split_sentences, split_to_fit
from .tokenization_minitf import MiniTFTokenizer

Generate = Callable[[list[list[int]]], list[list[int]]]  # a batch of source ids to the ids of their translations

UNSPACED_LANGUAGES = ("zh", "yue", "ja")
BATCH_SENTENCES, BATCH_TOKENS = 64, 2048


@dataclass(frozen=True)
class Translation:
    text: str
    finished: bool  # False if the model reached its length limit before it ended a sentence


def translate(texts: Sequence[str], tokenizer: MiniTFTokenizer, generate: Generate) -> list[Translation]:
    """Translate each text sentence by sentence. The order, the line breaks and blank lines are kept."""

    def fits(sentence: str) -> bool:
        return len(tokenizer.encode(sentence, verbose=False)) <= tokenizer.model_max_length

    def pieces(line: str) -> list[str]:
        return [piece for sentence in split_sentences(line) for piece in split_to_fit(sentence, fits)]

    documents = [[pieces(line) for line in text.split("\n")] for text in texts]
    source_ids = {piece: tokenizer.encode(piece) for lines in documents for line in lines for piece in line}

    written, unfinished = {}, set()
    for batch in batches(source_ids):
        for piece, ids in zip(batch, generate([source_ids[piece] for piece in batch]), strict=True):
            # A model can spell out a line break, which would shift every later line of a file.
            written[piece] = " ".join(tokenizer.decode(ids, skip_special_tokens=True).splitlines()).strip()
            if tokenizer.eos_token_id not in ids:
                unfinished.add(piece)

    space = "" if (tokenizer.target_lang or "").split("-")[0] in UNSPACED_LANGUAGES else " "
    return [
        Translation(
            text="\n".join(space.join(written[piece] for piece in line) for line in lines),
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


def generate_with(model: Any, tokenizer: MiniTFTokenizer, **options: Any) -> Generate:
    """Decode with `model.generate`. The options go on top of the model's saved generation config."""

    @torch.inference_mode()
    def generate(source_ids: list[list[int]]) -> list[list[int]]:
        inputs = tokenizer.pad({"input_ids": source_ids}, return_tensors="pt").to(model.device)
        return model.generate(**inputs, **options).tolist()

    return generate
