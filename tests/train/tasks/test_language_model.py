import math
import shutil
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, AutoTokenizer

from minitf_train.recipes.request import load_recipe

from running import TINY_LM, minitf, results_of, weights_of, without_our_package, write_jsonl
from samples import save
from toy import toy_instructions, toy_pairs, toy_text


def test_pretraining_learns_the_toy_text_and_writes_more_of_it(pretrained):
    assert results_of(pretrained)["valid"]["bits_per_byte"] < 0.7
    written = minitf("generate", pretrained, "We", "--temperature", 0, "--max-new-tokens", 100).succeeded().out
    sentences = written.split("\n\n")[:-1]
    assert len(sentences) > 8  # more than the context of 32 tokens holds
    assert set(sentences) <= {english for _, english in toy_pairs()}


def test_the_scores_are_those_of_the_last_tenth_by_the_models_own_loss():
    Path("short.txt").write_text(toy_text()[:3500], encoding="utf-8")
    flags = ("--tokenizer", "char", "--steps", 3, "--output-dir", "run")
    minitf("train", "--data", "short.txt", *TINY_LM, *flags).succeeded()
    tail = toy_text()[3150:3500]
    model, tokenizer = AutoModelForCausalLM.from_pretrained("run"), AutoTokenizer.from_pretrained("run")
    ids = torch.tensor([[2, *tokenizer(tail).input_ids, 2]])
    nats = 0
    for start in range(0, ids.shape[1] - 1, 32):
        window = ids[:, start : start + 33]
        nats += torch.nn.functional.cross_entropy(
            model(window[:, :-1]).logits[0], window[0, 1:], reduction="sum"
        ).item()
    scores = results_of("run")["valid"]
    assert scores["loss"] == pytest.approx(nats / (len(tail) + 1), abs=1e-3)
    assert scores["perplexity"] == pytest.approx(math.exp(scores["loss"]), rel=1e-3)
    assert scores["bits_per_byte"] == pytest.approx(nats / math.log(2) / len(tail), abs=1e-3)
    Path("tail.txt").write_text(tail, encoding="utf-8")
    assert minitf("evaluate", "run", "--data", "tail.txt", "--json").json() == scores
    minitf("generate", "run", "We 买").refused("'买' (U+4E70)")


@pytest.mark.parametrize("tokenizer", ["bpe", "char"])
def test_chinese_text_is_learned_and_streamed_in_whole_characters(tokenizer):
    sentences = [chinese for chinese, _ in toy_pairs()]
    Path("zh.txt").write_text("\n".join(sentences), encoding="utf-8")
    size = ("--vocabulary.size", 300) * (tokenizer == "bpe")  # so small that characters stay in pieces
    minitf("train", "--data", "zh.txt", "--tokenizer", tokenizer, *size, "--steps", 250, *TINY_LM).succeeded()
    written = minitf("generate", "runs/lm", "老师", "--temperature", 0, "--max-new-tokens", 41).succeeded().out
    assert written.split("\n")[0] in sentences and "\ufffd" not in written


def test_a_seed_repeats_a_sample_and_bad_settings_are_refused(pretrained, trained):
    samples = [minitf("generate", pretrained, "--seed", seed, "--max-new-tokens", 20).out for seed in (1, 1, 2)]
    assert samples[0] == samples[1] != samples[2]
    minitf("generate", pretrained, "We", "--top-p", 0).refused("--top-p is 0")
    minitf("generate", trained, "We").refused("is a translator")
    assert (
        "sees only the end" in minitf("generate", pretrained, toy_text()[:500], "--max-new-tokens", 2).succeeded().err
    )


def test_a_resumed_run_goes_on_only_with_the_same_text(pretrained):
    shutil.copytree(pretrained, "run")
    shutil.copytree(pretrained, "whole")
    Path("run/checkpoint/train.tokens").write_bytes(b"damaged")
    for folder in ("run", "whole"):
        minitf("train", "--resume", "--output-dir", folder, "--steps", 210).succeeded()
    assert_close(weights_of("run"), weights_of("whole"), atol=0, rtol=0)
    assert results_of("run")["steps"] == 210
    Path("other.txt").write_text(toy_text().lower(), encoding="utf-8")
    minitf("train", "--resume", "--output-dir", "run", "--data", "other.txt").refused("doesn't hold what it did")


def test_a_model_goes_on_pretraining_on_new_text(pretrained):
    Path("new.txt").write_text(toy_text().replace(".", "!"), encoding="utf-8")
    minitf("train", "--recipe", "lm", "--from", pretrained, "--data", "new.txt", "--steps", 30).succeeded()
    results = results_of("runs/lm")
    assert results["test"]["loss"] < 0.7 * results["test_before"]["loss"]


def test_a_recipe_file_changes_the_named_recipe_of_its_task():
    Path("mine.toml").write_text('task = "lm"\nsteps = 5\n', encoding="utf-8")
    recipe = load_recipe("mine.toml")
    assert (recipe.optim.label_smoothing, recipe.model.encoder_layers, recipe.minutes) == (0, None, None)


def test_what_belongs_to_another_task_is_refused_by_name(pretrained, trained, text_file):
    minitf("train", "--recipe", "lm", "--model.encoder-layers", 2).refused("--model.encoder-layers", "translate")
    minitf("train", "--tokenizer", "char").refused("--tokenizer is a setting of --recipe lm")
    minitf("train", "--recipe", "instruct", "--data", text_file).refused("--from MODEL")
    minitf("train", "--from", pretrained, "--data", text_file).refused("--recipe instruct")
    minitf("train", "--recipe", "lm", "--from", trained, "--data", text_file).refused("is a translator")
    assert not list(Path("runs").glob("*"))


def test_instruction_tuning_teaches_answers_that_end_with_no_new_token(pretrained, instructed, instructions_file):
    results = results_of(instructed)
    assert results["test"]["loss"] < 0.1 < 1 < results["test_before"]["loss"]
    assert (results["test"]["replies"], results["test"]["unfinished"]) == (20, 0)
    assert minitf("chat", instructed, "They sell the fish.").succeeded().out == "They.\n"
    assert (
        AutoTokenizer.from_pretrained(instructed).get_vocab() == AutoTokenizer.from_pretrained(pretrained).get_vocab()
    )
    assert minitf("evaluate", instructed, "--data", instructions_file, "--json").json()["records"] == 720


def test_an_instruction_adapter_chats_before_and_after_merging(pretrained, instructions_file):
    flags = ("--data", instructions_file, "--lora", "--steps", 60)
    minitf("train", "--recipe", "instruct", "--from", pretrained, *flags).succeeded()
    minitf("export", "runs/instruct", "merged", "--format", "merged").succeeded()
    results = results_of("runs/instruct")
    assert results["test"]["loss"] < results["test_before"]["loss"] / 2 and results["test"]["unfinished"] == 0
    replies = {minitf("chat", model, "You draw the car.").succeeded().out for model in ("runs/instruct", "merged")}
    assert len(replies) == 1 and replies <= {f"{answer}\n" for _, answer in toy_instructions()}


def test_instructions_that_mostly_do_not_fit_are_refused(pretrained):
    write_jsonl("long.jsonl", [{"prompt": f"Say {number}.", "completion": "tea " * 40} for number in range(30)])
    minitf("train", "--recipe", "instruct", "--from", pretrained, "--data", "long.jsonl").refused("doesn't fit in 32")


def test_the_cards_snippet_and_the_pipeline_run_without_our_package(pretrained, instructed):
    snippets = [
        (f / "README.md").read_text(encoding="utf-8").split("```")[1].removeprefix("python")
        for f in (pretrained, instructed)
    ]
    code = "".join(
        snippet.replace('"."', repr(str(folder))).replace("What is the capital of France?", "We buy tea.")
        for snippet, folder in zip(snippets, (pretrained, instructed), strict=True)
    )
    code += f"""
from transformers import pipeline
chat = pipeline("text-generation", model={str(instructed)!r}, trust_remote_code=True)
print(chat([{{"role": "user", "content": "You buy tea."}}], do_sample=False)[0]["generated_text"][-1]["content"])
"""
    written = without_our_package(code).out
    assert written.startswith("Once upon a time") and written.endswith("We buy tea.We.\nYou.\n")


def test_a_test_file_inside_the_training_folder_is_not_trained_on():
    Path("texts").mkdir()
    Path("texts/train.txt").write_text(toy_text(), encoding="utf-8")
    Path("texts/test.txt").write_text(toy_text().upper(), encoding="utf-8")
    run = minitf("train", "--data", "texts", "--test", "texts/test.txt", "--steps", 1, *TINY_LM).succeeded()
    assert f"{len(toy_text()):,} characters" in run.err
    results = results_of("runs/lm")
    assert results["data"]["test_is_given"] and results["test"]["tokens"] > results["data"]["train"]


def test_a_folders_instructions_take_the_roles_of_their_names_and_validation_never_overlaps_the_test(pretrained):
    records = [{"prompt": prompt, "completion": answer} for prompt, answer in toy_instructions()]
    Path("chats").mkdir()
    for name, part in {"train": records[:100], "dev": records[95:110], "test": records[105:112]}.items():
        write_jsonl(f"chats/{name}.jsonl", part)
    minitf("train", "--recipe", "instruct", "--from", pretrained, "--data", "chats", "--steps", 1).succeeded()
    data = results_of("runs/instruct")["data"]
    assert (data["train"], data["valid"], data["test"]) == (95, 10, 7)


def test_the_held_out_tail_is_not_trained_on_in_a_copy_and_its_score_says_that_it_chose_the_checkpoint():
    for name in ("story.txt", "story copy.txt"):
        save(f"texts/{name}", toy_text())
    run = minitf("train", "--data", "texts", "--tokenizer", "char", "--steps", 1, *TINY_LM).succeeded()
    data = results_of("runs/lm")["data"]
    assert data["train"] == pytest.approx(2 * len(toy_text()) - 2 * data["valid"], abs=100)
    for text in (
        run.out,
        *(Path("runs/lm", name).read_text(encoding="utf-8") for name in ("README.md", "report.html")),
    ):
        assert "also chose the checkpoint" in text
    minitf("train", "--data", save("loop.txt", "We buy tea. " * 300), *TINY_LM).refused("only repeats its own end")
