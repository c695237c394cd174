"""Generating text with a language model: one prompt piece by piece, or many at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tokenizers.decoders import DecodeStream
from transformers import PreTrainedTokenizerFast

from minitf_hub.inference.engine import Engine
from minitf_hub.inference.sampling import SAMPLED, Sampling

Show = Callable[[str], object]


class Generation(NamedTuple):
    text: str
    ids: list[int]
    finished: bool  # whether the model ended the text itself


class Streamer:
    """A token may hold only some of a character's bytes, which DecodeStream keeps back until the rest has come."""

    def __init__(self, tokenizer: PreTrainedTokenizerFast, show: Show, before: list[int]) -> None:
        self.backend, self.show, self.text = tokenizer.backend_tokenizer, show, ""
        self.stream = DecodeStream(ids=before or None, skip_special_tokens=True)

    def add(self, token: int) -> None:
        if piece := self.stream.step(self.backend, token):
            self.text += piece
            self.show(piece)


def generate(engine: Engine, prompt: list[int], sampling: Sampling, show: Show = len) -> Generation:
    """Generate until the model ends the text or the tokens are used up. When the context fills, its older half goes."""
    context = engine.model.config.max_position_embeddings
    ends = end_tokens(engine.model, engine.tokenizer)
    options = sampling.options() | {"eos_token_id": ends, "pad_token_id": ends[0], "max_new_tokens": None}
    streamer = Streamer(engine.tokenizer, show, prompt)
    ids = list(prompt)
    while (left := len(prompt) + sampling.max_new_tokens - len(ids)) > 0:
        window = ids if len(ids) < context else ids[-max(1, context // 2) :]
        room = max(1, min(left, context - len(window)))
        ids += engine.complete(window, streamer.add, max_length=len(window) + room, **options)
        if ids[-1] in ends:
            break
    return Generation(streamer.text, ids[len(prompt) :], ids[-1] in ends)


def generate_many(engine: Engine, prompts: list[list[int]], sampling: Sampling) -> list[Generation]:
    """Each text has the room that its own prompt leaves in the context."""
    context = engine.model.config.max_position_embeddings
    ends = end_tokens(engine.model, engine.tokenizer)
    requests = [(prompt, min(sampling.max_new_tokens, context - len(prompt))) for prompt in prompts]
    outputs = engine.complete_many(requests, eos_token_id=ends, pad_token_id=ends[0], **sampling.options())
    generations = []
    for prompt, ids in zip(prompts, outputs, strict=True):
        streamer = Streamer(engine.tokenizer, len, prompt)
        for token in ids:
            streamer.add(token)
        generations.append(Generation(streamer.text, ids, ids[-1] in ends))
    return generations


def end_tokens(model: Any, tokenizer: PreTrainedTokenizerFast) -> list[int]:
    saved = model.generation_config.eos_token_id
    ends = [tokenizer.eos_token_id, *(saved if isinstance(saved, list) else [saved])]
    return [token for token in dict.fromkeys(ends) if token is not None]


def default_generation(config: Any, chats: bool, ends: int | list[int] | None) -> Any:
    """What a plain `model.generate` does. transformers' own default would stop after 20 tokens."""
    from transformers import GenerationConfig  # which imports torch

    context = config.max_position_embeddings
    return GenerationConfig(
        **({"max_length": context} if context <= 1024 else {"max_new_tokens": SAMPLED.max_new_tokens}),
        **({} if chats else SAMPLED.options()),
        pad_token_id=config.pad_token_id,
        bos_token_id=config.bos_token_id,
        eos_token_id=config.eos_token_id if ends is None else ends,
    )
