"""What `load` returns for a language model, and a conversation that stays within the model's context."""

import secrets
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from minitf_hub import load
from minitf_hub.console import say
from minitf_hub.errors import UserError, command
from minitf_hub.generating.generate import Show, generate
from minitf_hub.generating.prompts import Message, add_chat_template, encode_chat, encode_prompt
from minitf_hub.generating.retrieval import Passage, with_passages
from minitf_hub.generating.sampling import GREEDY, SAMPLED, Sampling
from minitf_hub.loaded import Loaded

ANSWER_SHARE = 4  # history and passages leave at least a quarter of the context for the answer


class LanguageModel(Loaded):
    """`generate` and `chat` take `temperature`, `top_k`, `top_p`, `max_new_tokens`, and a `seed` to repeat a text."""

    def generate(self, prompt: str = "", *, seed: int | None = None, show: Show = len, **sampling: Any) -> str:
        """The text that follows the prompt. `show` is given each piece of it as it comes."""
        set_seed(seed)
        ids, context = encode_prompt(self.tokenizer, prompt), self.model.config.max_position_embeddings
        if len(ids) >= context:
            say(f"The prompt has {len(ids):,} tokens and the model's context {context:,}, so it sees only the end.")
        return generate(self.model, self.tokenizer, ids, replace(SAMPLED, **sampling), show).text

    def add_chat_template(self) -> None:
        """Give the tokenizer the one that `--recipe instruct` would, unless it has one, for another trainer's use."""
        add_chat_template(self.tokenizer)

    def chat(
        self,
        message: str,
        history: Sequence[Message] = (),
        *,
        seed: int | None = None,
        think: bool = False,
        **sampling: Any,
    ) -> str:
        """The answer. `history` holds the earlier turns, each with its `role` and `content`."""
        set_seed(seed)
        return Conversation(self, history, think).reply(message, replace(GREEDY, **sampling)).text


def load_language_model(name: str, **options: Any) -> LanguageModel:
    if not isinstance(loaded := load(name, **options), LanguageModel):
        raise UserError(f"{name} is a translator, and this command needs a language model. Use translate.")
    return loaded


def set_seed(seed: int | None) -> None:
    """Of the engines that are in use. CTranslate2 takes only the one that it has at its first sample."""
    if seed is not None and not 0 <= seed < 2**32:
        raise UserError(f"--seed is {seed}, but must be from 0 to {2**32 - 1}.")
    for engine, setter in (("torch", "manual_seed"), ("ctranslate2", "set_random_seed")):
        if library := sys.modules.get(engine):
            getattr(library, setter)(secrets.randbits(32) if seed is None else seed)


class Reply(NamedTuple):
    text: str
    finished: bool
    sources: Sequence[Passage]  # those that fitted into the prompt
    forgotten: int  # how many of the oldest exchanges were dropped to make room
    prompt: list[int]
    ids: list[int]


class Conversation:
    def __init__(self, loaded: Loaded, history: Sequence[Message] = (), think: bool = False) -> None:
        if not loaded.tokenizer.chat_template:
            teach = command("minitf", "train", "--recipe", "instruct", "--from", loaded.name, "--data", "FILE")
            raise UserError(
                f"{loaded.name} was only pretrained: it continues a text, and hasn't learned to answer. "
                f"Use `minitf generate`, or teach it on instructions first:\n  {teach}"
            )
        self.model, self.tokenizer, self.history = loaded.model, loaded.tokenizer, list(history)
        self.think = think
        self.context = loaded.model.config.max_position_embeddings

    def reply(self, message: str, sampling: Sampling, passages: Sequence[Passage] = (), show: Show = len) -> Reply:
        prompt, history, passages = self.fit(message, passages, sampling.max_new_tokens)
        room = replace(sampling, max_new_tokens=min(sampling.max_new_tokens, self.context - len(prompt)))
        begun = False

        def show_from_first_word(piece: str) -> None:
            nonlocal begun
            if piece := piece if begun else piece.lstrip():
                begun = True
                show(piece)

        generation = generate(self.model, self.tokenizer, prompt, room, show_from_first_word)
        text = generation.text.strip()
        forgotten = count_exchanges(self.history) - count_exchanges(history)
        self.history = [*history, {"role": "user", "content": message}, {"role": "assistant", "content": text}]
        return Reply(text, generation.finished, passages, forgotten, prompt, generation.ids)

    def fit(
        self, message: str, passages: Sequence[Passage], wanted: int
    ) -> tuple[list[int], list[Message], Sequence[Passage]]:
        """The prompt, and what is in it. The oldest exchanges give way first, and then the least relevant passages."""
        history, limit = self.history, self.context - min(wanted, self.context // ANSWER_SHARE)

        def encode(turns: list[Message], shown: Sequence[Passage]) -> list[int]:
            asked = {"role": "user", "content": with_passages(message, shown)}
            return encode_chat(self.tokenizer, [*turns, asked], to_answer=True, think=self.think)

        passages = [passage for passage in passages if len(encode([], [passage])) <= limit]
        prompt = encode(history, passages)
        while len(prompt) > limit:
            if (shorter := without_oldest_exchange(history)) != history:
                history = shorter
            elif passages:
                passages = passages[:-1]
            else:
                break
            prompt = encode(history, passages)
        if len(prompt) >= self.context:
            raise UserError(
                f"The message takes {len(prompt):,} tokens, and this model's context of {self.context:,} has to hold "
                "the answer too. Shorten it."
            )
        return prompt, history, passages


def count_exchanges(history: Sequence[Message]) -> int:
    return sum(message["role"] == "user" for message in history)


def without_oldest_exchange(history: list[Message]) -> list[Message]:
    """System messages stay, and the rest begins with a user's turn."""
    spoken = [at for at, message in enumerate(history) if message["role"] != "system"]
    next_question = next((at for at in spoken[1:] if history[at]["role"] == "user"), len(history))
    return [message for at, message in enumerate(history) if at >= next_question or message["role"] == "system"]
