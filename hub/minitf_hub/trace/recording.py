"""Running a model once more on what it wrote, with hooks that keep what each stage computes."""

import math
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from minitf_hub.errors import UserError
from minitf_hub.trace.labels import Labeller, explain_marks
from minitf_hub.trace.records import AttentionMap, Guess, Label, Stack, Step
from minitf_hub.trace.trace import Trace
from modeling_minitf import MiniTFTokenizer
from modeling_minitf.text_translation import Decoded, Generate, Translation

CANDIDATES = 5
MOST_TOKENS = 160  # of a sentence
MOST_LABELS = 64  # of a language model's text


@dataclass
class Recording:
    embeddings: dict[str, Tensor] = field(default_factory=dict)  # by stack
    sizes: dict[str, list[float]] = field(default_factory=dict)
    # By kind and layer: the query, the key, the value, the mask and the weights.
    attentions: dict[tuple[str, int], tuple[Tensor, ...]] = field(default_factory=dict)
    logits: Tensor = field(default_factory=lambda: torch.zeros(0))

    def note_size(self, stack: str, hidden: Tensor) -> None:
        self.sizes.setdefault(stack, []).append(hidden.float().square().mean().sqrt().item())

    def through_a_kernel(
        self, kind: str, layer: int, attention: nn.Module, arguments: tuple[Any, ...]
    ) -> tuple[Any, ...]:
        """The formula gets the real query, key and value, after their norms and their rotation."""
        hidden, context, *rest = arguments
        if not hasattr(context, "kernel"):
            raise UserError("This folder's own attention.py is too unlike the installed one to be traced.")
        formula = sys.modules[type(attention).__module__].eager_attention

        def kernel(module: nn.Module, *tensors: Tensor, **settings: float) -> tuple[Tensor, Tensor]:
            gathered, weights = formula(module, *tensors, **settings)
            self.attentions[kind, layer] = (*tensors, weights)
            return gathered, weights

        return hidden, context._replace(kernel=kernel), *rest

    def watch(self, name: str, stack: nn.Module, hooks: ExitStack) -> None:
        def keep_embeddings(_: nn.Module, ids: Any, embeddings: Tensor) -> None:
            self.embeddings[name] = embeddings

        blocks: Any = stack.layers
        hooks.enter_context(stack.get_submodule("embed_tokens").register_forward_hook(keep_embeddings))
        hooks.enter_context(blocks[0].register_forward_pre_hook(lambda _, given: self.note_size(name, given[0])))
        for layer, block in enumerate(blocks, 1):
            hooks.enter_context(block.register_forward_hook(lambda _, given, hidden: self.note_size(name, hidden)))
            for kind, attention in ((name, block.self_attn), ("cross", block.cross_attn)):
                if attention is not None:
                    hooks.enter_context(
                        attention.register_forward_pre_hook(partial(self.through_a_kernel, kind, layer))
                    )


@torch.no_grad()
def record(model: PreTrainedModel, **ids: list[int]) -> Recording:
    recording = Recording()
    before = model.config._attn_implementation
    with ExitStack() as hooks:
        model.set_attn_implementation("eager")  # a fused kernel never has the weights
        hooks.callback(model.set_attn_implementation, before)
        for stack in model.modules():
            if hasattr(stack, "causal"):
                recording.watch("decoder" if stack.causal else "encoder", stack, hooks)
        inputs = {name: torch.tensor([row], device=model.device) for name, row in ids.items()}
        recording.logits = model(**inputs, use_cache=False).logits[0].float()
    return recording


def starts_of(labels: Sequence[Label]) -> list[int]:
    return [0, *accumulate(len(label.ids) for label in labels)][:-1]


def last_tokens(labels: Sequence[Label]) -> list[int]:
    return [end - 1 for end in accumulate(len(label.ids) for label in labels)]


def as_array(tensor: Tensor) -> np.ndarray:
    return tensor.float().cpu().numpy()


def stack_of(recording: Recording, name: str, labels: list[Label], shown: slice = slice(None)) -> Stack:
    embeddings = recording.embeddings[name]
    vectors = as_array(embeddings[0, last_tokens(labels)])
    return Stack(name, labels[shown], tuple(embeddings.shape), vectors[shown], recording.sizes[name])


def maps_of(
    recording: Recording, kind: str, queries: list[Label], keys: list[Label], shown: slice = slice(None)
) -> list[AttentionMap]:
    """A label gets the sum of its tokens' weights, and gives their mean. Its vectors are those of its last token."""

    def by_label(matrix: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.add.reduceat(matrix, starts_of(queries), axis=-2), starts_of(keys), axis=-1)

    maps = []
    tokens_in_row = np.array([[len(label.ids)] for label in queries], dtype=np.float32)
    for (found, layer), (query, key, value, mask, weights) in recording.attentions.items():
        if found != kind:
            continue
        group = query.shape[1] // key.shape[1]  # query heads that share a key and a value
        allowed = as_array((mask > -1e4).expand(1, 1, *weights.shape[2:])[0, 0])
        attention_map = AttentionMap(
            kind=kind,
            layer=layer,
            queries=[label.text for label in queries[shown]],
            keys=[label.text for label in keys[shown]],
            shapes=(tuple(query.shape), tuple(key.shape), tuple(value.shape)),
            query=as_array(query[0, :, last_tokens(queries)[shown]]),
            key=as_array(key[0, :, last_tokens(keys)[shown]]).repeat(group, axis=0),
            value=as_array(value[0, :, last_tokens(keys)[shown]]).repeat(group, axis=0),
            allowed=(by_label(allowed) > 0)[shown, shown],
            weights=(by_label(as_array(weights[0])) / tokens_in_row)[:, shown, shown],
        )
        maps.append(attention_map)
    return maps


def steps_of(
    labeller: Labeller, logits: Tensor, output: list[int], rows: Sequence[int], beams: Sequence[list[Guess]] = ()
) -> list[Step]:
    """The last of the logits are those from which the output was chosen."""
    probabilities = logits[len(logits) - len(output) :].softmax(dim=-1)
    shares, candidates = probabilities.topk(min(CANDIDATES, probabilities.shape[-1]))
    steps = []
    for at, token in enumerate(output):
        likeliest = list(map(Guess, map(labeller.guess, candidates[at].tolist()), shares[at].tolist()))
        surviving = beams[at] if at < len(beams) else []
        steps.append(Step(labeller.guess(token), likeliest, surviving, labeller.text(output[: at + 1]), rows[at]))
    return steps


def rows_of(labels: Sequence[Label]) -> list[int]:
    """For each token, the number of its label."""
    return [number for number, label in enumerate(labels) for _ in label.ids]


class BeamWatcher:
    """A logits processor that changes nothing. At each step it is shown the beams that have survived the one before."""

    def __init__(self) -> None:
        self.steps: list[dict[tuple[int, ...], float]] = []  # each beam's tokens and log-probability
        self.next_scores: dict[tuple[int, ...], Tensor] = {}

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        beams = [tuple(row[1:]) for row in input_ids.tolist()]
        totals = dict.fromkeys(beams, 0.0)
        if self.next_scores:
            totals = {beam: self.next_scores[beam[:-1]][beam[-1]].item() for beam in beams}
            self.steps.append(totals)
        self.next_scores = {beam: totals[beam] + row for beam, row in zip(beams, scores, strict=True)}
        return scores

    def guesses(self, labeller: Labeller) -> list[list[Guess]]:
        return [[Guess(labeller.text(beam), math.exp(total)) for beam, total in step.items()] for step in self.steps]


def trace_translation(
    model: PreTrainedModel,
    tokenizer: MiniTFTokenizer,
    text: str,
    translation: Translation,
    search: Callable[..., Generate],
) -> Trace:
    """Of the very tokens that the translation was made from. `search` runs again only to show its beams."""
    decoded = piece_to_draw(translation)
    output = decoded.chosen.ids
    typed = decoded.piece.source
    piece = decoded.piece if tokenizer.marks else None
    source_labeller = Labeller(tokenizer.source, piece, dict(zip(map(ord, tokenizer.fold(typed)), typed, strict=True)))
    labeller = Labeller(tokenizer, piece)

    decoder_input = [model.config.decoder_start_token_id, *output[:-1]]
    recording = record(model, input_ids=decoded.source_ids, decoder_input_ids=decoder_input)
    source = source_labeller.labels(decoded.source_ids)
    read = labeller.labels(decoder_input)
    written = labeller.labels(output)  # a decoder's row is named after the token that it goes on to write

    watcher = BeamWatcher()
    candidates = []
    if len(decoded.candidates) > 1:
        search(logits_processor=[watcher])([decoded.source_ids])
        for ids, mean in decoded.candidates:
            finished = labeller.text([token for token in ids if token != tokenizer.eos_token_id])
            candidates.append(Guess(finished, math.exp(mean)))

    notes = [warning[0].upper() + warning[1:] for warning in translation.warnings]
    if len(translation.decoded) > 1:
        notes.append(f"The text went to the model in {len(translation.decoded)} pieces. This follows one: {typed}")
    if piece:
        notes += explain_marks(piece.spans, [tokenizer.sign_of(span.kind) for span in piece.spans])
    return Trace(
        text=text,
        output=translation.text,
        notes=notes,
        stacks=[stack_of(recording, "encoder", source), stack_of(recording, "decoder", read)],
        maps=[
            *maps_of(recording, "encoder", source, source),
            *maps_of(recording, "decoder", written, read),
            *maps_of(recording, "cross", written, source),
        ],
        steps=steps_of(labeller, recording.logits, output, rows_of(written), watcher.guesses(labeller)),
        candidates=candidates,
    )


def piece_to_draw(translation: Translation) -> Decoded:
    if not translation.decoded:
        raise UserError("Nothing in this text goes to the model, so there is nothing to follow. Give it a sentence.")
    short_enough = [each for each in translation.decoded if len(each.source_ids) <= MOST_TOKENS]
    if not short_enough:
        raise UserError(f"A trace takes a sentence of at most {MOST_TOKENS} tokens. Shorten it.")
    return max(short_enough, key=lambda each: len(each.source_ids))


def trace_generation(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, text: str, prompt: list[int], output: list[int]
) -> Trace:
    longest = min(model.config.max_position_embeddings, 8 * MOST_LABELS)
    ids = [*prompt, *output[:-1]][-longest:]
    recording = record(model, input_ids=ids)
    labeller = Labeller(tokenizer)
    labels = labeller.labels(ids)

    shown = slice(-MOST_LABELS, None)
    rows = rows_of(labels[shown])
    chosen = output[-len(rows) :]
    steps = steps_of(labeller, recording.logits, chosen, rows[-len(chosen) :])
    notes = []
    if len(rows) < (total := len(prompt) + len(output) - 1):
        notes.append(f"Only the last {len(rows)} of the {total:,} tokens are drawn.")
    stacks = [stack_of(recording, "decoder", labels, shown)]
    maps = maps_of(recording, "decoder", labels, labels, shown)
    return Trace(text, tokenizer.decode(output, skip_special_tokens=True), notes, stacks, maps, steps, [])
