"""Many prompts at once, through transformers' continuous batching: a finished text's place goes to the next prompt."""

from copy import deepcopy
from typing import Any

import torch
from transformers import ContinuousBatchingConfig

from minitf_hub.engine import Engine
from minitf_hub.errors import UserError
from minitf_hub.writing import Sampling, Streamer, Written, end_tokens, write

PAGE, AT_ONCE = 256, 16  # tokens in a page of the cache, and texts that the cache has room for


def write_many(model: Any, tokenizer: Any, prompts: list[list[int]], sampling: Sampling) -> list[Written]:
    """Each prompt and its new tokens must fit the model's context."""
    if isinstance(model, Engine) or not prompts:
        return [write(model, tokenizer, prompt, sampling) for prompt in prompts]
    ends, settings = end_tokens(model, tokenizer), deepcopy(model.generation_config)
    settings.update(**sampling.options(), max_new_tokens=sampling.max_new_tokens, eos_token_id=ends)
    # Left alone, the cache would take most of the machine's free memory.
    pages = AT_ONCE * ((max(map(len, prompts)) + sampling.max_new_tokens) // PAGE + 1)
    batching = ContinuousBatchingConfig(num_blocks=pages, max_batch_tokens=PAGE, seed=torch.initial_seed() % 2**32)
    results = list(model.generate_batch(prompts, settings, batching, progress_bar=False).values())
    if len(results) < len(prompts) or any(result.error for result in results):
        raise UserError(f"Batched generation failed: {next((r.error for r in results if r.error), 'see above')}.")

    written = []
    for prompt, result in zip(prompts, results, strict=True):
        streamer, ids = Streamer(tokenizer, len, prompt), result.generated_tokens
        for token in torch.tensor(ids)[:, None]:
            streamer.put(token)
        written.append(Written(streamer.text, ids, ids[-1] in ends))
    return written
