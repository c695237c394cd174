"""Every test runs against a stand-in Hub on loopback, with caches of its own."""

import atexit
import os
import shutil
import signal
import tempfile

import pytest
from hypothesis import settings

from stand_in_hub import TOKEN, StandInHub

# The libraries read these once, when they are first imported.
HUB = StandInHub()
HOME = tempfile.mkdtemp(prefix="minitf-tests-")
atexit.register(shutil.rmtree, HOME, ignore_errors=True)
for name in [name for name in os.environ if name.startswith(("HF_", "ACCELERATE_"))]:
    del os.environ[name]
os.environ.update(
    HF_ENDPOINT=HUB.url,
    HF_HOME=HOME,
    HF_TOKEN=TOKEN,
    HF_HUB_DISABLE_XET="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    XDG_CACHE_HOME=HOME,
    OMP_NUM_THREADS="1",
)
if "GPU_TEST_DEVICE" not in os.environ:
    os.environ.update(CUDA_VISIBLE_DEVICES="", ACCELERATE_USE_CPU="true")
settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def hub():
    HUB.reset()
    return HUB


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def ctrl_c_interrupts():
    """A shell starts a background job with SIGINT ignored, and Python keeps that."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture(scope="session")
def toy_file(tmp_path_factory):
    from toy import toy_pairs, write_pairs

    return write_pairs(tmp_path_factory.mktemp("toy") / "toy.tsv", toy_pairs())


@pytest.fixture(scope="session")
def trained(toy_file, tmp_path_factory):
    """A run that has learned the toy language through the command line. Tests must leave it as it is."""
    from running import TINY, minitf

    folder = tmp_path_factory.mktemp("runs") / "toy"
    minitf("train", "--data", toy_file, "--output-dir", folder, "--steps", 300, *TINY).succeeded()
    return folder


@pytest.fixture(scope="session")
def robust(toy_file, tmp_path_factory):
    """Like `trained`, but word dropout has taught it to cope with fragments, which the toy corpus lacks."""
    from running import TINY, minitf

    folder = tmp_path_factory.mktemp("runs") / "robust"
    flags = ("--steps", 300, *TINY, "--optim.word-dropout", 0.06)
    minitf("train", "--data", toy_file, "--output-dir", folder, *flags).succeeded()
    return folder


@pytest.fixture(scope="session")
def shouting_file(tmp_path_factory):
    """The toy language in another style, to fine-tune on."""
    from toy import toy_pairs, write_pairs

    pairs = [(source, target.replace(".", "!")) for source, target in toy_pairs()]
    return write_pairs(tmp_path_factory.mktemp("toy") / "shouting.tsv", pairs)


@pytest.fixture(scope="session")
def adapter(trained, shouting_file, tmp_path_factory):
    from running import QUICK, minitf

    folder = tmp_path_factory.mktemp("runs") / "adapter"
    flags = ("--data", shouting_file, "--output-dir", folder, "--steps", 80, "--optim.learning-rate", 0.03, *QUICK)
    minitf("train", "--from", trained, "--lora", *flags).succeeded()
    return folder


@pytest.fixture(scope="session")
def text_file(tmp_path_factory):
    from toy import toy_text

    path = tmp_path_factory.mktemp("toy") / "toy.txt"
    path.write_text(toy_text(), encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def pretrained(text_file, tmp_path_factory):
    """A language model of the toy text. Tests must leave it as it is."""
    from running import TINY_LM, minitf

    folder = tmp_path_factory.mktemp("runs") / "lm"
    minitf("train", "--data", text_file, "--output-dir", folder, "--steps", 200, *TINY_LM).succeeded()
    return folder


@pytest.fixture(scope="session")
def instructions_file(tmp_path_factory):
    from running import write_jsonl
    from toy import toy_instructions

    records = [{"prompt": prompt, "completion": answer} for prompt, answer in toy_instructions()]
    return write_jsonl(tmp_path_factory.mktemp("toy") / "instructions.jsonl", records)


@pytest.fixture(scope="session")
def instructed(pretrained, instructions_file, tmp_path_factory):
    from running import minitf

    folder = tmp_path_factory.mktemp("runs") / "instruct"
    flags = ("--data", instructions_file, "--output-dir", folder, "--steps", 300, "--optim.learning-rate", 0.01)
    minitf("train", "--recipe", "instruct", "--from", pretrained, *flags).succeeded()
    return folder


@pytest.fixture(scope="session")
def marked(tmp_path_factory):
    """Like `trained`, but it has learned marks, and its corpus has numbers and tags."""
    from running import TINY, minitf
    from toy import counted_pairs, tagged_pairs, toy_pairs, write_pairs

    folder = tmp_path_factory.mktemp("marked")
    data = write_pairs(folder / "toy.tsv", toy_pairs() + counted_pairs() + tagged_pairs())
    flags = ("--steps", 600, *TINY, "--marks", "--model.hidden-size", 64, "--model.max-position-embeddings", 32)
    minitf("train", "--data", data, "--output-dir", folder / "run", *flags).succeeded()
    return folder / "run"
