"""The size, speed and quality of each export of a translator, beside the original in the same run."""

import tempfile
import time
from pathlib import Path

import tyro
from safetensors.torch import load_file

from benchmarks.running import print_table
from minitf_hub.convert.export import export
from minitf_hub.corpus.pairs import Hints, read_corpus
from minitf_hub.inference.loading import load_translator
from minitf_train.tasks.translation.scoring import score_translations

FORMS = {
    "torch, fp32": ("merged", False),
    "`int8`": ("int8", False),
    "`int4`": ("int4", False),
    "`ctranslate2`, fp32": ("ctranslate2", False),
    "`ctranslate2`, int8": ("ctranslate2", True),
}


def main(model: str, test: Path) -> None:
    """Each form translates the test pairs greedily, and with the model's default beams.

    Run it with OMP_NUM_THREADS=1. In one process, the two libraries' threads hold each other up.
    """
    pairs, rows, original = read_corpus([str(test)], Hints(), "test").pairs, [], {}
    for name, (form, int8) in FORMS.items():
        with tempfile.TemporaryDirectory() as scratch:
            size = export(model, folder := Path(scratch, "model"), form, int8=int8).bytes
            row: dict[str, object] = {"form": name, "MB": f"{size / 1e6:.1f}", "linear layers": ""}
            if form != "ctranslate2":
                linear = sum(t.nbytes for key, t in load_file(folder / "model.safetensors").items() if "_proj" in key)
                row["linear layers"] = f"{linear / original.setdefault('linear', linear):.0%}"
            loaded = load_translator(str(folder))
            for search, beams in (("greedy", 1), ("beams", None)):
                started = time.perf_counter()
                translations = loaded.translate((pair.source for pair in pairs), beams=beams)
                seconds, texts = time.perf_counter() - started, [each.text for each in translations]
                scores = score_translations(pairs, translations, loaded.tokenizer)
                first_texts, first_seconds = original.setdefault(search, (texts, seconds))
                if beams:
                    row["same lines, greedy"] = f"{sum(map(str.__eq__, texts, first_texts)) / len(texts):.1%}"
                row |= {
                    f"BLEU, {search}": f"{scores['bleu']:.2f}",
                    f"speed, {search}": f"{first_seconds / seconds:.2f}",
                }
        rows.append(row)
    print_table(rows)


if __name__ == "__main__":
    tyro.cli(main)
