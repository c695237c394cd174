"""Time and memory up to the first training step as a corpus grows, and up to the refusal of a hostile file."""

import gzip
import json
import sys
import tempfile
from collections.abc import Iterator
from html import escape
from itertools import count, islice, product
from pathlib import Path
from typing import BinaryIO

import tyro

from benchmarks.running import Measured, measure, print_table
from minitf_hub.corpus.pairs import Hints, read_corpus

MB = 2**20
UNIT = '<tu creationdate="20240101T120000Z" changedate="20240101T120000Z" creationid="translator">\n{}</tu>\n'
SIDE = '  <tuv xml:lang="{}"><seg>{}</seg></tuv>\n'

Pairs = Iterator[tuple[str, str]]


def main(scales: tuple[float, ...] = (0.1, 1), kinds: tuple[str, ...] = ("tsv", "jsonl", "tmx", "hostile")) -> None:
    """At scale 1: 10 million pairs, 2 GB of documents and a memory of 500 MB, made of the default corpus."""
    corpus, rows = [pair[:2] for pair in read_corpus(["tatoeba"], Hints()).pairs], []

    def report(name: str, run: Measured) -> None:
        rows.append({"input": name, "seconds": f"{run.seconds:.0f}", "GB": f"{run.gigabytes:.1f}"})
        print(rows[-1], file=sys.stderr)

    for kind, scale in product([kind for kind in kinds if kind in WRITERS], scales):
        with tempfile.TemporaryDirectory() as scratch:
            # A different number on both sides makes each copy new.
            pairs = ((f"{source} {copy}", f"{target} {copy}") for copy in count() for source, target in corpus)
            with (file := Path(scratch, f"data.{kind}")).open("wb") as stream:
                name = WRITERS[kind](stream, pairs, scale)
            report(name, to_first_step(file, "lm" if kind == "jsonl" else "translate"))

    with tempfile.TemporaryDirectory() as scratch:
        long_line, bomb = Path(scratch, "line.tsv"), Path(scratch, "bomb.tsv.gz")
        long_line.write_bytes(b"a" * 100 * MB)
        bomb.write_bytes(gzip.compress((b"a" * 999 + b"\n") * 100_000) * 100)
        for name, file in (("A 100 MB line", long_line), ("10 GB of text in gzip", bomb)) * ("hostile" in kinds):
            report(f"{name}, to its refusal", run := measure("train", "--data", file, "--output-dir", f"{file}.run"))
            if not run.status:
                raise SystemExit(f"{name} wasn't refused.")
    print_table(rows)


def write_tsv(stream: BinaryIO, pairs: Pairs, scale: float) -> str:
    stream.writelines(f"{source}\t{target}\n".encode() for source, target in islice(pairs, round(10**7 * scale)))
    return f"{10 * scale:g} million pairs in a TSV"


def write_jsonl(stream: BinaryIO, pairs: Pairs, scale: float) -> str:
    while stream.tell() < 2e9 * scale:
        text = "\n".join(map(" ".join, islice(pairs, 12)))
        stream.write(json.dumps({"text": text}, ensure_ascii=False).encode() + b"\n")
    return f"{2 * scale:g} GB of JSON Lines, for `--recipe lm`"


def write_tmx(stream: BinaryIO, pairs: Pairs, scale: float) -> str:
    stream.write(b'<tmx version="1.4"><header srclang="zh"/><body>\n')
    while stream.tell() < 5e8 * scale:
        sides = zip(("zh", "en"), map(escape, next(pairs)), strict=True)
        stream.write(UNIT.format("".join(SIDE.format(*side) for side in sides)).encode())
    stream.write(b"</body></tmx>\n")
    return f"A TMX of {500 * scale:g} MB"


WRITERS = {"tsv": write_tsv, "jsonl": write_jsonl, "tmx": write_tmx}


def to_first_step(file: Path, recipe: str) -> Measured:
    metrics = file.with_suffix(".run") / "metrics.jsonl"
    run = measure(
        "train",
        "--recipe",
        recipe,
        "--data",
        file,
        "--output-dir",
        metrics.parent,
        until=lambda: metrics.exists() and metrics.stat().st_size > 0,
    )
    if run.status:
        raise SystemExit(run.output)
    return run


if __name__ == "__main__":
    tyro.cli(main)
