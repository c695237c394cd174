import sys
import tomllib
from dataclasses import fields
from pathlib import Path

import pytest
from transformers import PreTrainedConfig

from minitf_train.cli import COMMANDS
from minitf_train.cli.flags import parse
from minitf_train.recipes.request import NAMED, load_recipe, requested_recipe, save_recipe
from minitf_train.recipes.schema import Model
from modeling_minitf import MiniTFConfig, MiniTFLMConfig

from running import ROOT, in_process, minitf
from samples import save


def recipe_from(*flags):
    arguments = parse("train", list(flags))
    return requested_recipe(arguments.pop("recipe", None), arguments, resume=False, folder=None)[1]


def test_help_and_flag_errors_never_wait_for_torch():
    code = (
        "import sys, contextlib\nfrom minitf_train.cli import main\n"
        "for arguments in ['--help'], ['train', '--help'], ['train', '--minuts', '1'], ['data', 'a.tsv']:\n"
        "    with contextlib.suppress(SystemExit): main(arguments)\n"
        "assert 'torch' not in sys.modules"
    )
    assert "--model.hidden-size" in in_process(sys.executable, "-c", code).succeeded().out


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command):
    assert f"usage: minitf {command}" in minitf(command, "--help").succeeded().out


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("trian", "Did you mean 'train'"),
        ("train --minuts 3", "--minutes"),
        ("train --minutes 1 --steps 5", "--minutes and --steps"),
        ("train --minutes 0", "--minutes is 0"),
        ("train --minutes nan", "--minutes is nan"),
        ("train --model.dropout 1.5", "--model.dropout is 1.5"),
        ("train --recipe nothing", "tutorial"),
        ("train --lora", "--from MODEL"),
        ("train --from model", "--data"),
        ("train --resume", "--output-dir"),
        ("train --resume --output-dir nowhere", "no run to resume"),
        ("train --data a.tsv --data b.tsv", "given twice"),
        ("train --data missing.tsv", "missing.tsv: no such file"),
        ("translate nowhere 你好", "no such folder"),
        ("translate . --beams 0", "--beams is 0"),
    ],
)
def test_a_mistake_gets_a_message_and_leaves_no_run_behind(arguments, phrase):
    minitf(*arguments.split()).refused(phrase)
    assert not list(Path().glob("runs/*"))


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("[model]\nhiden_size = 8", "Did you mean 'model.hidden_size'"),
        ("dropout = 0.1", "Did you mean 'model.dropout'"),
        ("[optim]\nname = 'sgd'", "optim.name is 'sgd'"),
        ("steps = ", "line 1"),
        ("format = 2", "Upgrade"),
    ],
)
def test_a_mistake_in_a_recipe_file_is_named(text, phrase):
    minitf("train", "--recipe", save("mine.toml", text + "\n")).refused("mine.toml", phrase)


def test_flags_go_on_top_of_a_file_which_goes_on_top_of_the_default():
    save("mine.toml", "steps = 7\ndata = 'a.tsv'\n[model]\nhidden_size = 64\nbias = true\n", "utf-8-sig")
    recipe = recipe_from("--recipe", "mine.toml", "--model.hidden-size", "16")
    assert (recipe.steps, recipe.minutes, recipe.data) == (7, None, (str(Path("a.tsv").absolute()),))
    assert (recipe.model.hidden_size, recipe.model.bias) == (16, True)
    assert recipe.model.norm == load_recipe("translate").model.norm
    assert recipe_from("--recipe", "mine.toml", "--epochs", "2").steps is None


@pytest.mark.parametrize("name", NAMED)
def test_a_saved_recipe_reads_back_the_same(name, tmp_path):
    save_recipe(load_recipe(name), tmp_path / "recipe.toml")
    assert load_recipe(tmp_path / "recipe.toml") == load_recipe(name)
    assert tomllib.loads((tmp_path / "recipe.toml").read_text(encoding="utf-8"))["format"] == 1


def test_the_recipes_model_settings_mirror_the_configs():
    own = {field.name for field in fields(MiniTFConfig) + fields(MiniTFLMConfig)}
    own -= {field.name for field in fields(PreTrainedConfig)}
    from_tokenizer = {name for name in own if name.endswith(("_token_id", "vocab_size"))}
    from_imports = {"head_dim", "llama3_rope"}
    assert {field.name for field in fields(Model)} == own - from_tokenizer - from_imports - {"use_cache"}


def test_the_tutorial_recipe_is_the_textbooks():
    recipe = load_recipe("tutorial")
    model, optim = recipe.model, recipe.optim
    assert (model.encoder_layers, model.decoder_layers, model.hidden_size, model.intermediate_size) == (3, 3, 256, 1024)
    assert (model.positions, model.norm, model.norm_placement, model.activation) == (
        "learned",
        "layernorm",
        "post",
        "relu",
    )
    assert (model.dropout, model.tie_word_embeddings, recipe.batch.pairs, recipe.split.max_words) == (
        0.1,
        False,
        32,
        20,
    )
    assert (optim.name, optim.learning_rate, optim.decay, optim.label_smoothing) == ("adamw", 3e-4, "cosine", 0)
    assert (recipe.precision, recipe.decoding.beams) == ("fp32", 1)


def test_a_layer_that_the_code_lacks_is_refused_before_training(toy_file):
    minitf("train", "--data", toy_file, "--steps", 1, "--model.activation", "tanh").refused("must be one of: relu")


def test_the_version_is_the_projects():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert minitf("--version").succeeded().out == f"minitf {project['version']}\n"
