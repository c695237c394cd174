"""A GGUF export in the real llama.cpp, beside the model that it was made from. `llama-server` must be on the PATH."""

import json
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import torch
import tyro

from benchmarks.running import print_table
from minitf_hub.store.weights import load_model

TEXTS = ("Tom didn't pay  $1,250 in 2024,\nso the", "我们明天去图书馆，好吗？", "We buy")
TOKENS = 30


def main(model: str, gguf: Path) -> None:
    print_table(compare(model, gguf))


def compare(model: str, gguf: Path) -> list[dict[str, object]]:
    ours, rows = load_model(model), []
    with server(gguf) as ask:
        for text in TEXTS:
            ids = ours.tokenizer.encode(text)
            lengths = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS, "max_length": None}
            written = ours.model.generate(torch.tensor([ids]), do_sample=False, **lengths)[0, len(ids) :].tolist()
            theirs = ask("completion", prompt=ids, n_predict=TOKENS, temperature=0, ignore_eos=True, return_tokens=True)
            same_ids = ask("tokenize", content=text, add_special=True)["tokens"] == ids
            rows.append(
                {
                    "text": repr(text),
                    "same token ids": same_ids,
                    f"same {TOKENS} greedy tokens": theirs["tokens"] == written,
                }
            )
    return rows


@contextmanager
def server(gguf: Path) -> Iterator[Callable[..., Any]]:
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]

    def ask(path: str, **fields: object) -> Any:
        request = Request(f"http://127.0.0.1:{port}/{path}", json.dumps(fields).encode())
        with build_opener(ProxyHandler({})).open(request, timeout=600) as response:
            return json.load(response)

    exact = ("--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off", "--ctx-size", "256")
    address = ("--host", "127.0.0.1", "--port", str(port), "--threads", str(torch.get_num_threads()))
    with subprocess.Popen(["llama-server", "-m", gguf, *address, *exact, "--log-disable"]) as process:
        try:
            while process.poll() is None:
                with suppress(OSError):
                    ask("tokenize", content="")
                    break
                time.sleep(0.2)
            yield ask
        finally:
            process.terminate()


if __name__ == "__main__":
    tyro.cli(main)
