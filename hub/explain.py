"""What happens inside a model for one text: where each head looks, and which tokens were likeliest at each step."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from minitf_hub.errors import UserError
from minitf_hub.load import Loaded
from minitf_hub.writing import encode_prompt

MOST_TOKENS = 64  # beyond this, a picture can't be read
CANDIDATES = 5
VISIBLE = str.maketrans({"\n": "↵", "\t": "→"} | {chr(code): "·" for code in range(32) if chr(code) not in "\n\t"})


@dataclass(frozen=True)
class AttentionMap:
    kind: str  # encoder, decoder or cross
    layer: int  # from 1
    weights: np.ndarray  # [heads, queries, keys]
    queries: list[str]
    keys: list[str]

    @property
    def title(self) -> str:
        return f"{self.kind} {self.layer}"


@dataclass(frozen=True)
class Trace:
    maps: list[AttentionMap]
    steps: list[tuple[str, list[tuple[str, float]]]]  # each token written, and the likeliest with their probabilities


def trace_text(loaded: Loaded, text: str) -> Trace:
    """A translator translates the text, and a language model reads it."""
    model, tokenizer = loaded.model, loaded.tokenizer
    if not text.strip():
        raise UserError("The text is empty.")
    ids = tokenizer.encode(text, verbose=False) if model.config.is_encoder_decoder else encode_prompt(tokenizer, text)
    if len(ids) > (most := min(MOST_TOKENS, model.config.max_position_embeddings)):
        raise UserError(f"The text has {len(ids):,} tokens, and a picture takes at most {most}. Shorten it.")
    if not model.config.is_encoder_decoder:
        return trace(loaded, ids, [])
    written = model.generate(input_ids=torch.tensor([ids], device=model.device), max_length=most)
    return trace(loaded, ids, written[0, 1:].tolist())


@torch.no_grad()
def trace(loaded: Loaded, given: list[int], written: list[int]) -> Trace:
    """One pass over what the model was given and what it wrote. Only the end of a long text is kept."""
    model, tokenizer = loaded.model, loaded.tokenizer
    model.set_attn_implementation("eager")  # the fused kernel never stores the weights

    def run(**ids: list[int]) -> Any:
        inputs = {name: torch.tensor([row], device=model.device) for name, row in ids.items()}
        return model(**inputs, output_attentions=True, use_cache=False)

    if model.config.is_encoder_decoder:
        shown = [model.config.decoder_start_token_id, *written[:-1]]
        output = run(input_ids=given, decoder_input_ids=shown)
        # A decoder's row is named after the token that it goes on to write.
        source, target = spell(tokenizer.source, given), spell(tokenizer, written)
        kinds = [
            ("encoder", output.encoder_attentions, source, source),
            ("decoder", output.decoder_attentions, target, spell(tokenizer, shown)),
            ("cross", output.cross_attentions, target, source),
        ]
    else:
        shown = (given + written[:-1])[-min(model.config.max_position_embeddings, 8 * MOST_TOKENS) :]
        output, text = run(input_ids=shown), spell(tokenizer, shown)
        kinds = [("decoder", output.attentions, text, text)]

    maps = [
        AttentionMap(kind, number, *by_character(weights[0].float().cpu().numpy(), queries, keys))
        for kind, layers, queries, keys in kinds
        for number, weights in enumerate(layers, 1)
    ]
    written = written[-len(shown) :]
    likeliest = output.logits[0, len(shown) - len(written) :].softmax(-1).topk(min(CANDIDATES, len(tokenizer)))
    steps = [
        (name_of(tokenizer, token), [(name_of(tokenizer, other), share) for share, other in zip(*best, strict=True)])
        for token, *best in zip(written, likeliest.values.tolist(), likeliest.indices.tolist(), strict=True)
    ]
    return Trace(maps, steps)


def spell(tokenizer: Any, ids: list[int]) -> list[tuple[int, str]]:
    """Where each label starts, and its text. Tokens that hold a part of a character share a label."""
    labels, start = [], 0
    for end in range(1, len(ids) + 1):
        piece = tokenizer.backend_tokenizer.decode(ids[start:end], skip_special_tokens=False)
        if not piece.endswith("\ufffd") or end == len(ids):
            labels.append((start, piece.translate(VISIBLE).strip() or "␣"))
            start = end
    return labels


def by_character(
    weights: np.ndarray, queries: list[tuple[int, str]], keys: list[tuple[int, str]]
) -> tuple[np.ndarray, list[str], list[str]]:
    """Add up the weight that a label's tokens get, and average the weight that they give."""
    for axis, labels in ((1, queries), (2, keys)):
        weights = np.add.reduceat(weights, [start for start, _ in labels], axis=axis)
    weights = (weights / weights.sum(axis=2, keepdims=True))[:, -MOST_TOKENS:, -MOST_TOKENS:]
    return weights, [text for _, text in queries[-MOST_TOKENS:]], [text for _, text in keys[-MOST_TOKENS:]]


def name_of(tokenizer: Any, token: int) -> str:
    text = tokenizer.backend_tokenizer.decode([token], skip_special_tokens=False)
    return "(part of a character)" if "\ufffd" in text else text.translate(VISIBLE).replace(" ", "␣")
