"""A conversation that stays within the model's context."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from minitf_hub.errors import UserError, command
from minitf_hub.inference.engine import RunningModel
from minitf_hub.inference.generation import Show, generate
from minitf_hub.inference.prompts import Message, encode_chat
from minitf_hub.inference.retrieval import Passage, with_passages
from minitf_hub.inference.sampling import Sampling

ANSWER_SHARE = 4  # history and passages leave at least a quarter of the context for the answer


class Reply(NamedTuple):
    text: str
    finished: bool
    sources: Sequence[Passage]  # those that fitted into the prompt
    forgotten: int  # how many of the oldest exchanges were dropped to make room
    prompt: list[int]
    ids: list[int]


class Conversation:
    def __init__(self, loaded: RunningModel, history: Sequence[Message] = (), think: bool = False) -> None:
        if not loaded.tokenizer.chat_template:
            teach = command("minitf", "train", "--recipe", "instruct", "--from", loaded.name, "--data", "FILE")
            raise UserError(
                f"{loaded.name} was only pretrained: it continues a text, and hasn't learned to answer. "
                f"Use `minitf generate`, or teach it on instructions first:\n  {teach}"
            )
        self.engine, self.tokenizer, self.history = loaded.engine, loaded.tokenizer, list(history)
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

        generation = generate(self.engine, prompt, room, show_from_first_word)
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
