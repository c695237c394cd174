"""The post-training part of docs/language-models.md, run as written, on a toy model."""

import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch

from minitf_hub import load

from launching import free_port
from running import ROOT, minitf

pytestmark = pytest.mark.slow


def serve(stack, line, port):
    server = stack.enter_context(subprocess.Popen([Path(sys.executable).with_name("transformers"), *line.split()[1:]]))
    stack.callback(server.kill)
    while server.poll() is None:
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", port)):
                return
        time.sleep(0.5)


def test_the_page_runs_in_order_and_each_step_does_its_work(pretrained, instructions_file, capsys):
    shutil.copytree(pretrained, "runs/lm")
    shutil.copy(instructions_file, "answers.jsonl")
    port, names = free_port(), {}
    page = (ROOT / "docs/language-models.md").read_text(encoding="utf-8").replace("8000", str(port))
    page = page.partition("\n## Post-training")[2]
    # The toy's task is to copy a word, which a model of width 32 takes more than three epochs to learn.
    page = page.replace("learning_rate=2e-3", "learning_rate=2e-3, num_train_epochs=12")
    with ExitStack() as stack:
        for language, code in re.findall(
            r"```(\w+)\n(.*?)```", page.replace("What is the capital of Spain?", "We buy the book."), re.DOTALL
        ):
            if language == "python":
                exec(code.replace("0.1, seed", "0.03, seed"), names)
            elif language == "text":
                serve(stack, code, port)
            else:
                for _, *arguments in map(shlex.split, code.splitlines()):
                    assert minitf(*arguments).succeeded().out.strip()
    printed = dict(
        re.findall(r"^(Prefers the chosen answer|Exactly right|Served): (.*)", capsys.readouterr().out, re.MULTILINE)
    )
    assert float(printed["Prefers the chosen answer"]) > 0.8 and float(printed["Exactly right"]) > 0.5
    assert printed["Served"].strip() == load("runs/dpo").chat("We buy the book.") == "We."


def test_trl_trains_on_long_texts_and_trains_a_reward_model(pretrained):
    from datasets import Dataset
    from trl import RewardConfig, RewardTrainer, SFTConfig, SFTTrainer

    options = dict(max_steps=2, bf16=False, report_to="none", trust_remote_code=True)
    texts = Dataset.from_dict({"text": ["We buy the book. " * 100] * 8})
    trainer = SFTTrainer(str(pretrained), SFTConfig("sft", learning_rate=0.01, **options), train_dataset=texts)
    ids = torch.tensor([trainer.train_dataset[0]["input_ids"]])
    before = trainer.model(ids, labels=ids).loss.item()
    trainer.train()
    assert ids.shape[1] > 10 * trainer.model.config.max_position_embeddings
    assert trainer.model(ids, labels=ids).loss.item() < 0.8 * before
    pairs = Dataset.from_dict({"chosen": ["We buy tea."] * 8, "rejected": ["tea We."] * 8})
    trainer = RewardTrainer(
        str(pretrained), RewardConfig("reward", learning_rate=0.01, **options), train_dataset=pairs, eval_dataset=pairs
    )
    trainer.train()
    assert trainer.evaluate()["eval_accuracy"] == 1
