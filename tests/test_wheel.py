"""The product as people install it, away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from running import ROOT, TINY, in_process

PIP = (sys.executable, "-m", "pip")


@pytest.mark.parametrize("route", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_install_outside_the_checkout_trains_and_translates(route, toy_file, tmp_path):
    source = tmp_path / "source"
    for name in ("modeling_minitf", "hub", "train"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    if route == "wheel":
        in_process(*PIP, "wheel", "--no-deps", "--wheel-dir", "dist", source).succeeded()
        [package] = Path("dist").glob("modeling_minitf-*.whl")
    else:
        author = ("-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false")
        for action in (("init",), ("add", "."), (*author, "commit", "-m", "All")):
            subprocess.run(["git", *action], cwd=source, check=True, capture_output=True)
        package = f"git+{source.as_uri()}"
    installed = tmp_path / "installed"
    in_process(*PIP, "install", "--no-deps", "--target", installed, package).succeeded()

    command, environment = shutil.which("minitf", path=installed / "bin"), {"PYTHONPATH": os.fspath(installed)}
    where = in_process(sys.executable, "-c", "import minitf_train; print(minitf_train.__file__)", **environment)
    assert where.succeeded().out.startswith(str(installed))
    in_process(command, "train", "--data", toy_file, "--steps", 2, *TINY, **environment).succeeded()
    assert in_process(command, "translate", "runs/translate", "书", "", **environment).succeeded().out.count("\n") == 2
    in_process(command, "explain", "runs/translate", "书", "--output", "trace.html", **environment).succeeded()
    in_process(command, "exercises", "mine", **environment).succeeded()
    assert "isn't written yet" in in_process(command, "exercises", "mine", "--check", **environment).out
