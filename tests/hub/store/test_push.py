"""The real huggingface_hub client, against the stand-in Hub."""

import json
import re
import shutil
import socket
from pathlib import Path

import pytest
from huggingface_hub import ModelCard, constants
from transformers import AutoModel, AutoTokenizer

from minitf_hub import load
from minitf_hub.store.download import find_folder

from running import MINITF, QUICK, ROOT, TINY, in_process, minitf, results_of, without_our_package
from stand_in_hub import Repo
from toy import toy_pairs


def snippet(card):
    return re.search(r"```python\n(.*?)```", card, re.DOTALL)[1].replace("我们明天去图书馆。", "我买书。")


def assert_nothing_private(files, *folders):
    assert not {"recipe.toml", "metrics.jsonl", "results.json", "notes.txt", "mine.py"} & files.keys()
    assert not any("checkpoint" in name for name in files)
    for content in files.values():
        for secret in (*(str(folder.parent.parent) for folder in folders), "toy.tsv", *toy_pairs()[0]):
            assert secret.encode() not in content


def test_a_pushed_model_is_one_private_commit_whose_card_snippet_runs(hub, trained):
    shutil.copytree(trained, "model")
    for name in ("notes.txt", "mine.py"):
        Path("model", name).write_text("private", encoding="utf-8")
    assert "learner/toy (private)" in minitf("push", "model", "toy").succeeded().out
    repo = hub.repos["learner/toy"]
    assert (repo.private, len(repo.commits)) == (True, 1)
    assert_nothing_private(repo.files, trained)

    card = repo.files["README.md"].decode()
    assert 'model_id = "learner/toy"' in card
    assert without_our_package(snippet(card)).out == "I buy the book.\n"
    assert minitf("translate", "learner/toy", "我买书。").succeeded().out == "I buy the book.\n"


def test_the_card_gives_languages_task_scores_and_limits(trained):
    card, test = ModelCard.load(trained / "README.md"), results_of(trained)["test"]
    assert (card.data.language, card.data.pipeline_tag) == (["zh", "en"], "translation")
    assert {result.metric_type: result.metric_value for result in card.data.eval_results} == {
        "bleu": test["bleu"],
        "chrf": test["chrf"],
    }
    assert test["bleu_signature"] in card.text
    assert "## Limits" in card.text
    assert "Tatoeba" not in card.text


def test_tatoebas_credit_passes_to_a_fine_tune_and_its_merge(trained, shouting_file):
    card = ModelCard.load(shutil.copytree(trained, Path("base")) / "README.md")
    card.data.datasets = ["tatoeba"]
    card.save("base/README.md")
    minitf("train", "--from", "base", "--lora", "--data", shouting_file, "--steps", 1, *QUICK).succeeded()
    minitf("export", "runs/lora", "merged", "--format", "merged").succeeded()
    for folder in ("runs/lora", "merged"):
        assert "CC BY 2.0 FR" in Path(folder, "README.md").read_text(encoding="utf-8")


def test_a_pushed_adapter_names_its_base_by_id_and_revision_and_loads_from_an_empty_cache(hub, trained, adapter):
    minitf("push", adapter, "tuned").refused("Push it first", "--base", "merged")
    assert not hub.repos
    minitf("push", trained, "base", "--public").succeeded()
    minitf("push", adapter, "base", "--base", "learner/base", "--public").refused("can't hold both")
    minitf("push", adapter, "tuned", "--base", "learner/base").succeeded()
    base, files = hub.repos["learner/base"], hub.repos["learner/tuned"].files
    config = json.loads(files["adapter_config.json"])
    assert (config["base_model_name_or_path"], config["revision"], base.private) == ("learner/base", base.head, False)
    assert_nothing_private(files, trained, adapter)

    base.commit({"model.safetensors": b"a later, different model"})
    assert without_our_package(snippet(files["README.md"].decode())).out == "I buy the book!\n"
    assert minitf("translate", "learner/tuned", "我买书。").succeeded().out == "I buy the book!\n"


def test_training_from_a_hub_model_pushes_its_adapter(hub, trained, shouting_file):
    flags = ("--lora", "--data", shouting_file, "--steps", 1, *QUICK, "--push-to-hub", "tuned")
    minitf("train", "--from", trained, *flags).refused("Push it first")
    minitf("push", trained, "start").succeeded()
    minitf("train", "--from", "learner/start", *flags).succeeded()
    assert ModelCard(hub.repos["learner/tuned"].files["README.md"].decode()).data.base_model == "learner/start"


def test_transformers_own_push_to_hub_gives_a_repo_that_loads(hub, trained):
    AutoModel.from_pretrained(trained).push_to_hub("learner/stock")
    AutoTokenizer.from_pretrained(trained).push_to_hub("learner/stock")
    code = (
        "from transformers import pipeline\n"
        "print(pipeline('translation', model='learner/stock', trust_remote_code=True)('我买书。你卖鱼。'))"
    )
    assert without_our_package(code).out == "[{'translation_text': 'I buy the book. You sell the fish.'}]\n"


@pytest.mark.parametrize(
    ("repo", "token", "role", "phrase"),
    [
        ("toy", "hf_wrong", "write", "refused your token"),
        ("toy", "", "write", "hf auth login"),
        ("toy", None, "read", "may only read"),
        ("a/b/c", None, "write", "isn't a repo name"),
        ("stranger/toy", None, "write", "can't write to stranger"),
    ],
)
def test_the_login_and_the_name_are_checked_before_training(hub, toy_file, monkeypatch, repo, token, role, phrase):
    hub.role = role
    if token is not None:
        monkeypatch.setenv("HF_TOKEN", token)
    minitf("train", "--data", toy_file, "--push-to-hub", repo).refused(phrase)
    assert not Path("runs").exists()


def test_after_a_failed_upload_the_model_is_safe_and_the_given_command_works(hub, toy_file):
    hub.fail_commits = True
    run = minitf("train", "--data", toy_file, "--steps", 1, *TINY, "--push-to-hub", "toy", "--public").refused(
        "is safe in"
    )
    hub.fail_commits = False
    minitf(*run.err.splitlines()[-1].split()[1:]).succeeded()
    assert "model.safetensors" in hub.repos["learner/toy"].files


def test_a_hub_that_never_answers_fails_and_names_hf_endpoint(trained, monkeypatch):
    monkeypatch.setattr("minitf_hub.remote.PROBE_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        minitf("push", trained, "toy").refused("HF_ENDPOINT", "is safe in")
        minitf("translate", "somebody/model", "书").refused("HF_ENDPOINT")


def test_pushing_again_removes_our_stale_files_and_nobody_elses(hub, trained):
    minitf("export", trained, "fast", "--format", "ctranslate2").succeeded()
    minitf("push", "fast", "toy").succeeded()
    hub.repos["learner/toy"].commit({"LICENSE": b"mine", "extra/config.json": b"{}"})
    minitf("push", trained, "toy").succeeded()
    files = hub.repos["learner/toy"].files.keys()
    assert {"LICENSE", "extra/config.json"} <= files and not {"model.bin", "minitf_config.json"} & files
    assert minitf("translate", "learner/toy", "我买书。").succeeded().out == "I buy the book.\n"


@pytest.mark.parametrize(
    ("scope", "right", "allowed"),
    [
        ("learner", "write", True),
        ("learner/toy", "write", True),
        ("learner", "content.read", False),
        ("learner/other", "write", False),
    ],
)
def test_a_fine_grained_token_needs_the_right_to_write_this_repo(hub, trained, scope, right, allowed):
    hub.role, hub.scopes = "fineGrained", [{"entity": {"name": scope}, "permissions": [f"repo.{right}"]}]
    run = minitf("push", trained, "toy")
    run.succeeded() if allowed else run.refused("may only read")


def test_a_gated_model_is_called_gated_and_a_private_base_is_not_named_in_the_card(hub, trained, toy_file):
    minitf("push", trained, "secret").succeeded()
    minitf("train", "--from", "learner/secret", "--data", toy_file, "--steps", 1, *QUICK).succeeded()
    assert "secret" not in Path("runs/finetune/README.md").read_text(encoding="utf-8")
    hub.repos["somebody/gated"] = Repo(private=False, gated=True)
    hub.repos["somebody/gated"].commit({"config.json": b"{}"})
    minitf("translate", "somebody/gated", "书").refused("is gated. Accept its terms")


def test_weights_in_their_makers_own_format_are_not_downloaded(hub):
    hub.repos["somebody/mistral"] = Repo(private=False)
    hub.repos["somebody/mistral"].commit(dict.fromkeys(("model.safetensors", "consolidated.safetensors"), b"weights"))
    assert [file.name for file in find_folder("somebody/mistral")[0].iterdir()] == ["model.safetensors"]


def test_work_on_a_local_adapter_makes_no_request(hub, adapter):
    run = in_process(*MINITF, "translate", adapter, "我买书。").succeeded()
    assert not hub.requests and "trust_remote_code" not in run.err and "kernel" not in run.err


def test_a_public_repo_gets_nothing_without_the_flag_and_that_is_said_before_training(hub, trained, toy_file):
    hub.repos["learner/open"] = Repo(private=False)
    minitf("push", trained, "open").refused("is public", "--public")
    minitf("train", "--data", toy_file, "--push-to-hub", "open").refused("is public", "--public")
    assert not hub.repos["learner/open"].commits and not hub.blobs and not Path("runs").exists()
    assert "(public)" in minitf("push", trained, "open", "--public").succeeded().out


def test_an_older_folders_dictionary_is_pushed_without_its_exact_counts(hub):
    path = shutil.copytree(ROOT / "tests/stored/format-1/marks", Path("old")) / "dictionary.json"
    counts = {"癌": 1, "鹅": 5, "鱼": 7, "书": 101}
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"counts": counts}), encoding="utf-8")
    minitf("push", "old", "toy").succeeded()
    assert json.loads(hub.repos["learner/toy"].files["dictionary.json"])["counts"] == {"书": 96, "鱼": 6}
    assert load("old").tokenizer.dictionary.counts == counts
