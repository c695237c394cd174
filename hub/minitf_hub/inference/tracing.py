"""Running a model once more, to record where each head looks, and which tokens were likeliest at each step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from minitf_hub.inference.trace import MOST_TOKENS, AttentionMap, Trace

CANDIDATES = 5
VISIBLE = str.maketrans({"\n": "↵", "\t": "→"} | {chr(code): "·" for code in range(32) if chr(code) not in "\n\t"})


Labels = list[tuple[int, str]]  # where each starts among the tokens, and its text


def trace_translation(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, source_ids: list[int], output_ids: list[int]
) -> Trace:
    decoder_input_ids = [model.config.decoder_start_token_id, *output_ids[:-1]]
    output = run_with_attentions(model, input_ids=source_ids, decoder_input_ids=decoder_input_ids)
    source = spell(tokenizer.source, source_ids)
    target = spell(tokenizer, output_ids)  # a decoder's row is named after the token that it goes on to generate
    maps = [
        *attention_maps("encoder", output.encoder_attentions, source, source),
        *attention_maps("decoder", output.decoder_attentions, target, spell(tokenizer, decoder_input_ids)),
        *attention_maps("cross", output.cross_attentions, target, source),
    ]
    return Trace(maps, likeliest_tokens(tokenizer, output.logits[0], output_ids))


def trace_generation(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, prompt_ids: list[int], output_ids: list[int]
) -> Trace:
    """Only the end of a long text is kept."""
    longest = min(model.config.max_position_embeddings, 8 * MOST_TOKENS)
    input_ids = (prompt_ids + output_ids[:-1])[-longest:]
    output = run_with_attentions(model, input_ids=input_ids)
    labels = spell(tokenizer, input_ids)
    maps = attention_maps("decoder", output.attentions, labels, labels)
    return Trace(maps, likeliest_tokens(tokenizer, output.logits[0], output_ids[-len(input_ids) :]))


@torch.no_grad()
def run_with_attentions(model: PreTrainedModel, **ids: list[int]) -> Any:
    model.set_attn_implementation("eager")  # the fused kernel never stores the weights
    inputs = {name: torch.tensor([row], device=model.device) for name, row in ids.items()}
    return model(**inputs, output_attentions=True, use_cache=False)


def attention_maps(kind: str, layers: Sequence[Tensor], queries: Labels, keys: Labels) -> list[AttentionMap]:
    return [
        AttentionMap(kind, number, *by_character(weights[0].float().cpu().numpy(), queries, keys))
        for number, weights in enumerate(layers, 1)
    ]


def likeliest_tokens(
    tokenizer: PreTrainedTokenizerFast, logits: Tensor, output_ids: list[int]
) -> list[tuple[str, list[tuple[str, float]]]]:
    """The last of the logits are those from which the output was chosen."""
    probabilities = logits[len(logits) - len(output_ids) :].softmax(dim=-1)
    shares, candidates = probabilities.topk(min(CANDIDATES, len(tokenizer)))
    steps = []
    for step, token in enumerate(output_ids):
        names = [name_of(tokenizer, candidate) for candidate in candidates[step].tolist()]
        steps.append((name_of(tokenizer, token), list(zip(names, shares[step].tolist(), strict=True))))
    return steps


def spell(tokenizer: PreTrainedTokenizerFast, ids: list[int]) -> Labels:
    """Where each label starts, and its text. Tokens that hold a part of a character share a label."""
    labels, start = [], 0
    for end in range(1, len(ids) + 1):
        piece = tokenizer.backend_tokenizer.decode(ids[start:end], skip_special_tokens=False)
        if not piece.endswith("\ufffd") or end == len(ids):
            labels.append((start, piece.translate(VISIBLE).strip() or "␣"))
            start = end
    return labels


def by_character(weights: np.ndarray, queries: Labels, keys: Labels) -> tuple[np.ndarray, list[str], list[str]]:
    """Add up the weight that a label's tokens get, and average the weight that they give."""
    for axis, labels in ((1, queries), (2, keys)):
        weights = np.add.reduceat(weights, [start for start, _ in labels], axis=axis)
    weights = (weights / weights.sum(axis=2, keepdims=True))[:, -MOST_TOKENS:, -MOST_TOKENS:]
    return weights, [text for _, text in queries[-MOST_TOKENS:]], [text for _, text in keys[-MOST_TOKENS:]]


def name_of(tokenizer: PreTrainedTokenizerFast, token: int) -> str:
    text = tokenizer.backend_tokenizer.decode([token], skip_special_tokens=False)
    return "(part of a character)" if "\ufffd" in text else text.translate(VISIBLE).replace(" ", "␣")
