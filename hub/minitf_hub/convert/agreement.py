"""How closely an export follows its original: the original generates a few texts, and both score them."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel

from minitf_hub.inference.engine import Engine
from minitf_hub.inference.prompts import encode_prompt
from minitf_hub.inference.sampling import GREEDY, beam_options
from minitf_hub.languages import primary
from minitf_hub.store.kinds import LANGUAGE_MODEL, TRANSLATOR, Kind, kind_of_model
from modeling_minitf.text_sentences import split_sentences

LENGTH = 24  # tokens
SENTENCES = {
    "zh": "我们明天去图书馆。你喜欢喝茶吗？他的房间很小。昨天下了一整天的雨。请把门关上。我不知道她住在哪里。",
    "en": "We are going to the library. Do you like tea? His room is small. It rained all day. Please close the door.",
}


class Case(NamedTuple):
    input_ids: list[int]  # a source, or a prompt
    output_ids: list[int]  # the original's greedy output
    scores: list[float]  # the original's log-probability of each of those tokens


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


class TranslatorTrial:
    def inputs(self, engine: Engine, length: int) -> list[list[int]]:
        """For a language that we have no sentences of, they are noise."""
        tokenizer = engine.tokenizer
        if text := SENTENCES.get(primary(tokenizer.source_lang or "")):
            return [tokenizer.encode(sentence, truncation=True) for sentence in split_sentences(text)]
        return torch.randint(3, engine.model.config.source_vocab_size, (6, length)).tolist()

    def greedy(self, engine: Engine, source: list[int]) -> list[int]:
        search = engine.search(**greedy_options(engine, 1))
        [[best]] = search([source])
        return best.ids

    def scores(self, engine: Engine, source: list[int], target: list[int]) -> list[float]:
        return engine.score([source], [target])[0]


class LanguageModelTrial:
    def inputs(self, engine: Engine, length: int) -> list[list[int]]:
        """The model makes up its own."""
        start = encode_prompt(engine.tokenizer, "")
        options = {"do_sample": True, "min_new_tokens": length, "max_new_tokens": length, "max_length": None}
        return [engine.complete(start, lambda _: None, **options) for _ in range(4)]

    def greedy(self, engine: Engine, prompt: list[int]) -> list[int]:
        return engine.complete(prompt, lambda _: None, **greedy_options(engine, len(prompt)))

    @torch.no_grad()
    def scores(self, engine: Engine, prompt: list[int], output: list[int]) -> list[float]:
        logits = engine.model(input_ids=torch.tensor([prompt + output[:-1]])).logits[0, -len(output) :]
        return logits.float().log_softmax(dim=-1)[range(len(output)), output].tolist()


TRIALS: dict[Kind, TranslatorTrial | LanguageModelTrial] = {
    TRANSLATOR: TranslatorTrial(),
    LANGUAGE_MODEL: LanguageModelTrial(),
}


def greedy_options(engine: Engine, given_tokens: int) -> dict[str, Any]:
    longest = min(given_tokens + LENGTH, engine.model.config.max_position_embeddings)
    return GREEDY.options() | beam_options(1) | {"max_length": longest, "max_new_tokens": None}


def cases_of(original: Engine) -> list[Case]:
    config = original.model.config
    trial = TRIALS[kind_of_model(config)]
    torch.manual_seed(0)
    cases = []
    for input_ids in trial.inputs(original, length=max(2, min(8, config.max_position_embeddings // 2))):
        output_ids = trial.greedy(original, input_ids)
        cases.append(Case(input_ids, output_ids, trial.scores(original, input_ids, output_ids)))
    return cases


def compare(export: Engine, cases: list[Case]) -> Agreement:
    trial = TRIALS[kind_of_model(export.model.config)]
    moves: list[float] = []
    for case in cases:
        scores = trial.scores(export, case.input_ids, case.output_ids)
        moves += [abs(ours - theirs) for ours, theirs in zip(scores, case.scores, strict=True)]
    same = sum(trial.greedy(export, case.input_ids) == case.output_ids for case in cases)
    return Agreement(same, len(cases), float(np.mean(moves)), float(np.max(moves)))


def random_inputs(config: PreTrainedConfig, device: torch.device) -> dict[str, Tensor]:
    """Some fixed random tokens. The last input is the one that the causal stack reads."""
    generator, shape = torch.Generator().manual_seed(0), (4, min(12, config.max_position_embeddings))
    sizes = {name: getattr(config, size) for name, size in kind_of_model(config).inputs.items()}
    return {name: torch.randint(size, shape, generator=generator).to(device) for name, size in sizes.items()}


@torch.no_grad()
def probe(model: PreTrainedModel) -> Tensor:
    return model(**random_inputs(model.config, model.device)).logits
