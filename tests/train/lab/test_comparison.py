import re
import shutil

from lxml import html

from running import ROOT, TINY, minitf, results_of
from toy import toy_pairs


def test_runs_on_one_test_set_get_their_settings_scores_and_a_verdict(trained, toy_file):
    minitf("train", "--data", toy_file, "--output-dir", "<short>", "--steps", 20, *TINY, "--seed", 1).succeeded()
    shutil.copytree(trained, "twin")
    out = minitf("compare", trained, "<short>", "twin", "--output", "page.html").succeeded().out
    assert re.search(r"\nsteps +300 +20 +300\nseed +0 +1 +0\n\n", out) and "hidden_size" not in out
    drop = results_of("<short>")["test"]["bleu"] - results_of(trained)["test"]["bleu"]
    assert f"<short> differs from toy by {drop:+.1f} BLEU, which is unlikely to be chance" in out
    assert "twin differs from toy by +0.0 BLEU, which could be chance" in out

    page = html.parse("page.html").getroot()
    assert len(page.xpath("//svg")) == 4 and not page.xpath("//short")
    for table in (tables := page.xpath("//table[caption]")):
        baseline, _, twin, reference = (cell.text for cell in table.xpath("tr/td"))
        assert baseline == twin and reference == dict(toy_pairs())[table.findtext("caption")]
    assert len(tables) == 10


def test_scores_of_different_test_sets_are_said_not_to_compare(trained, adapter, pretrained):
    old = ROOT / "tests/stored/format-1/model"
    out = minitf("compare", trained, adapter, pretrained, old, "--output", "page.html").succeeded().out
    assert out.count("don't compare") == 3 and "chance" not in out
    assert "same held-out data" in minitf("compare", pretrained, shutil.copytree(pretrained, "twin")).succeeded().out
    minitf("compare", trained).refused("two runs or more")
