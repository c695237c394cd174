import shutil
from pathlib import Path

import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from running import MINITF, in_process, minitf, weights_of
from samples import save
from toy import tiny_model


def test_one_line_comes_out_for_each_line_in(trained):
    text = "我們明天買書。\r\n\r\n你卖鱼。我看马。\r\n \r\n老师\u2028画花。"
    expected = "We buy the book tomorrow.\n\nYou sell the fish. I see the horse.\n\n"
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "gb18030"):
        out = minitf("translate", trained, stdin=text.encode(encoding)).succeeded().out
        assert out.startswith(expected)
        assert out.count("\n") == 5
    minitf("translate", trained, "--input", save("in.txt", text), "--output", "out.txt").succeeded()
    assert Path("out.txt").read_text(encoding="utf-8") == out
    minitf("translate", trained, "--input", "in.txt", "--output", "in.txt").refused("already exists")
    assert minitf("translate", trained).succeeded().out == ""


@pytest.mark.parametrize("beams", [None, 1])
def test_a_plain_generate_gives_the_commands_translation(trained, beams):
    model, tokenizer = AutoModel.from_pretrained(trained), AutoTokenizer.from_pretrained(trained)
    texts = ["他们每年找车。", "鱼鱼买我", "<eos>"]
    options, flags = ({"num_beams": beams}, ("--beams", beams)) if beams else ({}, ())
    generated = [model.generate(**tokenizer(text, return_tensors="pt"), **options)[0] for text in texts]
    expected = [text.strip() for text in tokenizer.batch_decode(generated, skip_special_tokens=True)]
    assert minitf("translate", trained, *texts, *flags).succeeded().out.splitlines() == expected


def test_lines_that_lost_a_number_or_a_placeholder_are_reported(trained):
    run = minitf("translate", trained, "我买书。", "我买%s书{name}。").succeeded()
    assert run.err == "line 2: the translation lost %s  {name}\n"


def test_chinese_passes_through_arguments_and_pipes_under_an_ascii_locale(trained):
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    run = in_process(*MINITF, "translate", trained, "我买书。", "<b 书>", **locale).succeeded()
    assert run.out.startswith("I buy the book.")
    assert "lost <b 书>" in run.err


def test_a_folder_that_is_not_a_whole_translator_is_refused(trained, tmp_path):
    def damaged(name, content):
        folder = shutil.copytree(trained, tmp_path / f"without-{name}-{content}")
        (folder / name).unlink() if content is None else (folder / name).write_text(content, encoding="utf-8")
        return minitf("translate", folder, "书")

    damaged("config.json", None).refused("hasn't finished", "--resume")
    damaged("config.json", "{").refused("config.json is damaged")
    damaged("source_tokenizer.json", None).refused("has no source_tokenizer.json")
    damaged("model.safetensors", "cut").refused("can't be loaded")
    tiny_model("lm").save_pretrained("lm")
    AutoTokenizer.from_pretrained(trained).save_pretrained("lm")
    minitf("translate", "lm", "书").refused("is a language model")


def test_pickled_weights_and_a_folders_own_code_are_never_run(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "model")
    for file in folder.glob("*.py"):
        file.write_text("raise SystemExit('the folder ran')", encoding="utf-8")
    assert minitf("translate", folder, "我买书。").succeeded().out == "I buy the book.\n"
    torch.save(weights_of(folder), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    minitf("translate", folder, "书").refused("model.safetensors")
