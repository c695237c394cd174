import sys
from importlib.metadata import version

import pytest

from running import in_process, minitf

REPORTING = """
import sys
from minitf_train.cli import main
main(sys.argv[1:])
slow = ("torch", "transformers", "transformers.modeling_utils", "modeling_minitf.modeling_minitf")
print("imported:", *(name for name in slow if sys.modules.get(name)))
"""
ON_ONE_CORE = """
import os, sys
from minitf_train.cli import main
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
sys.exit(main(sys.argv[1:]))
"""
# In transformers 5.17, the tokenizer class itself imports torch wherever that is installed.
FOR_A_TOKENIZER = ["torch", "transformers"] if version("transformers").startswith("5.17.") else ["transformers"]


def imports_of(*arguments):
    run = in_process(sys.executable, "-c", REPORTING, *arguments).succeeded()
    out, _, imported = run.out.rpartition("imported:")
    return out, run.err, imported.split()


@pytest.mark.parametrize(
    "line",
    [
        "translate missing 好",
        "translate . --input missing",
        "chat missing",
        "evaluate . --data missing",
        "export missing out --format int8",
        "doctor missing",
        "train --data missing",
        "train --from missing --data .",
    ],
)
def test_a_mistyped_path_is_named_before_the_slow_imports(line):
    _, err, imported = imports_of(*line.split())
    assert "missing: no such" in err and not imported


def test_a_program_can_end_right_after_an_export_has_written(pretrained):
    """On one core, Python often ends before the engine's worker has had its turn."""
    minitf("export", pretrained, "fast", "--format", "ctranslate2").succeeded()
    for _ in range(4):
        assert in_process(sys.executable, "-c", ON_ONE_CORE, "generate", "fast", "We").succeeded().out


def test_exports_translate_and_generate_without_torch(trained, pretrained):
    for model, words in (
        (trained, ("translate", "我买书。")),
        (pretrained, ("generate", "We", "--temperature", 0)),
    ):
        minitf("export", model, words[0], "--format", "ctranslate2").succeeded()
        out, err, imported = imports_of(words[0], *words)
        assert (out, imported) == (minitf(words[0], model, *words[1:]).out, FOR_A_TOKENIZER)
        assert "torch" not in err.lower()
    seeded = [imports_of("generate", "generate", "We", "--seed", seed)[0] for seed in (1, 1, 2)]
    assert seeded[0] == seeded[1] != seeded[2]
