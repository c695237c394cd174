"""What happens inside a model for one text: where each head looks, and which tokens were likeliest at each step."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedTokenizerFast

from minitf_hub.errors import UserError
from minitf_hub.generating.prompts import encode_prompt
from minitf_hub.loaded import Loaded
from minitf_hub.web.drawing import AttentionMap, attention_html

MOST_TOKENS = 64  # beyond this, a picture can't be read
CANDIDATES = 5
VISIBLE = str.maketrans({"\n": "↵", "\t": "→"} | {chr(code): "·" for code in range(32) if chr(code) not in "\n\t"})


@dataclass(frozen=True)
class Trace:
    maps: list[AttentionMap]
    steps: list[tuple[str, list[tuple[str, float]]]]  # each token generated, and the likeliest with their probabilities

    def _repr_html_(self) -> str:
        return attention_html(self.maps)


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
    longest = min(most, 1 + tokenizer.longest_translation(len(ids)))
    output_ids = model.generate(input_ids=torch.tensor([ids], device=model.device), max_length=longest)
    return trace(loaded, ids, output_ids[0, 1:].tolist())


@torch.no_grad()
def trace(loaded: Loaded, input_ids: list[int], output_ids: list[int]) -> Trace:
    """One pass over what the model was given and what it generated. Only the end of a long text is kept."""
    model, tokenizer = loaded.model, loaded.tokenizer
    model.set_attn_implementation("eager")  # the fused kernel never stores the weights

    def run(**ids: list[int]) -> Any:
        inputs = {name: torch.tensor([row], device=model.device) for name, row in ids.items()}
        return model(**inputs, output_attentions=True, use_cache=False)

    if model.config.is_encoder_decoder:
        decoder_input_ids = [model.config.decoder_start_token_id, *output_ids[:-1]]
        output = run(input_ids=input_ids, decoder_input_ids=decoder_input_ids)
        # A decoder's row is named after the token that it goes on to generate.
        source, target = spell(tokenizer.source, input_ids), spell(tokenizer, output_ids)
        kinds = [
            ("encoder", output.encoder_attentions, source, source),
            ("decoder", output.decoder_attentions, target, spell(tokenizer, decoder_input_ids)),
            ("cross", output.cross_attentions, target, source),
        ]
    else:
        decoder_input_ids = (input_ids + output_ids[:-1])[-min(model.config.max_position_embeddings, 8 * MOST_TOKENS) :]
        output, text = run(input_ids=decoder_input_ids), spell(tokenizer, decoder_input_ids)
        kinds = [("decoder", output.attentions, text, text)]

    maps = [
        AttentionMap(kind, number, *by_character(weights[0].float().cpu().numpy(), queries, keys))
        for kind, layers, queries, keys in kinds
        for number, weights in enumerate(layers, 1)
    ]
    output_ids = output_ids[-len(decoder_input_ids) :]
    probabilities = output.logits[0, len(decoder_input_ids) - len(output_ids) :].softmax(-1)
    likeliest = probabilities.topk(min(CANDIDATES, len(tokenizer)))
    steps = [
        (name_of(tokenizer, token), [(name_of(tokenizer, other), share) for share, other in zip(*best, strict=True)])
        for token, *best in zip(output_ids, likeliest.values.tolist(), likeliest.indices.tolist(), strict=True)
    ]
    return Trace(maps, steps)


def spell(tokenizer: PreTrainedTokenizerFast, ids: list[int]) -> list[tuple[int, str]]:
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


def name_of(tokenizer: PreTrainedTokenizerFast, token: int) -> str:
    text = tokenizer.backend_tokenizer.decode([token], skip_special_tokens=False)
    return "(part of a character)" if "\ufffd" in text else text.translate(VISIBLE).replace(" ", "␣")
