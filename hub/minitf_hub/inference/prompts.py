"""From a user's text or a conversation to a language model's tokens. Text that spells a special token stays text."""

import re
from collections.abc import Sequence

from jinja2 import TemplateError
from tokenizers import models
from transformers import PreTrainedTokenizerFast

from minitf_hub.errors import UserError, first_line

Message = dict[str, str]  # `role` and `content`

REASONING = "reasoning_content"  # the key of what the assistant thought before it answered
SEAM = "\ufdd0"  # Unicode reserves it for a program's own use

# Neither template adds a token: pretraining has taught the one that ends a document, and LoRA couldn't teach another.
# `generation` marks what the model learns to write, for trainers such as trl's.
WITH_ROLES = (
    "{% for message in messages %}{{ message.role | capitalize }}:{% if message.role == 'assistant' %}"
    "{% generation %}{{ ' ' + message.content + eos_token }}{% endgeneration %}"
    "{% else %}{{ ' ' + message.content + '\\n' }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
BARE = (
    "{% for message in messages %}{% if message.role == 'assistant' %}"
    "{% generation %}{{ message.content + eos_token }}{% endgeneration %}"
    "{% else %}{{ message.content + eos_token }}{% endif %}{% endfor %}"
)


def add_chat_template(tokenizer: PreTrainedTokenizerFast) -> None:
    """Name the speakers only if the model knows the words. BPE makes a word one token only if the corpus had it."""
    if not tokenizer.chat_template:
        vocabulary = tokenizer.get_vocab()
        known = all(any(space + word in vocabulary for space in ("", "Ġ", "▁")) for word in ("User", "Assistant"))
        tokenizer.chat_template = WITH_ROLES if known else BARE
    tokenizer.sanitize_control_tokens = True  # for those who call apply_chat_template themselves


def missing_characters(tokenizer: PreTrainedTokenizerFast, text: str) -> list[str]:
    """Only a character vocabulary can lack any."""
    backend = tokenizer.backend_tokenizer
    if not isinstance(backend.model, models.WordLevel):
        return []
    return [character for character in dict.fromkeys(text) if backend.token_to_id(character) is None]


def check_characters(tokenizer: PreTrainedTokenizerFast, text: str) -> None:
    if missing := missing_characters(tokenizer, text):
        named = ", ".join(f"{character!r} (U+{ord(character):04X})" for character in missing[:20])
        raise UserError(
            f"This model's vocabulary is the characters of its training text, which lack {named}. "
            "Leave those out, or use a model that was trained with --tokenizer bpe."
        )


def encode_texts(tokenizer: PreTrainedTokenizerFast, texts: Sequence[str], framed: bool = False) -> list[list[int]]:
    """`framed` adds what the tokenizer puts around any text, such as Llama's first token."""
    check_characters(tokenizer, "".join(texts))
    return encode_quickly(tokenizer, texts, framed)


def encode_quickly(tokenizer: PreTrainedTokenizerFast, texts: Sequence[str], framed: bool) -> list[list[int]]:
    """Through the backend, which can skip the offsets. Each call through transformers sets its options anew."""
    backend = tokenizer.backend_tokenizer
    backend.no_padding()
    backend.no_truncation()
    backend.encode_special_tokens = True
    return [each.ids for each in backend.encode_batch_fast(list(texts), add_special_tokens=framed)]


def encode_chat(
    tokenizer: PreTrainedTokenizerFast, messages: Sequence[Message], to_answer: bool = False, think: bool = False
) -> list[int]:
    """`to_answer` adds the opening of the assistant's turn, and `think` lets a model that can reason do so first.

    Where a message spells a special token, the text is encoded in two parts that meet inside that spelling. Other
    added tokens, such as Qwen3's `</think>`, are ordinary words of a message.
    """
    check_characters(tokenizer, "".join(message["content"] for message in messages))
    added = tokenizer.added_tokens_decoder.values()
    special = [token.content for token in added if token.special and len(token.content) > 1]
    spelled = re.compile("|".join(f"{re.escape(token[0])}(?={re.escape(token[1:])})" for token in special) or "(?!)")
    marked = [
        message | {key: spelled.sub(rf"\g<0>{SEAM}", message[key]) for key in ("content", REASONING) if key in message}
        for message in messages
    ]
    try:
        text = tokenizer.apply_chat_template(
            marked, add_generation_prompt=to_answer, enable_thinking=think, tokenize=False
        )
    except TemplateError as error:
        raise UserError(f"The model's chat template refuses the conversation: {first_line(error)}.") from None
    parts = tokenizer(text.split(SEAM), add_special_tokens=False, split_special_tokens=False, verbose=False)
    return [token for part in parts["input_ids"] for token in part]


def encode_prompt(tokenizer: PreTrainedTokenizerFast, prompt: str) -> list[int]:
    """With no prompt, the model starts a document: in training, each came after the end of another."""
    return encode_texts(tokenizer, [prompt], framed=True)[0] or [tokenizer.eos_token_id]
