"""The commands and the code in the docs run as written, on a toy model and with a short budget."""

import re
import shlex
import shutil
from functools import wraps
from importlib import import_module
from pathlib import Path

import pytest
import tyro

from running import QUICK, ROOT, TINY, minitf, without_our_package
from samples import po, save, tmx, tsv
from stand_in_hub import USER
from toy import toy_pairs

PAGES = [*ROOT.glob("README*.md"), *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", ["fine-tuning.md", "sharing.md"])
def test_a_pages_snippets_run(page, hub, trained, shouting_file):
    shutil.copytree(trained, "runs/translate")
    shutil.copy(shouting_file, "my-pairs.tsv")
    text = (ROOT / "docs" / page).read_text(encoding="utf-8").replace("your-name", USER)
    text = text.partition("\n## Exporting")[0]  # which needs a language model, and has its own test
    blocks = re.findall(r"```(bash|python)\n(.*?)```", text, re.DOTALL)
    assert {language for language, _ in blocks} == {"bash", "python"}
    for language, code in blocks:
        if language == "python":
            assert without_our_package(code).out
            continue
        for line in code.splitlines():
            program, *arguments = shlex.split(line, comments=True)
            if program == "minitf":
                short = ("--steps", 2, "--decoding.beams", 1, *QUICK) if arguments[0] == "train" else ()
                minitf(*arguments, *short).succeeded()


def snippets(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_python_pages_snippets_run_in_order(toy_file, text_file, instructions_file, capsys):
    for name, file in {"pairs.tsv": toy_file, "stories.txt": text_file, "answers.jsonl": instructions_file}.items():
        shutil.copy(file, name)
    code = re.sub(r"(minutes|epochs)=\d+", 'steps=2, precision="fp32"', "\n".join(snippets("docs/python.md", "python")))
    exec(code, {})
    assert "no such folder" in capsys.readouterr().out


@pytest.mark.parametrize("page", ["README", "docs/tour", "docs/troubleshooting"])
def test_a_chinese_page_has_the_snippets_of_the_english_one(page):
    for language in ("python", "bash"):
        english, chinese = (
            [re.sub(r" *#.*", "", code) for code in snippets(f"{page}{ending}", language)]
            for ending in (".md", ".zh.md")
        )
        assert english == chinese


def test_the_commands_for_language_models_exports_and_pictures_run(trained, text_file, instructions_file):
    shutil.copytree(trained, "runs/translate")
    shutil.copy(text_file, "stories.txt")
    shutil.copy(instructions_file, "answers.jsonl")
    blocks = [snippets("docs/language-models.md", "bash")[0], snippets("docs/sharing.md", "bash")[-1]]
    lines = "".join([*blocks, *snippets("docs/troubleshooting.md", "bash")]).splitlines()
    assert len(lines) > 12
    for _, *arguments in (shlex.split(line, comments=True) for line in lines):
        short = {"train": ("--steps", 2), "generate": ("--max-new-tokens", 3), "chat": ("--max-new-tokens", 3)}
        minitf(*arguments, *short.get(arguments[0], ())).succeeded()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings_that_exist(page):
    for file, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", Path(target).read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_way_from_a_memory_to_a_filled_po_runs(trained, toy_file):
    shutil.copytree(trained, "runs/translate")
    files = {
        "memory.tmx": tmx(toy_pairs()),
        "next.po": po([("我买书。", ""), ("书鱼", "")]),
        "terms.tsv": "熊猫\tpanda\n",
        "in.txt": "书",
    }
    for name, content in (files | {"pairs.tsv": tsv(toy_pairs()[:5])}).items():
        save(name, content)
    for line in "".join(snippets("docs/translating.md", "bash")).replace("--minutes 30", "--steps 2").splitlines():
        _, *arguments = shlex.split(line)
        run = minitf(*arguments, *(TINY if arguments[0] == "train" else ())).succeeded()
    assert "1 from the memory, 1 by the model" in run.err
    assert 'msgstr "I buy the book."' in Path("filled.po").read_text(encoding="utf-8")


def test_each_benchmark_loads_and_takes_the_flags_that_its_page_gives():
    page = (ROOT / "docs/benchmarks.md").read_text(encoding="utf-8")
    commands = re.findall(r"python -m (benchmarks\.\w+)([^`#\n]*)", page)
    assert commands
    for module, flags in commands:
        dry_run = wraps(import_module(module).main)(lambda *_, **__: "accepted")
        assert tyro.cli(dry_run, args=shlex.split(flags)) == "accepted"
