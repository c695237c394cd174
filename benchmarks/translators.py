"""BLEU against minutes of training: MiniTF's recipes beside Marian and JoeyNMT, on the same data and decoding."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import tyro

from benchmarks import joey
from benchmarks.marian import train_marian
from benchmarks.preparing import prepared_like
from benchmarks.running import evaluate, print_table, train
from minitf_hub.corpus.pairs import Hints, Pair, read_corpus
from minitf_hub.store.saved_model import SavedModel
from minitf_train.recipes.request import load_recipe
from minitf_train.tasks.translation.scoring import TranslationScores
from minitf_train.tasks.translation.translation_task import TranslationTask

Contestant = Literal["translate", "tutorial", "marian", "joeynmt"]
NAMES = {"translate": "MiniTF `translate`", "tutorial": "MiniTF `tutorial`", "marian": "Marian", "joeynmt": "JoeyNMT"}


def main(
    test: Path,
    minutes: tuple[float, ...] = (3, 5, 10),
    contestants: tuple[Contestant, ...] = ("translate", "tutorial", "marian", "joeynmt"),
    marian: tuple[float, float] = (3e-3, 0.3),
    joeynmt: tuple[float, float] = (3e-3, 0.01),
    folder: Path = Path("runs/benchmark"),
) -> None:
    """Each point is a whole run, with a schedule that fits its budget. Points already in `folder` aren't run again.

    The rivals take the shape that `translate` chose for the same budget. `marian` and `joeynmt` are their learning
    rate and weight decay: try several, and choose by the validation column.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for budget in minutes:
        for name in dict.fromkeys(("translate", *contestants)):
            optim = {"marian": marian, "joeynmt": joeynmt}.get(name)
            point = folder / f"{name}{''.join(f'-{number:g}' for number in (budget, *(optim or ())))}.json"
            if not point.exists():
                figures = (
                    run_rival(name, budget, *optim, test, folder) if optim else run_ours(name, budget, test, folder)
                )
                point.write_text(json.dumps({"name": name, "minutes": budget, **figures}), encoding="utf-8")

    points = [json.loads(file.read_bytes()) for file in folder.glob("*.json")]
    points.sort(key=lambda point: (list(NAMES).index(point["name"]), point["minutes"], point["rate"], point["decay"]))
    print_table([as_row(point) for point in points])
    draw(points, folder / "bleu.png")
    for point in points:
        if "seconds" in point:
            run = "{name}, {minutes:g} minutes: the whole command took {seconds:.0f} s and {gigabytes:.1f} GB"
            print(run.format(**point))


def run_ours(name: str, minutes: float, test: Path, folder: Path) -> dict[str, Any]:
    run = folder / f"{name}-{minutes:g}"
    results, recipe = train(run, "--recipe", name, "--minutes", minutes), load_recipe(run / "recipe.toml")
    return {
        "width": recipe.model.hidden_size,
        "rate": recipe.optim.learning_rate,
        "decay": recipe.optim.weight_decay,
        "pairs_seen": results["examples_seen"],
        "valid": results["valid"],
        "test": evaluate(run, [test]),
        **{key: results[key] for key in ("seconds", "gigabytes")},
    }


def run_rival(name: str, minutes: float, rate: float, decay: float, test: Path, folder: Path) -> dict[str, Any]:
    ours = prepared_like(folder / f"translate-{minutes:g}")
    held_out: dict[str, Sequence[Pair]] = {
        "valid": ours.encoded.held_out["valid"],
        "test": read_corpus([str(test)], Hints()).pairs,
    }
    if name == "marian":
        model, state = train_marian(ours, minutes, rate, decay)
        loaded = SavedModel(model, ours.tokenizer, name, folder, None)
        scores = {split: TranslationTask().score(loaded, pairs)[0] for split, pairs in held_out.items()}
        pairs_seen = state.progress.examples_seen
    else:
        python = joey.environment(folder / "joeynmt-venv")
        texts, pairs_seen = joey.train_joey(python, ours, minutes, rate, decay, held_out)
        scores = {
            split: TranslationScores(keep_in_memory=True).compute(
                predictions=texts[split], references=[pair.target for pair in pairs], language="en"
            )
            for split, pairs in held_out.items()
        }
    return {"width": ours.recipe.model.hidden_size, "rate": rate, "decay": decay, "pairs_seen": pairs_seen, **scores}


def as_row(point: dict[str, Any]) -> dict[str, object]:
    return {
        "trainer": NAMES[point["name"]],
        "minutes": f"{point['minutes']:g}",
        "width": point["width"],
        "learning rate": f"{point['rate']:g}",
        "weight decay": f"{point['decay']:g}",
        "pairs seen": f"{point['pairs_seen']:,}",
        "validation BLEU": f"{point['valid']['bleu']:.1f}",
        "test BLEU": f"{point['test']['bleu']:.1f}",
        "test chrF": f"{point['test']['chrf']:.1f}",
    }


def draw(points: list[dict[str, Any]], path: Path) -> None:
    """Where a rival was run with several settings, the one with the best validation BLEU is drawn."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, label in NAMES.items():
        own = sorted((point for point in points if point["name"] == name), key=lambda point: point["valid"]["bleu"])
        if curve := sorted({point["minutes"]: point["test"]["bleu"] for point in own}.items()):
            axes.plot(*zip(*curve, strict=True), marker="o", label=label.replace("`", ""))
    axes.set(xlabel="minutes of training", ylabel="test BLEU", xlim=(0, None), ylim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=120)


if __name__ == "__main__":
    tyro.cli(main)
