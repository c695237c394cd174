"""The server under load beside `translate` on a file, a large memory's loading, and what the score tells."""

import http.client
import json
import re
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from html import escape
from itertools import chain, cycle
from pathlib import Path

import tyro
from sacrebleu import corpus_chrf

from benchmarks.running import MINITF
from minitf_hub.corpus.pairs import Hints, Pair, read_corpus
from minitf_hub.inference.loading import load_translator
from minitf_hub.inference.translator import Translator

UNITS = 300_000


def main(model: str, test: Path, clients: int = 32, seconds: float = 60) -> None:
    """`model` is best a CTranslate2 export. The clients run on the same cores as the server."""
    translator = load_translator(model)
    pairs = read_corpus([str(test)], Hints(translator.languages), "test").pairs
    sources, started = [pair.source for pair in pairs], time.perf_counter()
    translations = [
        each for at in range(0, len(sources), 1000) for each in translator.translate(sources[at : at + 1000])
    ]
    on_a_file = len(sources) / (time.perf_counter() - started)

    ranked = sorted(zip(translations, pairs, strict=True), key=lambda both: both[0].score)
    fifth = len(ranked) // 5
    low, rest = (
        corpus_chrf([a.text for a, _ in part], [[b.target for _, b in part]]).score
        for part in (ranked[:fifth], ranked[fifth:])
    )
    print(f"chrF is {low:.1f} for the lowest fifth (below {ranked[fifth][0].score:.2f}), and else {rest:.1f}.")

    answers = under_load(model, translator.languages, sources, clients, seconds)
    same = sum(text == translations[at].text for at, text in answers)
    print(
        f"{clients} clients got {len(answers) / seconds:.0f} sentences a second, "
        f"{len(answers) / seconds / on_a_file:.2f} of a file's {on_a_file:.0f}. {same:,} of {len(answers):,} answers "
        "are the file's, and none was an error."
    )
    print(f"A TMX of {UNITS:,} units loads in {load_memory(translator, pairs):.1f} s.")


def under_load(
    model: str, languages: tuple[str, str], sources: list[str], clients: int, seconds: float
) -> list[tuple[int, str]]:
    def client(first: int) -> list[tuple[int, str]]:
        connection, answers = http.client.HTTPConnection("127.0.0.1", port), []
        for at in cycle(range(first, len(sources), clients)):
            if time.perf_counter() > end:
                break
            body = json.dumps({"q": sources[at], "source": languages[0], "target": languages[1]})
            connection.request("POST", "/translate", body.encode(), {"Content-Type": "application/json"})
            answers.append((at, json.load(connection.getresponse())["translatedText"]))
        return answers

    with subprocess.Popen([*MINITF, "serve", model, "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(re.findall(r":(\d+)\.", server.stdout.readline())[0])
            end = time.perf_counter() + seconds
            with ThreadPoolExecutor(clients) as pool:
                return list(chain(*pool.map(client, range(clients))))
        finally:
            server.terminate()


def load_memory(translator: Translator, pairs: Sequence[Pair]) -> float:
    units = [(f"{pair.source} {number}", f"{pair.target} {number}") for number, pair in zip(range(UNITS), cycle(pairs))]
    sides = "".join(f'<tuv xml:lang="{code}"><seg>{{}}</seg></tuv>' for code in translator.languages)
    body = "".join(f"<tu>{sides.format(*map(escape, unit))}</tu>\n" for unit in units)
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "memory.tmx")).write_text(
            f'<tmx version="1.4"><header/><body>{body}</body></tmx>', encoding="utf-8"
        )
        started = time.perf_counter()
        memory = translator.read_memory(file)
        seconds = time.perf_counter() - started
    assert all(memory.get(source) == target for source, target in units)
    return seconds


if __name__ == "__main__":
    tyro.cli(main)
