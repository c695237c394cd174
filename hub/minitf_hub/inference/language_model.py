"""What `load` returns for a language model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from minitf_hub.console import say
from minitf_hub.inference.conversation import Conversation
from minitf_hub.inference.engine import RunningModel
from minitf_hub.inference.generation import Show, generate
from minitf_hub.inference.prompts import Message, add_chat_template, encode_prompt
from minitf_hub.inference.sampling import GREEDY, SAMPLED, set_seed

if TYPE_CHECKING:
    from minitf_hub.trace.trace import Trace

TRACED_TOKENS = 6


class LanguageModel(RunningModel):
    """`generate` and `chat` take `temperature`, `top_k`, `top_p`, `max_new_tokens`, and a `seed` to repeat a text."""

    def generate(self, prompt: str = "", *, seed: int | None = None, show: Show = len, **sampling: Any) -> str:
        """The text that follows the prompt. `show` is given each piece of it as it comes."""
        set_seed(seed)
        ids, context = encode_prompt(self.tokenizer, prompt), self.model.config.max_position_embeddings
        if len(ids) >= context:
            say(f"The prompt has {len(ids):,} tokens and the model's context {context:,}, so it sees only the end.")
        return generate(self.engine, ids, replace(SAMPLED, **sampling), show).text

    def explain(self, text: str) -> "Trace":
        """The text's whole way through the model, and that of the likeliest few tokens after it."""
        from minitf_hub.trace.recording import trace_generation

        self.check_traceable(text)
        prompt = encode_prompt(self.tokenizer, text)
        generation = generate(self.engine, prompt, replace(GREEDY, max_new_tokens=TRACED_TOKENS))
        return trace_generation(self.model, self.tokenizer, text, prompt, generation.ids)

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
