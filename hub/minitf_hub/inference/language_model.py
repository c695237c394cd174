"""What `load` returns for a language model."""

import secrets
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from minitf_hub.console import say
from minitf_hub.errors import UserError
from minitf_hub.inference.conversation import Conversation
from minitf_hub.inference.engine import RunningModel
from minitf_hub.inference.generation import Show, generate
from minitf_hub.inference.prompts import Message, add_chat_template, encode_prompt
from minitf_hub.inference.sampling import GREEDY, SAMPLED
from minitf_hub.inference.trace import Trace, check_traceable


class LanguageModel(RunningModel):
    """`generate` and `chat` take `temperature`, `top_k`, `top_p`, `max_new_tokens`, and a `seed` to repeat a text."""

    def generate(self, prompt: str = "", *, seed: int | None = None, show: Show = len, **sampling: Any) -> str:
        """The text that follows the prompt. `show` is given each piece of it as it comes."""
        set_seed(seed)
        ids, context = encode_prompt(self.tokenizer, prompt), self.model.config.max_position_embeddings
        if len(ids) >= context:
            say(f"The prompt has {len(ids):,} tokens and the model's context {context:,}, so it sees only the end.")
        return generate(self.engine, ids, replace(SAMPLED, **sampling), show).text

    def explain(self, text: str) -> Trace:
        """Where each attention head looks while the model reads the text. A notebook shows it as a picture."""
        from minitf_hub.inference.tracing import trace_generation

        self.saved.refuse_if_exported("explain")
        ids = encode_prompt(self.tokenizer, text)
        check_traceable(text, ids, self.model.config.max_position_embeddings)
        return trace_generation(self.model, self.tokenizer, ids, [])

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


def set_seed(seed: int | None) -> None:
    """Of the engines that are in use. CTranslate2 takes only the one that it has at its first sample."""
    if seed is not None and not 0 <= seed < 2**32:
        raise UserError(f"--seed is {seed}, but must be from 0 to {2**32 - 1}.")
    for engine, setter in (("torch", "manual_seed"), ("ctranslate2", "set_random_seed")):
        if library := sys.modules.get(engine):
            getattr(library, setter)(secrets.randbits(32) if seed is None else seed)
