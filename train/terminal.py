"""What the commands that write text share: their arguments in, and the model's text out."""

import re

import torch

from minitf_hub.errors import UserError
from minitf_hub.writing import Sampling
from minitf_train.options import Chat, Generate

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def from_argument(text: str) -> str:
    """Under an ASCII locale, Python hands over the bytes of an argument as surrogates."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


def show(piece: str) -> None:
    """A model can write any byte, and a terminal would obey the control characters among them."""
    print(CONTROL.sub("", piece), end="", flush=True)


def sampling_from(options: Generate | Chat) -> Sampling:
    if options.seed is None:
        torch.seed()
    elif 0 <= options.seed < 2**32:
        torch.manual_seed(options.seed)
    else:
        raise UserError(f"--seed is {options.seed}, but must be from 0 to {2**32 - 1}.")
    return Sampling(options.temperature, options.top_k, options.top_p, options.max_new_tokens)
