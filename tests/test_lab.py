"""The commands and the snippets of docs/lab.md, in order, with smaller budgets and corpora."""

import re
import shlex

import pytest

from running import QUICK, ROOT, minitf
from samples import tsv
from toy import toy_pairs

SESSIONS = re.split(r"\n## \d\. ", (ROOT / "docs/lab.md").read_text(encoding="utf-8"))


def work_through(session, smaller, capsys, flags=()):
    """Gives each command's outcome, and each snippet's output."""
    text = SESSIONS[session]
    for large, small in smaller.items():
        assert large in text
        text = text.replace(large, small)
    outcomes = []
    for language, code in re.findall(r"```(bash|python)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            capsys.readouterr()
            exec(code, {})
            outcomes.append(capsys.readouterr().out)
        else:
            for _, command, *rest in map(shlex.split, code.splitlines()):
                outcomes.append(minitf(command, *rest, *(flags if "model.positions=rotary,none" in rest else ())))
    return outcomes


def test_the_exercises_are_written_and_checked(capsys):
    written, checked = work_through(1, {}, capsys)
    assert written.status == 0 and checked.status == 1 and "0 of 11 pass" in checked.err


def test_dates_are_learned(capsys):
    smaller = {"20_000": "4000", "--minutes 1": "--steps 500 --model.hidden-size 64 --batch.tokens 1024"}
    _, trained, translated, explained = work_through(2, smaller, capsys)
    assert "exact matches" in trained.succeeded().out and explained.succeeded()
    assert translated.out == "2021-03-05\n" * 3


def test_both_sweeps_run_and_the_law_predicts(capsys, monkeypatch):
    rows = tsv((str(at), source, str(at), target) for at, (source, target) in enumerate(toy_pairs()))
    monkeypatch.setattr("minitf_hub.corpus.tatoeba.read_asset", lambda _: rows)
    smaller = {
        "--seeds 3 --minutes 1": "--seeds 2 --steps 5",
        "32,64,128": "32,64",
        "32, 64, 128": "32, 64",
        "250,750,2250": "3,9,27",
        "250, 750, 2250": "3, 9, 27",
        "--batch.tokens 2048": "--batch.tokens 512 --precision fp32",
        '{"tokens": 2048}': '{"tokens": 512}, precision="fp32"',
        "192}, steps=3000": "96}, steps=40",
    }
    positions, scaling, printed = work_through(
        3, smaller, capsys, (*QUICK, "--dictionary", "none", "--decoding.beams", 1)
    )
    assert "model.positions=none differs from model.positions=rotary by" in positions.succeeded().out
    assert "A power law" in scaling.succeeded().out
    predicted, measured = (float(line.split()[1]) for line in printed.splitlines())
    assert 0.3 < predicted / measured < 3


@pytest.mark.slow
def test_reinforcement_learning_beats_the_teacher(capsys):
    _, *commands, printed, answered = work_through(4, {"max_steps=400": "max_steps=100"}, capsys)
    assert all(each.succeeded() for each in commands) and answered.succeeded().out.strip().isdigit()
    before, after = map(float, re.findall(r"Right \w+: (\S+)", printed))
    assert after > before + 0.1
