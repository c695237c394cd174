"""Time and memory up to the first training step as a corpus grows, and up to the refusal of a hostile file."""

import gzip
import tempfile
from pathlib import Path

import tyro

from benchmarks.running import Measured, measure, print_table
from minitf_hub.files.pairs import Hints, read_corpus

MB = 2**20


def main(data: str = "tatoeba", multiples: tuple[int, ...] = (1, 3, 10)) -> None:
    """Each multiple of `data` is its pairs over again, with a different number added to both sides each time."""
    corpus, runs = read_corpus([data], Hints()), {}
    with tempfile.TemporaryDirectory() as scratch:
        for multiple in multiples:
            file = Path(scratch, f"{multiple}.tsv")
            lines = [f"{p.source} {copy}\t{p.target} {copy}\n" for copy in range(multiple) for p in corpus.pairs]
            file.write_text("\t".join(corpus.languages) + "\n" + "".join(lines), encoding="utf-8")
            runs[f"{len(lines):,} pairs, to the first step"] = to_first_step(file)

        long_line, bomb = Path(scratch, "line.tsv"), Path(scratch, "bomb.tsv.gz")
        long_line.write_bytes(b"a" * 100 * MB)
        bomb.write_bytes(gzip.compress((b"a" * 999 + b"\n") * 100_000) * 100)
        for name, file in (("a 100 MB line", long_line), ("10 GB of text in gzip", bomb)):
            runs[f"{name}, to its refusal"] = run = measure("train", "--data", file, "--output-dir", f"{file}.run")
            if not run.status:
                raise SystemExit(f"{name} wasn't refused.")
    print_table(
        [{"input": name, "seconds": f"{r.seconds:.0f}", "GB": f"{r.gigabytes:.1f}"} for name, r in runs.items()]
    )


def to_first_step(file: Path) -> Measured:
    metrics = file.with_suffix(".run") / "metrics.jsonl"
    run = measure(
        "train",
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
