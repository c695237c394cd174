"""A run's report, and the page that compares runs. Each is one file that needs nothing else."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from minitf_hub.corpus.sources import is_local
from minitf_hub.errors import command
from minitf_hub.store.layout import resume_command
from minitf_train.doctor.curve_checks import Log
from minitf_train.doctor.examination import RunRecord
from minitf_train.doctor.finding import Finding
from minitf_train.recipes.request import flat_settings
from minitf_train.recipes.schema import Recipe, applies
from minitf_train.tasks.by_name import TASKS
from minitf_train.tasks.task import a_few

CURVES = {
    "valid_loss": "Validation loss",
    "loss": "Training loss",
    "learning_rate": "Learning rate",
    "grad_norm": "Gradient norm, before clipping",
}
MOST_POINTS = 400
PAGES = Path(__file__).parent / "pages"


def render(template: Path, **values: Any) -> str:
    pages = Environment(loader=FileSystemLoader([template.parent, PAGES]), autoescape=True, trim_blocks=True)
    return pages.get_template(template.name).render(**values, colour=lambda number: to_hex(f"C{number}"))


def render_report(run: RunRecord, findings: Sequence[Finding]) -> str:
    task, results, history = TASKS[run.recipe.task], run.results or {}, dict[str, list[tuple[int, str]]]()
    for line in run.log:
        for question, text in line.get("samples", ()):
            history.setdefault(question, []).append((line["step"], text))
    scores = {"Before fine-tuning": results.get("test_before"), "On held-out data": results.get("test")}
    scores |= {f"The old domain, {when}": each for when, each in results.get("old_domain", {}).items()}
    amount, unit = run.recipe.budget
    steps = {
        "Try it, and see where it looks": command("minitf", "demo", run.folder),
        "Train it for twice as long": resume_command(run.folder, f"--{unit}", f"{2 * amount:.10g}"),
        "Hold it against another run": command("minitf", "compare", run.folder, "OTHER_RUN"),
    }
    questions = run.data_sample.excerpt.questions if run.data_sample else []
    return render(
        PAGES / "report.html",
        name=run.folder.resolve().name,
        what=task.describe(run.recipe),
        corpus=[Path(name).name if is_local(name) else name for name in run.recipe.data],
        base=run.recipe.from_ and Path(run.recipe.from_).name,
        scores={label: task.summarise(each) for label, each in scores.items() if each},
        legend=task.legend,
        notes=results.get("notes", ()),
        next_steps=steps if results else {"Fix any finding, and resume": resume_command(run.folder)},
        findings=findings,
        curves=draw_curves([run.log]),
        samples=a_few(run.samples),
        history=history,
        references=dict(question_and_reference(question) for question in questions),
        results=results,
        data=results.get("data") or (run.data_sample.data if run.data_sample else {}),
        unit=task.unit,
        history_note=task.history_note,
        settings=settings_used(run.recipe),
    )


def settings_used(recipe: Recipe) -> dict[str, Any]:
    is_unused = {
        "adapter.": not recipe.lora,
        "vocabulary.": bool(recipe.from_),
        "model.initializer_range": bool(recipe.from_),
        "optim.composed_embeddings": bool(recipe.from_),
        "model.rope_theta": recipe.model.positions != "rotary",
        "model.cross_query_norm": not recipe.model.qk_norm,
        "batch.tokens": bool(recipe.batch.pairs),
        "decoding.length_penalty": recipe.decoding.beams == 1,
        "split.valid_pairs": bool(recipe.valid),
        "split.tail": bool(recipe.valid),
        "split.test_pairs": bool(recipe.test),
    }
    unused = tuple(key for key, flag in is_unused.items() if flag)
    settings = {key: value for key, value in flat_settings(recipe).items() if "." in key and value is not None}
    return {key: value for key, value in settings.items() if applies(key, recipe.task) and not key.startswith(unused)}


def question_and_reference(question: Any) -> tuple[str, str]:
    """A text's opening has no reference. A pair and a conversation end with theirs."""
    if isinstance(question, str):
        return question, ""
    asked, answer = (each["content"] if isinstance(each, dict) else each for each in question[-2:])
    return asked, answer


def draw_curves(logs: Sequence[Log]) -> list[str]:
    """A picture for each figure, so that a phone can show them one below the other. Log N has colour CN."""
    pictures = []
    for key, title in CURVES.items():
        figure = Figure(figsize=(4.2, 2.7))
        figure.subplots_adjust(left=0.16, right=0.96, top=0.89, bottom=0.17)
        axes = figure.subplots()
        for log in logs:
            lines = [line for line in log if key in line]
            lines = lines[:: len(lines) // MOST_POINTS + 1]
            axes.plot(
                [line["step"] for line in lines],
                [line[key] for line in lines],
                marker="." if len(lines) < 50 else "",
                linewidth=1,
            )
        axes.set(title=title, xlabel="step")
        axes.grid(alpha=0.3)
        pictures.append(as_svg(figure))
    return pictures


def as_svg(figure: Figure) -> str:
    drawing = io.StringIO()
    figure.savefig(drawing, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + drawing.getvalue().partition("<svg")[2]
