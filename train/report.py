"""`report.html`: a run's curves, samples, counts and findings in one file that needs nothing else."""

import io
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment
from matplotlib.figure import Figure

from minitf_train.doctor.curves import Log
from minitf_train.doctor.examination import Run
from minitf_train.doctor.finding import Finding
from minitf_train.recipe_files import flat_settings

TEMPLATE = Path(__file__).with_name("report.html.jinja")
CURVES = {
    "loss": "Training loss",
    "valid_loss": "Validation loss",
    "learning_rate": "Learning rate",
    "grad_norm": "Gradient norm, before clipping",
}
MOST_POINTS = 1000


def render_report(run: Run, findings: Sequence[Finding]) -> str:
    history: dict[str, list[tuple[int, str]]] = {}
    for line in run.log:
        for question, text in line.get("samples", ()):
            history.setdefault(question, []).append((line["step"], text))
    template = Environment(autoescape=True, trim_blocks=True).from_string(TEMPLATE.read_text(encoding="utf-8"))
    return template.render(
        findings=findings,
        curves=draw_curves(run.log),
        history=history,
        results=run.results,
        data=run.results["data"] if run.results else run.specimen.data if run.specimen else {},
        unit="tokens" if run.recipe.task == "lm" else "examples",
        settings={key: value for key, value in flat_settings(run.recipe).items() if "." in key and value is not None},
    )


def draw_curves(log: Log) -> str:
    figure = Figure(figsize=(9, 5.5))
    figure.subplots_adjust(left=0.08, right=0.98, top=0.95, bottom=0.08, hspace=0.4)
    for axes, (key, title) in zip(figure.subplots(2, 2).flat, CURVES.items(), strict=True):
        lines = [line for line in log if key in line]
        lines = lines[:: len(lines) // MOST_POINTS + 1]
        axes.plot([line["step"] for line in lines], [line[key] for line in lines], marker="." * (len(lines) < 50))
        axes.set(title=title, xlabel="step")
        axes.grid(alpha=0.3)
    drawing = io.StringIO()
    figure.savefig(drawing, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + drawing.getvalue().partition("<svg")[2]
