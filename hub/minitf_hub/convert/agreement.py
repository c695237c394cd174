"""How closely an export follows its original: the original generates a few texts, and both score them."""

from typing import NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerFast

from minitf_hub.generating.prompts import encode_prompt
from minitf_hub.generating.sampling import GREEDY, beam_options
from minitf_hub.translating.ctranslate2 import CTranslate2Model
from modeling_minitf.sentences import split_sentences

LENGTH = 24  # tokens
SENTENCES = {
    "zh": "我们明天去图书馆。你喜欢喝茶吗？他的房间很小。昨天下了一整天的雨。请把门关上。我不知道她住在哪里。",
    "en": "We are going to the library. Do you like tea? His room is small. It rained all day. Please close the door.",
}


class Case(NamedTuple):
    input_ids: list[int]  # a source, or a prompt
    output_ids: list[int]  # the original's greedy output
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


def trial_for(model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast) -> list[Case]:
    pairs = [(input_ids, greedy(model, input_ids)) for input_ids in inputs_for(model, tokenizer)]
    return [Case(*pair, token_scores(model, *pair)) for pair in pairs]


def compare(model: PreTrainedModel, trial: list[Case]) -> Agreement:
    moves = torch.cat([token_scores(model, case.input_ids, case.output_ids) - case.scores for case in trial]).abs()
    same = sum(greedy(model, case.input_ids) == case.output_ids for case in trial)
    return Agreement(same, len(trial), moves.mean().item(), moves.max().item())


def inputs_for(model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast) -> list[list[int]]:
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


def greedy(model: PreTrainedModel, input_ids: list[int]) -> list[int]:
    ids, start = torch.tensor([input_ids]), 1 if model.config.is_encoder_decoder else len(input_ids)
    limit = {"max_length": min(start + LENGTH, model.config.max_position_embeddings), "max_new_tokens": None}
    plain = GREEDY.options() | beam_options(1)
    return model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **limit, **plain)[0, start:].tolist()


@torch.no_grad()
def token_scores(model: PreTrainedModel, input_ids: list[int], output_ids: list[int]) -> Tensor:
    if not model.config.is_encoder_decoder:
        logits = model(input_ids=torch.tensor([input_ids + output_ids[:-1]])).logits[0, -len(output_ids) :]
    elif isinstance(model, CTranslate2Model):
        return torch.tensor(model.score(input_ids, output_ids))
    else:
        logits = model(input_ids=torch.tensor([input_ids]), labels=torch.tensor([output_ids])).logits[0]
    return logits.float().log_softmax(-1)[range(len(output_ids)), output_ids]


def random_inputs(config: PreTrainedConfig, device: torch.device) -> dict[str, Tensor]:
    """Some fixed random tokens. The last input is the one that the causal stack reads."""
    generator, shape = torch.Generator().manual_seed(0), (4, min(12, config.max_position_embeddings))
    sizes = {"input_ids": config.vocab_size}
    if config.is_encoder_decoder:
        sizes = {"input_ids": config.source_vocab_size, "decoder_input_ids": config.vocab_size}
    return {name: torch.randint(size, shape, generator=generator).to(device) for name, size in sizes.items()}


@torch.no_grad()
def probe(model: PreTrainedModel) -> Tensor:
    return model(**random_inputs(model.config, model.device)).logits
