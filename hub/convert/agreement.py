"""How closely an export follows its original: the original writes a few texts, and both score them."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from minitf_hub.engine import Engine
from minitf_hub.load import beam_options
from minitf_hub.writing import Sampling, encode_prompt
from modeling_minitf.sentences import split_sentences

LENGTH = 24  # tokens
SENTENCES = {
    "zh": "我们明天去图书馆。你喜欢喝茶吗？他的房间很小。昨天下了一整天的雨。请把门关上。我不知道她住在哪里。",
    "en": "We are going to the library. Do you like tea? His room is small. It rained all day. Please close the door.",
}


class Case(NamedTuple):
    given: list[int]  # a source, or a prompt
    written: list[int]  # the original's greedy output
    scores: Tensor  # the original's log-probability of each of those tokens


class Agreement(NamedTuple):
    same: int
    cases: int
    mean: float
    largest: float

    def __str__(self) -> str:
        return (
            f"{self.same} of {self.cases} greedy outputs are the same as the original's. A token's log-probability "
            f"moves by {self.mean:.1g} on average, and {self.largest:.1g} at most."
        )


def trial_for(model: Any, tokenizer: Any) -> list[Case]:
    outputs = [(given, greedy(model, given)) for given in inputs_for(model, tokenizer)]
    return [Case(given, written, token_scores(model, given, written)) for given, written in outputs]


def compare(model: Any, trial: list[Case]) -> Agreement:
    moves = torch.cat([token_scores(model, case.given, case.written) - case.scores for case in trial]).abs()
    same = sum(greedy(model, case.given) == case.written for case in trial)
    return Agreement(same, len(trial), moves.mean().item(), moves.max().item())


def inputs_for(model: Any, tokenizer: Any) -> list[list[int]]:
    """A language model makes up its own. A translator from a language that we have no sentences of gets noise."""
    torch.manual_seed(0)
    length = max(2, min(8, model.config.max_position_embeddings // 2))
    if not model.config.is_encoder_decoder:
        start = torch.tensor([encode_prompt(tokenizer, "")] * 4)
        options = {"do_sample": True, "min_new_tokens": length, "max_new_tokens": length, "max_length": None}
        return model.generate(input_ids=start, attention_mask=torch.ones_like(start), **options)[:, 1:].tolist()
    if text := SENTENCES.get((tokenizer.source_lang or "").split("-")[0]):
        return [tokenizer.encode(sentence, truncation=True) for sentence in split_sentences(text)]
    return torch.randint(3, model.config.source_vocab_size, (6, length)).tolist()


def greedy(model: Any, given: list[int]) -> list[int]:
    ids, start = torch.tensor([given]), 1 if model.config.is_encoder_decoder else len(given)
    limit = {"max_length": min(start + LENGTH, model.config.max_position_embeddings), "max_new_tokens": None}
    plain = Sampling().options() | beam_options(1)
    return model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **limit, **plain)[0, start:].tolist()


@torch.no_grad()
def token_scores(model: Any, given: list[int], written: list[int]) -> Tensor:
    if not model.config.is_encoder_decoder:
        logits = model(input_ids=torch.tensor([given + written[:-1]])).logits[0, -len(written) :]
    elif isinstance(model, Engine):
        return model.score(given, written)
    else:
        logits = model(input_ids=torch.tensor([given]), labels=torch.tensor([written])).logits[0]
    return logits.float().log_softmax(-1)[range(len(written)), written]
