"""Running the product: in this process where that will do, and in a real one where it matters."""

import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from minitf_train.cli import main

ROOT = Path(__file__).parents[2]
FP32 = ("--precision", "fp32")  # `auto` would make a test's result depend on the CPU
QUICK = (
    *(*FP32, "--batch.tokens", 512, "--rehearsal", 0),
    *("--split.test-pairs", 20, "--split.valid-pairs", 20, "--checks.validations", 2),
)
TINY = (
    *QUICK,
    *("--no-marks", "--optim.word-dropout", 0, "--optim.label-smoothing", 0.1),
    *("--model.hidden-size", 32, "--model.intermediate-size", 64, "--model.num-attention-heads", 2),
    *("--model.encoder-layers", 1, "--model.decoder-layers", 1, "--model.max-position-embeddings", 24),
    *("--model.dropout", 0, "--model.initializer-range", 0.1),
    *("--optim.learning-rate", 0.01, "--optim.weight-decay", 0.01),
)
TINY_LM = (
    *FP32,
    *("--recipe", "lm", "--batch.tokens", 256, "--checks.validations", 2, "--optim.weight-decay", 0.01),
    *("--model.hidden-size", 32, "--model.num-attention-heads", 2, "--model.num-hidden-layers", 2),
    *("--model.max-position-embeddings", 32, "--model.dropout", 0),
)
MINITF = (sys.executable, "-m", "minitf_train")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def succeeded(self):
        assert self.status == 0, self.err
        return self

    def refused(self, phrase, *more):
        assert self.status != 0, self.out
        assert "Traceback" not in self.err
        for each in (phrase, *more):
            assert str(each) in self.err, self.err
        return self

    def json(self):
        return json.loads(self.succeeded().out)


def minitf(*arguments, stdin=b""):
    if arguments[:1] == ("train",) and "--precision" not in arguments:
        arguments += FP32
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin), "utf-8")):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
    return Outcome(status, out.getvalue(), err.getvalue())


def in_process(*command, stdin=b"", cwd=None, **environment):
    done = subprocess.run(
        [str(word) for word in command],
        input=stdin,
        capture_output=True,
        cwd=cwd,
        env=os.environ | environment,
        timeout=600,
    )
    return Outcome(done.returncode, done.stdout.decode(), done.stderr.decode())


def without_our_package(code, *arguments, hide=(), **options):
    """Run Python where MiniTF, and what only its training needs, can't be imported, and nothing is cached."""
    hidden = ("modeling_minitf", "minitf_hub", "minitf_train", "opencc", "datasets", "sacrebleu", *hide)
    prelude = f"import sys\nsys.modules.update(dict.fromkeys({hidden}))\n"
    cache = str(Path("empty-cache").absolute())
    command = (sys.executable, "-X", "utf8", "-c", prelude + code, *arguments)
    return in_process(*command, HF_HOME=cache, **options).succeeded()


def write_jsonl(path, records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return Path(path)


def weights_of(folder, name="model.safetensors"):
    from safetensors.torch import load

    return load(Path(folder, name).read_bytes())


def results_of(folder):
    return json.loads(Path(folder, "results.json").read_bytes())


def metrics_of(folder):
    return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_bytes().splitlines()]


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
