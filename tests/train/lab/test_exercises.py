"""The answers here are written from the exercises' text, and share no code with the product."""

from pathlib import Path

import pytest

from minitf_train.lab.exercise_checks import EXERCISES, check_all

from running import minitf

ANSWERS = """
import torch

def attention(query, key, value, allowed):
    scores = query @ key.transpose(-1, -2) / query.shape[-1] ** 0.5
    scores = scores.masked_fill(~allowed, -torch.inf)
    return scores.softmax(-1) @ value

def causal_mask(length):
    return torch.ones(length, length, dtype=torch.bool).tril()

def split_heads(projected, heads):
    batch, time, _ = projected.shape
    return projected.reshape(batch, time, heads, -1).transpose(1, 2)

def sinusoidal_positions(length, size):
    angles = torch.outer(torch.arange(length), 10000 ** (-2 * torch.arange(size // 2) / size))
    return torch.cat([angles.sin(), angles.cos()], -1)

def rotate(heads, angles):
    x, y = heads.chunk(2, -1)
    return torch.cat([x * angles.cos() - y * angles.sin(), y * angles.cos() + x * angles.sin()], -1)

def rms_norm(hidden, weight, eps):
    return hidden / (hidden.square().mean(-1, keepdim=True) + eps).sqrt() * weight

def cross_entropy(logits, labels):
    real = labels != -100
    return -logits.log_softmax(-1)[real].gather(1, labels[real][:, None]).mean()

def top_p(probabilities, p):
    ordered, order = probabilities.sort(descending=True)
    kept = probabilities.clone()
    kept[order[ordered.cumsum(0) - ordered >= p]] = 0
    return kept / kept.sum()

def cache_step(query, key, value, past_keys, past_values):
    keys, values = torch.cat([past_keys, key], 2), torch.cat([past_values, value], 2)
    return attention(query, keys, values, torch.ones(1, keys.shape[2], dtype=torch.bool)), keys, values

def beam_step(beam_scores, log_probabilities):
    beams, vocabulary = log_probabilities.shape
    scores, places = (beam_scores[:, None] + log_probabilities).flatten().topk(beams)
    return scores, places // vocabulary, places % vocabulary

def lora(hidden, weight, a, b, alpha):
    return hidden @ (weight + alpha / len(a) * b @ a).T
"""
SLIPS = [
    ("attention", " / query.shape[-1] ** 0.5", "", "aren't divided by √d"),
    ("attention", " ** 0.5", "", "divided by d, and not by √d"),
    ("attention", "scores = scores.masked_fill", "scores.masked_fill", "the mask isn't applied"),
    ("attention", "~allowed", "allowed", "wrong way round"),
    ("attention", "~allowed, -torch.inf", "~allowed, 0", "a masked score of 0"),
    ("attention", "scores.softmax(-1)", "scores.softmax(-2)", "over the queries"),
    ("attention", "key.transpose(-1, -2)", "key", "RuntimeError"),
    ("causal_mask", ".tril()", ".tril(-1)", "one place off"),
    ("causal_mask", ".tril()", ".tril(1)", "one place off"),
    ("causal_mask", ".tril()", ".triu()", "flipped"),
    ("causal_mask", "length, dtype=torch.bool)", "length)", "of bool"),
    ("split_heads", "time, heads, -1).transpose(1, 2)", "heads, time, -1)", "mixes up tokens"),
    ("split_heads", ".transpose(1, 2)", "", "before the time"),
    ("sinusoidal_positions", "-2 * torch", "-torch", "should be 2i / size"),
    ("sinusoidal_positions", "torch.arange(length)", "torch.arange(1, length + 1)", "count from 0"),
    ("rotate", "cos() - y", "cos() + y", "the minus is missing"),
    ("rotate", "    x, y = heads", "    angles = -angles\n    x, y = heads", "the wrong way"),
    ("rms_norm", " * weight\n", "\n", "multiplied by the weight"),
    ("rms_norm", " + eps).sqrt()", " + eps)", "square root is missing"),
    ("rms_norm", ".mean(-1, keepdim=True)", ".mean()", "over the whole tensor"),
    ("cross_entropy", "return -logits", "return logits", "minus sign"),
    ("cross_entropy", "None]).mean()", "None]).sum()", "should be the mean"),
    ("cross_entropy", "None]).mean()", "None]).sum() / labels.numel()", "padding is counted"),
    ("top_p", " - ordered >= p", " > p", "should be kept"),
    ("top_p", "kept / kept.sum()", "kept", "sum to 1"),
    ("top_p", "probabilities.clone()", "probabilities", "changes a tensor"),
    (
        "cache_step",
        "[past_keys, key], 2), torch.cat([past_values, value]",
        "[key, past_keys], 2), torch.cat([value, past_values]",
        "belongs last",
    ),
    ("cache_step", "dtype=torch.bool)), keys", "dtype=torch.bool).tril()), keys", "all but the first key"),
    ("beam_step", "beam_scores[:, None] + ", "", "isn't added"),
    ("beam_step", "places % vocabulary", "places", "modulo"),
    ("lora", "alpha / len(a) * ", "", "isn't scaled"),
    ("lora", " / len(a)", "", "divided by the rank"),
    ("lora", "return hidden @ (weight", "hidden @ (weight", "it returns None"),
]


@pytest.mark.parametrize(("name", "right", "wrong", "words"), SLIPS)
def test_a_slip_is_named_in_words(name, right, wrong, words):
    assert ANSWERS.count(right) == 1
    exec(ANSWERS.replace(right, wrong), answers := {})
    assert words in check_all(answers)[name]


def test_the_exercises_fail_until_they_are_done_and_then_run_a_model(trained):
    minitf("exercises", "mine", "--check").refused("minitf exercises mine")
    minitf("exercises", "mine").succeeded()
    blank = minitf("exercises", "mine", "--check")
    assert blank.status == 1 and blank.out.count("isn't written yet") == len(EXERCISES)

    file = Path("mine/exercises.py")
    file.write_text(ANSWERS, encoding="utf-8")
    minitf("exercises", "mine").refused("never overwritten")
    assert file.read_text(encoding="utf-8") == ANSWERS
    assert "train one with" in minitf("exercises", "mine", "--check").succeeded().out

    out = minitf("exercises", "mine", "--check", "--model", trained).succeeded().out
    ours, yours = (line.partition(":")[2].strip() for line in out.splitlines() if line.startswith("  on "))
    assert ours == yours != ""
    assert all(name in out.splitlines()[-1] for name in ("attention", "split_heads", "rotate", "cache_step"))


def test_a_function_that_fits_only_its_check_and_a_file_that_does_not_run_are_explained(trained):
    Path("exercises.py").write_text(ANSWERS.replace("time, heads, -1", "5, 3, 4"), encoding="utf-8")
    minitf("exercises", ".", "--check", "--model", trained).refused("only for the shapes of its check", "Line 14")
    Path("exercises.py").write_text("import torch\ndef attention(:\n", encoding="utf-8")
    minitf("exercises", ".", "--check").refused("Line 2")
