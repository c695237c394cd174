"""What a model writes for a few fixed inputs, for the report and the doctor."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from minitf_hub.load import beam_options
from minitf_hub.prompts import encode_chat
from minitf_hub.writing import Sampling, encode_prompt, write
from modeling_minitf.translation import generate_with, translate

SLACK = 32  # tokens that an output may take beyond twice its reference


class Answer(NamedTuple):
    question: str
    text: str
    overran: bool


def answer(model: Any, tokenizer: Any, questions: Sequence[Any]) -> list[Answer]:
    """A question is a source and its reference, a conversation with its last answer, or the start of a text."""
    context = model.config.max_position_embeddings
    if model.config.is_encoder_decoder:
        longest = max(len(tokenizer(text_target=reference)["input_ids"]) for _, reference in questions)
        greedy = beam_options(1) | {"max_length": min(context, 2 * longest + SLACK)}
        sources = [source for source, _ in questions]
        written = translate(sources, tokenizer, generate_with(model, tokenizer, **greedy))
        return [Answer(source, each.text, not each.finished) for source, each in zip(sources, written, strict=True)]
    return [(go_on if isinstance(question, str) else reply)(model, tokenizer, question) for question in questions]


def go_on(model: Any, tokenizer: Any, start: str) -> Answer:
    torch.manual_seed(0)
    sampling = Sampling(temperature=0.8, top_p=0.95, max_new_tokens=SLACK)
    return Answer(start, write(model, tokenizer, encode_prompt(tokenizer, start), sampling).text, overran=False)


def reply(model: Any, tokenizer: Any, messages: Sequence[Any]) -> Answer:
    prompt = encode_chat(tokenizer, messages[:-1], to_answer=True)
    usual = len(encode_chat(tokenizer, messages)) - len(prompt)
    room = min(2 * usual + SLACK, model.config.max_position_embeddings - len(prompt))
    written = write(model, tokenizer, prompt, Sampling(max_new_tokens=room))
    return Answer(messages[-2]["content"], written.text.strip(), not written.finished)
