"""The commands and the code in the docs run as written, on a toy model and with a short budget."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from running import QUICK, ROOT, minitf, without_our_package
from stand_in_hub import USER

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", ["fine-tuning.md", "sharing.md"])
def test_a_pages_snippets_run(page, hub, trained, shouting_file):
    shutil.copytree(trained, "runs/translate")
    shutil.copy(shouting_file, "my-pairs.tsv")
    text = (ROOT / "docs" / page).read_text(encoding="utf-8").replace("your-name", USER)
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings_that_exist(page):
    for file, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", Path(target).read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
