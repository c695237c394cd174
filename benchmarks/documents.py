"""Questions about a folder of invented facts, answered with and without retrieval. A model wrote both."""

import csv
import re
from pathlib import Path
from typing import Literal

import tyro

from benchmarks.running import print_table
from minitf_hub.inference.conversation import Conversation
from minitf_hub.inference.loading import load_language_model
from minitf_hub.inference.retrieval import index_folder
from minitf_hub.inference.sampling import Sampling

FACTS = Path(__file__).with_name("facts")


def main(model: str, questions: Literal["test", "tuning"] = "test") -> None:
    """A reply counts if its first 48 tokens hold the expected words. Choose settings on the `tuning` questions only."""
    loaded, index = load_language_model(model), index_folder(FACTS / "documents", None)
    with (FACTS / "questions.tsv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file, dialect="excel-tab") if row["set"] == questions]

    counts = dict.fromkeys(("right passage first", "right passage in the prompt", "with --docs", "without"), 0)
    for row in rows:
        holds = re.compile(rf"\b(?:{row['answer']})s?\b", re.IGNORECASE).search
        informed, alone = (
            Conversation(loaded).reply(row["question"], Sampling(max_new_tokens=48), passages)
            for passages in (index.search(row["question"]), ())
        )
        right = [Path(passage.file).name == row["file"] and holds(passage.text) for passage in informed.sources]
        for name, hit in zip(
            counts, (any(right[:1]), any(right), holds(informed.text), holds(alone.text)), strict=True
        ):
            counts[name] += bool(hit)
        print(f"{row['question']}\n  with:    {informed.text!r}\n  without: {alone.text!r}")
    print_table([{"questions": len(rows), **counts}])


if __name__ == "__main__":
    tyro.cli(main)
