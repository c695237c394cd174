import csv
import re
import signal
from pathlib import Path

import pytest
from lxml import html
from torch.testing import assert_close

from minitf_train import loop, sweep
from minitf_train.lab.scaling import Result, fit_power_law
from minitf_train.lab.seeds import welch_p_value
from minitf_train.tasks.translation.translation_task import TranslationTask

from running import TINY, TINY_LM, minitf, results_of, snapshot, weights_of

SHORT = (*TINY, "--steps", 20, "--decoding.beams", 1)


def rows_of(folder):
    return list(csv.DictReader(Path(folder, "sweep.csv").read_text(encoding="utf-8").splitlines()))


def test_a_sweep_prepares_once_resumes_and_gives_the_runs_that_train_gives(toy_file, monkeypatch):
    flags = ("--data", toy_file, *SHORT, "--marks", "--model.max-position-embeddings", 32)
    command = ("sweep", "--vary", "optim.learning-rate=0.01,0.0001", "--seeds", 2, *flags, "--output-dir", "grid")
    steps, train_step = iter(range(1000)), loop.train_step
    monkeypatch.setattr(
        loop, "train_step", lambda *a: (next(steps) == 30 and signal.raise_signal(signal.SIGINT)) or train_step(*a)
    )
    assert "left" in minitf(*command).refused("The same command goes on", "Run 2 of 4").err
    first = snapshot("grid/learning_rate-0.01_seed-0")

    readings, read = [], TranslationTask.read
    monkeypatch.setattr(TranslationTask, "read", lambda *given: readings.append(1) or read(*given))
    done = minitf(*command).succeeded()
    assert len(readings) == 1 and next(steps) == 80
    assert first and snapshot("grid/learning_rate-0.01_seed-0") == first
    assert re.search(r"learning_rate=0.01 +2 +\S+ ± \S+", done.out) and "beyond the luck of seeds" in done.out

    minitf("train", *flags, "--seed", 1, "--output-dir", "alone").succeeded()
    assert_close(weights_of("grid/learning_rate-0.01_seed-1"), weights_of("alone"), atol=0, rtol=0)
    for name in ("tokenizer.json", "tokenizer_config.json", "links.json"):
        if Path("alone", name).exists():
            assert Path("grid/learning_rate-0.01_seed-1", name).read_bytes() == Path("alone", name).read_bytes()
    row = rows_of("grid")[2]
    assert {"optim.learning_rate", "seed", "valid_loss", "bleu", "parameters", "tokens", "flops"} <= row.keys()
    assert float(row["valid_loss"]) == pytest.approx(results_of("alone")["valid"]["loss"], abs=1e-4)

    compared = minitf("compare", *sorted(Path("grid").glob("*seed*")), "--output", "page.html").succeeded().out
    assert "beyond the luck of seeds" in compared and "another --seed" not in compared
    minitf(*command, "--steps", 21).refused("--steps was 20")


def test_a_sweep_of_budgets_plots_loss_against_compute(text_file):
    minitf("sweep", "--data", text_file, *TINY_LM, "--vary", "steps=5,10,20", "--output-dir", "grid").succeeded()
    page = html.parse("grid/sweep.html").getroot().text_content()
    assert "Loss against compute" in page and "A power law through the 3 settings" in page
    flops = [int(row["flops"]) for row in rows_of("grid")]
    assert flops[2] == pytest.approx(4 * flops[0], rel=0.05)


def test_a_run_that_diverges_is_a_result(text_file):
    settings = dict(data=text_file, steps=5, precision="fp32", model={"hidden_size": 32}, output_dir="grid")
    done = sweep("lm", vary={"optim.learning_rate": [0.01, 1e30]}, **settings)
    assert "1e+30 has diverged" in done.summary and ["valid_loss" in row for row in done.rows] == [True, False]


@pytest.mark.parametrize(
    ("vary", "words"),
    [
        ("model.positions", "with its values"),
        ("model.position=rotary,none", "model.position"),
        ("model.positions=rotary,nnoe", "nnoe"),
        ("model.hidden-size=32,wide", "hidden"),
        ("steps=5,5", "different values"),
        ("seed=1,2", "--seeds"),
    ],
)
def test_a_wrong_grid_is_refused_before_any_run(vary, words, toy_file):
    minitf("sweep", "--data", toy_file, "--vary", vary, "--output-dir", "grid").refused(words)
    assert not Path("grid").exists()


def test_a_folder_with_other_files_is_left_alone(toy_file):
    Path("notes.txt").touch()
    minitf("sweep", "--data", toy_file, "--seeds", 2, "--output-dir", ".").refused("left as it is")


def test_welchs_test_gives_the_p_values_of_students_distribution():
    # With 2 and 4 degrees of freedom, the two-sided 5% points are 4.303 and 2.776.
    assert welch_p_value([0, 0, 0], [4.303 / 3**0.5 + each for each in (-1, 0, 1)]) == pytest.approx(0.05, abs=1e-4)
    assert welch_p_value([-1, 0, 1], [2.776 * (2 / 3) ** 0.5 + each for each in (-1, 0, 1)]) == pytest.approx(
        0.05, abs=1e-4
    )
    assert welch_p_value([1, 2], [2, 1]) == pytest.approx(1) == welch_p_value([1, 1], [1, 1])


def test_a_power_law_is_fitted_to_the_best_runs_alone():
    results = [Result(flops, 50 * flops**-0.1, 1) for flops in (1e9, 1e10, 1e11)]
    law = fit_power_law(sorted([*results, Result(5e10, 9.0, 2)]))
    assert (law.factor, law.exponent) == pytest.approx((50, 0.1)) and law.predict(1e12) == pytest.approx(
        50 * 1e12**-0.1
    )
    assert fit_power_law(results[:2]) is None
