"""A language model writes, and its text is handed over piece by piece."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from tokenizers.decoders import DecodeStream
from transformers import GenerationConfig

from minitf_hub.errors import UserError
from minitf_hub.prompts import encode_texts

Show = Callable[[str], object]


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    max_new_tokens: int = 256

    def __post_init__(self) -> None:
        for name, valid, wanted in (
            ("temperature", 0 <= self.temperature < math.inf, "0 or more"),
            ("top_k", self.top_k >= 0, "0 or more"),
            ("top_p", 0 < self.top_p <= 1, "above 0 and at most 1"),
            ("max_new_tokens", self.max_new_tokens > 0, "1 or more"),
        ):
            if not valid:
                raise UserError(f"--{name.replace('_', '-')} is {getattr(self, name)}, but must be {wanted}.")

    def options(self) -> dict[str, Any]:
        """For `generate`, where they replace what the model was saved with."""
        if self.temperature < 1e-4:  # dividing the logits by less could overflow, and would choose the same token
            return {"do_sample": False, "temperature": 1.0, "top_k": 50, "top_p": 1.0}
        return {"do_sample": True, "temperature": float(self.temperature), "top_k": self.top_k, "top_p": self.top_p}


class Written(NamedTuple):
    text: str
    ids: list[int]
    finished: bool  # whether the model ended the text itself


class Streamer:
    """A token may hold only some of a character's bytes, which DecodeStream keeps back until the rest has come."""

    def __init__(self, tokenizer: Any, show: Show, before: list[int]) -> None:
        self.backend, self.show, self.text = tokenizer.backend_tokenizer, show, ""
        self.stream = DecodeStream(ids=before or None, skip_special_tokens=True)

    def put(self, ids: torch.Tensor) -> None:
        if ids.ndim == 1 and (piece := self.stream.step(self.backend, int(ids))):  # the prompt comes as [batch, time]
            self.text += piece
            self.show(piece)

    def end(self) -> None:
        """`generate` calls this when it stops. Half a character is never shown."""


@torch.inference_mode()
def write(model: Any, tokenizer: Any, prompt: list[int], sampling: Sampling, show: Show = len) -> Written:
    """Write until the model ends the text or the tokens are used up. When the context fills, its older half goes."""
    context, streamer, ids = model.config.max_position_embeddings, Streamer(tokenizer, show, prompt), list(prompt)
    ends = end_tokens(model, tokenizer)
    while (left := len(prompt) + sampling.max_new_tokens - len(ids)) > 0:
        seen = torch.tensor([ids if len(ids) < context else ids[-max(1, context // 2) :]], device=model.device)
        lengthened = model.generate(
            input_ids=seen,
            attention_mask=torch.ones_like(seen),
            max_length=max(min(context, seen.shape[1] + left), seen.shape[1] + 1),
            max_new_tokens=None,
            eos_token_id=ends,
            pad_token_id=ends[0],
            streamer=streamer,
            **sampling.options(),
        )
        ids += lengthened[0, seen.shape[1] :].tolist()
        if ids[-1] in ends:
            break
    return Written(streamer.text, ids[len(prompt) :], ids[-1] in ends)


def end_tokens(model: Any, tokenizer: Any) -> list[int]:
    saved = model.generation_config.eos_token_id
    ends = [tokenizer.eos_token_id, *(saved if isinstance(saved, list) else [saved])]
    return [token for token in dict.fromkeys(ends) if token is not None]


def default_generation(config: Any, chats: bool, ends: int | list[int] | None) -> GenerationConfig:
    """What a plain `model.generate` does. transformers' own default would stop after 20 tokens."""
    context = config.max_position_embeddings
    return GenerationConfig(
        **({"max_length": context} if context <= 1024 else {"max_new_tokens": Sampling.max_new_tokens}),
        **({} if chats else Sampling(temperature=0.8, top_p=0.95).options()),
        pad_token_id=config.pad_token_id,
        bos_token_id=config.bos_token_id,
        eos_token_id=config.eos_token_id if ends is None else ends,
    )


def encode_prompt(tokenizer: Any, prompt: str) -> list[int]:
    """With no prompt, the model starts a document: in training, each came after the end of another."""
    return encode_texts(tokenizer, [prompt], framed=True)[0] or [tokenizer.eos_token_id]
