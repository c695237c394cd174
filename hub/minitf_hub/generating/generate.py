"""Generating text with a language model: one prompt piece by piece, or many at once."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

from tokenizers.decoders import DecodeStream
from transformers import (
    ContinuousBatchingConfig,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerFast,
)

from minitf_hub.errors import UserError
from minitf_hub.generating.sampling import SAMPLED, Sampling
from minitf_hub.translating.ctranslate2 import CTranslate2Model

Show = Callable[[str], object]

PAGE, AT_ONCE = 256, 16  # tokens in a page of the cache, and texts that the cache has room for


class Generation(NamedTuple):
    text: str
    ids: list[int]
    finished: bool  # whether the model ended the text itself


class Streamer:
    """A token may hold only some of a character's bytes, which DecodeStream keeps back until the rest has come."""

    def __init__(self, tokenizer: PreTrainedTokenizerFast, show: Show, before: list[int]) -> None:
        self.backend, self.show, self.text = tokenizer.backend_tokenizer, show, ""
        self.stream = DecodeStream(ids=before or None, skip_special_tokens=True)

    def add(self, token: int) -> int:
        if piece := self.stream.step(self.backend, token):
            self.text += piece
            self.show(piece)
        return token

    def put(self, ids: Any) -> None:
        """`generate` calls this with a tensor. The prompt comes first, as [batch, time]."""
        if ids.ndim == 1:
            self.add(int(ids))

    def end(self) -> None:
        """`generate` calls this when it stops. Half a character is never shown."""


def generate(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, prompt: list[int], sampling: Sampling, show: Show = len
) -> Generation:
    """Generate until the model ends the text or the tokens are used up. When the context fills, its older half goes."""
    context, streamer, ids = model.config.max_position_embeddings, Streamer(tokenizer, show, prompt), list(prompt)
    ends = end_tokens(model, tokenizer)
    while (left := len(prompt) + sampling.max_new_tokens - len(ids)) > 0:
        window = ids if len(ids) < context else ids[-max(1, context // 2) :]
        limit = {"max_length": max(min(context, len(window) + left), len(window) + 1), "max_new_tokens": None}
        ids += complete(model, window, streamer, **limit, eos_token_id=ends, pad_token_id=ends[0], **sampling.options())
        if ids[-1] in ends:
            break
    return Generation(streamer.text, ids[len(prompt) :], ids[-1] in ends)


def complete(model: PreTrainedModel, window: list[int], streamer: Streamer, **options: Any) -> list[int]:
    """The tokens that follow, from one call of the model."""
    if isinstance(model, CTranslate2Model):
        return list(map(streamer.add, model.complete(window, **options)))
    import torch  # not at the top, since a CTranslate2 export runs without it

    with torch.inference_mode():
        ids = torch.tensor([window], device=model.device)
        output = model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), streamer=streamer, **options)
    return output[0, len(window) :].tolist()


def generate_many(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, prompts: list[list[int]], sampling: Sampling
) -> list[Generation]:
    """Continuous batching: a finished text's place goes to the next prompt. Each text has its own room."""
    limits = [min(sampling.max_new_tokens, model.config.max_position_embeddings - len(prompt)) for prompt in prompts]
    requests = list(zip(prompts, limits, strict=True))
    if isinstance(model, CTranslate2Model) or not prompts or not matches_paged_attention(model):
        return [
            generate(model, tokenizer, prompt, replace(sampling, max_new_tokens=limit)) for prompt, limit in requests
        ]
    import torch

    ends, settings = end_tokens(model, tokenizer), deepcopy(model.generation_config)
    settings.update(**sampling.options(), max_new_tokens=sampling.max_new_tokens, eos_token_id=ends)
    # Left alone, the cache would take most of the machine's free memory.
    pages = AT_ONCE * (max(len(prompt) + limit for prompt, limit in requests) // PAGE + 1)
    batching = ContinuousBatchingConfig(num_blocks=pages, max_batch_tokens=PAGE, seed=torch.initial_seed() % 2**32)
    outputs: dict[str, list[int]] = {}
    with (
        torch.inference_mode(),
        model.continuous_batching_context_manager(settings, continuous_batching_config=batching) as manager,
    ):
        names = [manager.add_request(prompt, max_new_tokens=limit) for prompt, limit in requests]
        while len(outputs) < len(names):
            result = manager.get_result(timeout=1)
            if result.error if result else not manager.is_running():
                raise UserError(f"Batched generation failed: {result.error if result else 'see above'}.")
            if result and result.is_finished():
                outputs[result.request_id] = result.generated_tokens

    generations = []
    for prompt, name in zip(prompts, names, strict=True):
        streamer, ids = Streamer(tokenizer, len, prompt), outputs[name]
        for token in ids:
            streamer.add(token)
        generations.append(Generation(streamer.text, ids, ids[-1] in ends))
    return generations


def matches_paged_attention(model: PreTrainedModel) -> bool:
    """That has a formula of its own. A folder's code from before 0.3.0 can't say whether it is the same."""
    return getattr(model, "has_standard_attention", bool)()


def end_tokens(model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast) -> list[int]:
    saved = model.generation_config.eos_token_id
    ends = [tokenizer.eos_token_id, *(saved if isinstance(saved, list) else [saved])]
    return [token for token in dict.fromkeys(ends) if token is not None]


def default_generation(config: PreTrainedConfig, chats: bool, ends: int | list[int] | None) -> GenerationConfig:
    """What a plain `model.generate` does. transformers' own default would stop after 20 tokens."""
    context = config.max_position_embeddings
    return GenerationConfig(
        **({"max_length": context} if context <= 1024 else {"max_new_tokens": SAMPLED.max_new_tokens}),
        **({} if chats else SAMPLED.options()),
        pad_token_id=config.pad_token_id,
        bos_token_id=config.bos_token_id,
        eos_token_id=config.eos_token_id if ends is None else ends,
    )
