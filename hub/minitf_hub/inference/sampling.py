"""How the next token is chosen. The defaults of every command, page and saved model come from here."""

import math
import secrets
import sys
from dataclasses import dataclass
from typing import Any

from minitf_hub.errors import UserError


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 0.95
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


GREEDY = Sampling()  # for answers, which should be the model's best
SAMPLED = Sampling(temperature=0.8)  # for running text, where the likeliest token leads round in circles


def beam_options(beams: int | None) -> dict[str, Any]:
    """What to give `generate` for a --beams flag."""
    if beams is not None and not 1 <= beams <= 64:
        raise UserError(f"--beams is {beams}, but must be from 1 to 64.")
    return {} if beams is None else {"num_beams": beams} | ({"length_penalty": 1.0} if beams == 1 else {})


def search_options(
    beams: int | None, temperature: float | None, top_k: int | None, top_p: float | None
) -> dict[str, Any]:
    """For a translator: beam search or, as soon as any of the others is given, sampling in its place."""
    if temperature is None and top_k is None and top_p is None:
        return beam_options(beams)
    sampling = Sampling(1.0 if temperature is None else temperature, top_k or 0, 1.0 if top_p is None else top_p)
    if not sampling.options()["do_sample"]:
        return beam_options(beams)
    if beams not in (None, 1):
        raise UserError("Sampling takes the place of beam search. Give --beams, or --temperature, --top-k and --top-p.")
    return beam_options(1) | sampling.options()


def set_seed(seed: int | None) -> None:
    """Of the engines that are in use. CTranslate2 takes only the one that it has at its first sample."""
    if seed is not None and not 0 <= seed < 2**32:
        raise UserError(f"--seed is {seed}, but must be from 0 to {2**32 - 1}.")
    for engine, setter in (("torch", "manual_seed"), ("ctranslate2", "set_random_seed")):
        if library := sys.modules.get(engine):
            getattr(library, setter)(secrets.randbits(32) if seed is None else seed)
