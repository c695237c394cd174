"""Running a model with torch, through transformers."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor
from transformers import ContinuousBatchingConfig, PreTrainedModel, PreTrainedTokenizerFast

from minitf_hub.devices import choose_device
from minitf_hub.errors import UserError
from minitf_hub.inference.engine import Request, complete_in_turn
from minitf_hub.store.kinds import TRANSLATOR
from minitf_hub.store.saved_model import SavedModel
from modeling_minitf.text_decoding import generate_with, score_with
from modeling_minitf.text_translation import Generate

PAGE = 256  # tokens in a page of the cache
AT_ONCE = 16  # texts that the cache has room for


class TorchEngine:
    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast) -> None:
        self.model = model
        self.tokenizer = tokenizer

    def search(self, **options: Any) -> Generate:
        return generate_with(self.model, self.tokenizer, **options)

    def score(self, sources: list[list[int]], targets: list[list[int]]) -> list[list[float]]:
        return score_with(self.model, self.tokenizer)(sources, targets)

    @torch.inference_mode()
    def complete(self, prompt: list[int], on_token: Callable[[int], None], **options: Any) -> list[int]:
        ids = self.as_batch(prompt)
        streamer = TokenStreamer(on_token)
        output = self.model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), streamer=streamer, **options)
        return output[0, len(prompt) :].tolist()

    def complete_many(self, requests: Sequence[Request], **options: Any) -> list[list[int]]:
        """Continuous batching: a finished text's place goes to the next prompt. It needs a fused attention kernel.

        It runs in a thread of its own, which couldn't change tensors that were made here under `inference_mode`.
        """
        if not requests or self.model.config._attn_implementation == "eager":
            return complete_in_turn(self, requests, **options)

        settings = deepcopy(self.model.generation_config)
        settings.update(**options, max_new_tokens=max(most for _, most in requests))
        longest = max(len(prompt) + most for prompt, most in requests)
        batching = ContinuousBatchingConfig(
            num_blocks=AT_ONCE * (longest // PAGE + 1),  # left alone, the cache would take most of the free memory
            max_batch_tokens=PAGE,
            seed=torch.initial_seed() % 2**32,
        )
        outputs: dict[str, list[int]] = {}
        with self.model.continuous_batching_context_manager(settings, continuous_batching_config=batching) as manager:
            names = [manager.add_request(prompt, max_new_tokens=most) for prompt, most in requests]
            while len(outputs) < len(names):
                result = manager.get_result(timeout=1)
                if result is None and manager.is_running():
                    continue
                if result is None or result.error:
                    raise UserError(f"Batched generation failed: {result.error if result else 'see above'}.")
                if result.is_finished():
                    outputs[result.request_id] = result.generated_tokens
        return [outputs[name] for name in names]

    def as_batch(self, ids: list[int]) -> Tensor:
        return torch.tensor([ids], device=self.model.device)


class TokenStreamer:
    """What `generate` reports to. The prompt comes first, as [batch, time], and then each new token."""

    def __init__(self, on_token: Callable[[int], None]) -> None:
        self.on_token = on_token

    def put(self, ids: Tensor) -> None:
        if ids.ndim == 1:
            self.on_token(int(ids))

    def end(self) -> None:
        pass


def on_device(saved: SavedModel, device: str | None = None) -> TorchEngine:
    saved.model.to(choose_device(device))
    if saved.kind is TRANSLATOR and saved.model.device.type == "cpu":
        saved.model.set_attn_implementation("eager")  # the fused kernel goes head by head, which is slow for sentences
    return TorchEngine(saved.model, saved.tokenizer)
