"""What `accelerate launch` gives a run."""

import sys
from pathlib import Path

import pytest

from running import in_process

REPORT = """
from minitf_train.distributed import devices
devices.fastest_precision, devices.count_cores = lambda cpu: "bf16", lambda: 3
print(devices.describe_hardware(devices.start_accelerator("auto", device="cpu")))
"""


@pytest.mark.parametrize(
    ("flags", "threads", "expected"),
    [
        ((), None, "3 thread(s), bf16"),
        pytest.param((), "1", "1 thread(s), bf16", marks=pytest.mark.slow),
        pytest.param(("--mixed_precision", "no"), None, "1 thread(s), fp32", marks=pytest.mark.slow),
    ],
)
def test_only_what_the_user_chose_holds_a_launched_run_back(flags, threads, expected, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.delenv("ACCELERATE_USE_CPU")
    Path("report.py").write_text(REPORT, encoding="utf-8")
    command = (sys.executable, "-m", "accelerate.commands.launch", *flags, "report.py")
    assert expected in in_process(*command, **{"OMP_NUM_THREADS": threads} if threads else {}).succeeded().out
