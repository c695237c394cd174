"""The tour's snippets run in order, and each "Try", done as its text says, gives what its text says."""

import itertools
import os
import re
import shlex
import shutil
from pathlib import Path

import jupytext
import pytest
import torch

from minitf_train.data.vocabulary import RESERVED

from running import MINITF, ROOT, TINY, in_process, minitf
from toy import SUBJECTS, TIMES, save_gpt2, toy_pairs, write_pairs

DEEDS = {
    "去图书馆": "go to the library",
    "喜欢喝茶": "like tea",
    "喝茶": "drink tea",
    "打你": "hit you",
    "打我": "hit me",
    "喜欢音乐": "like music",
    "在学校工作": "work at a school",
    "住北京": "live in Beijing",
}
PAIRS = toy_pairs()[:300] + [
    (f"{s}{t}{d}。", f"{who} {what}{when}.")
    for (s, who), (t, when), (d, what) in itertools.product(
        (SUBJECTS | {"他": "He"}).items(), TIMES.items(), DEEDS.items()
    )
]
# The default translator's source tokens are a dictionary's words, which keeps 我, 打 and 你 apart. So do characters.
CHARACTERS = len(RESERVED) + len({character for source, _ in PAIRS for character in source})
SMALL = (*TINY, "--vocabulary.source-size", CHARACTERS)


def stops_of(page):
    return re.split(r"\n## \d+\. ", (ROOT / "docs" / page).read_text(encoding="utf-8"))


STOPS = stops_of("tour.md")  # the introduction is stop 0


def quoted(stop, stops=STOPS):
    """The code in a stop's "Try"."""
    return re.findall(r"`([^`]+)`", re.search(r"\*\*(?:Try:|试一试：)\*\*.*?\n(?:\n|$)", stops[stop], re.DOTALL)[0])


def snippets(stop):
    return "\n".join(re.findall(r"```python\n(.*?)```", STOPS[stop], re.DOTALL))


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("tour") / "pairs.tsv", PAIRS)


@pytest.fixture(scope="module")
def model(corpus):
    minitf("train", "--data", corpus, "--output-dir", corpus.parent / "run", "--steps", 300, *SMALL).succeeded()
    return corpus.parent / "run"


@pytest.fixture
def reader(model, capsys):
    """Runs the snippets up to a stop, with one change in that stop's. Gives its output, and the variables."""
    shutil.copytree(model, "runs/translate")

    def run(stop, old="", new=""):
        names = {}
        exec("\n".join(map(snippets, range(stop))), names)
        capsys.readouterr()
        assert not old or snippets(stop).count(old) == 1
        exec(snippets(stop).replace(old, new), names)
        return capsys.readouterr().out, names

    return run


def arguments(command, corpus=None):
    """A run gets the small corpus, and steps in place of its minute."""
    _, *words = shlex.split(command.replace("--minutes 1", "--steps 100"))
    return [*words, *(("--data", corpus, *SMALL) if words[0] == "train" else ())]


def with_edit(file, old, new):
    """Gives a function that runs a command on a copy of the source that has this edit."""
    shutil.copytree(ROOT / "modeling_minitf", "clone/modeling_minitf", ignore=shutil.ignore_patterns("__pycache__"))
    path = Path("clone/modeling_minitf", file)
    text = path.read_text(encoding="utf-8")
    assert text.count(old) == 1
    path.write_text(text.replace(old, new), encoding="utf-8")
    paths = os.pathsep.join([str(Path("clone").absolute()), os.environ.get("PYTHONPATH", "")])
    return lambda *words: in_process(*MINITF, *words, PYTHONPATH=paths)


def test_every_stop_has_a_test_and_the_same_try_in_chinese():
    for stop in range(1, len(STOPS)):
        assert any(name.startswith(f"test_stop_{stop}_") for name in globals())
        assert quoted(stop) == quoted(stop, stops_of("tour.zh.md"))


def test_stop_1_an_emoji_falls_into_bytes(trained, capsys):
    old, new, printed = quoted(1)
    shutil.copytree(trained, "runs/translate")
    exec(snippets(0) + snippets(1).replace(old, new), names := {})
    assert printed in capsys.readouterr().out
    assert names["tokenizer"].source.decode(names["ids"], skip_special_tokens=True) == new


def test_stop_2_the_formula_gives_the_models_weights_and_the_scale_sharpens_them(reader):
    names = reader(2)[1]
    assert names["first"].keys[:3] == list("我打你")
    torch.testing.assert_close(names["weights"], torch.tensor(names["first"].weights[0]))
    old, large, zero = quoted(2)
    assert reader(2, old, large)[1]["weights"].amax(dim=1).median() > 0.95
    gathered = reader(2, old, zero)[1]["gathered"]
    torch.testing.assert_close(gathered, names["value"].mean(dim=0).expand_as(gathered))


def test_stop_3_the_page_has_the_words_to_point_at(reader):
    minitf(*arguments(*quoted(3))).succeeded()
    assert "Attention weights" in Path("heads.html").read_text(encoding="utf-8")
    cross = reader(1)[1]["translator"].explain("我们明天去图书馆。").maps[-1]
    assert "".join(cross.queries).endswith("tomorrow.<eos>") and "明天" in "".join(cross.keys)


def test_stop_4_training_refuses_a_lost_mask(corpus):
    file, line, train, finding = quoted(4)
    with_edit(file, f"    {line}\n", "")(*arguments(train, corpus)).refused(finding, file)


def test_stop_5_without_positions_order_is_lost(reader, corpus):
    without, rotary = map(float, re.findall(r"are (\S+) apart", reader(5)[0]))
    assert without == 0 and rotary > 0.1
    train, translate = quoted(5)
    minitf(*arguments(train, corpus)).succeeded()
    first, second = minitf(*arguments(translate)).succeeded().out.splitlines()
    assert first == second
    assert minitf(*arguments(translate.replace("no-order", "translate"))).out == "I hit you.\nYou hit me.\n"


def test_stop_6_a_lost_residual_is_named(reader, corpus):
    pre, post = (eval(line.split(" ", 1)[1]) for line in reader(6)[0].splitlines())
    assert pre == sorted(pre) and pre[-1] > pre[0] and set(post[1:]) == {1}
    file, old, new, train, finding = quoted(6)
    out = with_edit(file, old, new)(*arguments(train, corpus)).succeeded().out
    assert finding in out and "still learning" not in out


def test_stop_7_a_wrong_order_costs_less_than_wrong_words(reader):
    own, another = map(float, re.findall(r"source: (\S+)", reader(7)[0]))
    _, shuffled = map(float, re.findall(r"source: (\S+)", reader(7, *quoted(7))[0]))
    assert 0 < shuffled - own < (another - own) / 2


def test_stop_8_the_learning_rate_can_be_too_low_or_too_high(reader):
    def losses(rate):
        return [float(line.split()[1]) for line in reader(8, old, rate)[0].splitlines()]

    old, low, high = quoted(8)
    right, slow, wild = map(losses, (old, low, high))
    assert right[0] == pytest.approx(3.9, abs=0.2) and right[-1] < 0.1
    assert slow[0] - slow[-1] < 0.1 and max(wild) > 10 * wild[0]


def test_stop_9_sampling_varies_unless_it_has_a_seed(reader):
    command, seed = quoted(9)
    assert len({minitf(*arguments(command)).succeeded().out for _ in range(20)}) > 1
    assert len({minitf(*arguments(f"{command} {seed}")).succeeded().out for _ in range(3)}) == 1


def test_stop_10_the_last_token_needs_the_cache(reader):
    old, new, _ = quoted(10)
    with pytest.raises(AssertionError) as failure:
        reader(10, old, new)
    assert failure.traceback[-1].lineno + 1 == len(snippets(10).splitlines())


def test_stop_11_two_windows_reach_six_tokens_back(reader):
    assert "noticed: True" in reader(11)[0] and "noticed: False" in reader(11, *quoted(11))[0]


def test_stop_12_twice_the_rank_trains_twice_the_weights(reader):
    before, after = (reader(12, *change)[1]["adapted"].get_nb_trainable_parameters()[0] for change in ((), quoted(12)))
    assert after == 2 * before


def test_stop_13_a_lost_source_is_named(reader, corpus):
    assert "this model has 8 positions" in reader(13)[0]
    file, old, new, train, translate, finding = quoted(13)
    edited = with_edit(file, old, new)
    assert finding in edited(*arguments(train, corpus)).succeeded().out
    first, second = edited(*arguments(translate)).succeeded().out.splitlines()
    assert first == second


def test_stop_14_gpt2_runs_in_our_code():
    bring, explain = map(arguments, quoted(14))
    save_gpt2(bring[1])  # a folder by the name of the repository
    minitf(*bring).succeeded()
    assert "eager_attention in attention.py" in minitf(*explain).succeeded().out


def test_the_notebook_is_the_tour():
    tour, notebook = (
        [cell.source for cell in jupytext.read(ROOT / "docs" / name).cells] for name in ("tour.md", "tour.ipynb")
    )
    assert tour == notebook, "Run: make notebook"


@pytest.mark.slow
def test_the_notebook_trains_translates_and_draws(corpus):
    from nbclient import NotebookClient

    notebook = jupytext.read(ROOT / "docs/tour.ipynb")
    for cell in notebook.cells:
        cell.source = cell.source.replace("minutes=3", f'steps=50, precision="fp32", data={str(corpus)!r}')
    outputs = [output for cell in NotebookClient(notebook).execute().cells for output in cell.get("outputs", ())]
    assert Path("runs/translate/results.json").exists()
    assert any("Attention weights" in output.get("data", {}).get("text/html", "") for output in outputs)
