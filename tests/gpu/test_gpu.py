"""What only a GPU can show. `make test-gpu` runs these."""

import os
import signal

import pytest
import torch
from torch.testing import assert_close

from minitf_hub import load
from minitf_train import loop

from running import MINITF, TINY, TINY_LM, in_process, minitf, results_of
from toy import OPTIONS, tiny_model, tokens

pytestmark = pytest.mark.gpu
DEVICE = os.environ.get("GPU_TEST_DEVICE", "cuda")
DTYPES = {"bf16": torch.bfloat16} | ({} if DEVICE == "cpu" else {"fp16": torch.float16})
SPEED_UPS = ("--optim.sampled-softmax", "--optim.composed-embeddings")


def train(*flags):
    return minitf("train", "--output-dir", "run", "--device", DEVICE, *flags)


@pytest.mark.parametrize("precision", DTYPES)
def test_a_translator_learns_in_mixed_precision_and_says_the_same_on_the_cpu(precision, toy_file):
    done = train("--data", toy_file, "--steps", 300, *TINY, *SPEED_UPS, "--precision", precision).succeeded()
    assert f"{precision})" in done.err and results_of("run")["test"]["bleu"] > 95
    for device in (DEVICE, "cpu"):
        loaded = load("run", device=device)
        assert loaded.model.device.type == device
        assert loaded.translate("我买<b>书</b>。")[0].text.replace("<b>", "").replace("</b>", "") == "I buy the book."
        assert loaded.explain("我买书。").output == "I buy the book."


@pytest.mark.parametrize("precision", DTYPES)
def test_a_language_model_and_its_adapter_learn_in_mixed_precision(precision, text_file, instructions_file):
    train("--data", text_file, "--steps", 200, *TINY_LM, "--precision", precision).succeeded()
    assert results_of("run")["valid"]["loss"] < 1.2
    flags = ("--data", instructions_file, "--steps", 100, "--precision", precision, "--device", DEVICE)
    minitf("train", "--recipe", "instruct", "--from", "run", "--lora", "--output-dir", "tuned", *flags).succeeded()
    assert results_of("tuned")["test"]["loss"] < results_of("tuned")["test_before"]["loss"] / 2


@pytest.mark.parametrize("dtype", [torch.float32, *DTYPES.values()], ids=str)
@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("form", ["translator", "lm"])
def test_fused_attention_keeps_packed_texts_apart(form, options, dtype):
    def logits(attention, *texts):
        model = tiny_model(form, **OPTIONS[options], initializer_range=0.1, attn_implementation=attention).to(DEVICE)
        ids = torch.cat(texts)[None].to(DEVICE)
        positions = torch.cat([torch.arange(len(text)) for text in texts])[None].to(DEVICE)
        target = dict(decoder_input_ids=ids, decoder_position_ids=positions) if form == "translator" else {}
        with torch.autocast(DEVICE, dtype, enabled=attention == "sdpa" and dtype != torch.float32):
            return model(input_ids=ids, position_ids=positions, **target, use_cache=False).logits[0].float()

    texts = [tokens(length, seed=length) for length in (5, 1, 18)]
    alone = torch.cat([logits("eager", text) for text in texts])
    assert_close(logits("sdpa", *texts), alone, atol=1e-3 if dtype == torch.float32 else 0.1, rtol=0)


@pytest.mark.parametrize("precision", DTYPES)
def test_an_interrupted_run_resumes(precision, toy_file, monkeypatch):
    flags = ("--data", toy_file, "--steps", 300, *TINY, "--precision", precision)
    steps, train_step = iter(range(1000)), loop.train_step
    monkeypatch.setattr(
        loop, "train_step", lambda *a: (next(steps) == 150 and signal.raise_signal(signal.SIGINT)) or train_step(*a)
    )
    train(*flags).refused("Interrupted")
    train("--resume", "--precision", precision).succeeded()
    assert next(steps) == 300 and results_of("run")["test"]["bleu"] > 95


def test_a_run_can_keep_to_the_cpu_beside_a_gpu(toy_file):
    done = in_process(*MINITF, "train", "--data", toy_file, "--steps", 5, *TINY, "--device", "cpu").succeeded()
    assert "(CPU, " in done.err
