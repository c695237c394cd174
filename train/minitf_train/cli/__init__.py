"""The table of `minitf` commands, and the one place where errors become messages."""

import io
import logging
import os
import sys
from collections.abc import Sequence
from difflib import get_close_matches
from importlib import import_module
from importlib.metadata import version
from keyword import iskeyword

from minitf_hub.errors import MainProcessFailed, UserError, is_disk_full, is_out_of_memory

# Each has its flags in flags.py, and its `run` in a file of its name, which is imported only after the flags are read.
COMMANDS = {
    "train": "train a translator or a language model, or fine-tune one",
    "data": "show what is read from your files, and what is dropped",
    "translate": "translate texts, a file or standard input",
    "generate": "continue a text with a language model",
    "chat": "talk to a language model, or ask it about your documents",
    "evaluate": "score a model on your data",
    "doctor": "say what is wrong with a run, and what to change",
    "compare": "lay runs side by side, and say whether they really differ",
    "sweep": "train a grid of settings with several seeds",
    "exercises": "write a Transformer's functions yourself, and check them",
    "explain": "follow one text through a model",
    "demo": "try a model in the browser",
    "serve": "serve translators through LibreTranslate's API",
    "import": "turn a Marian, GPT-2 or Llama-family checkpoint into a MiniTF folder",
    "push": "upload a model or an adapter to the Hugging Face Hub",
    "export": "merge an adapter, quantize a model, or convert it for another engine",
}
LISTING = "".join(f"  {name:<11}{summary}\n" for name, summary in COMMANDS.items())
USAGE = f"usage: minitf COMMAND [--help]\n       minitf --version\n\n{LISTING}\nStart with: minitf train"
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # whatever the locale or code page
    # Where torchao is installed, transformers imports it, and it complains of GPU kernels that a CPU doesn't need.
    for name in ("torchao", "torch.utils._pytree"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        run(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except UserError as error:
        return fail(str(error))
    except MainProcessFailed:
        return 0  # a failure here would get the main process killed before it has said why
    except KeyboardInterrupt as interruption:
        return fail(str(interruption) or "Interrupted.", INTERRUPTED)
    except BrokenPipeError:  # as in `minitf translate ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush fails too
        return 1
    except Exception as error:
        if is_disk_full(error):
            return fail("The disk is full. Free some space, and try again.")
        if is_out_of_memory(error):
            return fail("Out of memory. Try fewer --beams, a shorter text, a smaller model, or on a GPU --device cpu.")
        if not isinstance(error, OSError) or error.filename is None:
            raise
        return fail(f"{error.filename}: {error.strerror}.")
    return 0


def run(argv: list[str]) -> None:
    if not argv or argv[0] in ("-h", "--help"):
        print(USAGE)
        return
    if argv[0] == "--version":
        print(f"minitf {version('modeling-minitf')}")
        return
    name, *arguments = argv
    if name not in COMMANDS:
        close = get_close_matches(name, COMMANDS, n=1)
        raise UserError(f"There is no command {name!r}. " + (f"Did you mean {close[0]!r}?" if close else f"\n{USAGE}"))

    from minitf_train.cli.flags import parse
    from minitf_train.cli.startup import start

    options = parse(name, arguments)
    start(name, options if isinstance(options, dict) else vars(options))
    module = f"{name}_" if iskeyword(name) else name
    import_module(f"minitf_train.cli.{module}").run(options)


def fail(message: str, status: int = 1) -> int:
    print(f"minitf: {message}", file=sys.stderr)
    return status


def from_argument(text: str) -> str:
    """Under an ASCII locale, Python hands over the bytes of an argument as surrogates."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


def refuse_file_names(texts: Sequence[str]) -> None:
    for text in texts:
        if os.path.isfile(text):  # noqa: PTH113, since Path raises on a text that is too long for a name
            raise UserError(f"{text} is a file. To read it, put --input before its name.")
