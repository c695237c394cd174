import shutil

from running import minitf, write_jsonl
from samples import save, tsv
from toy import toy_pairs, toy_text


def said(model, data):
    return minitf("evaluate", model, "--data", data).succeeded().err


def test_evaluate_says_how_much_of_its_data_was_trained_on(trained, pretrained, instructed, instructions_file):
    pairs = toy_pairs()
    assert "trained on 94% of this data" in said(trained, save("all.tsv", tsv(pairs)))  # 680 of 720
    assert "trained on 90% of this data" in said(instructed, instructions_file)
    assert "trained on 90% of this data" in said(pretrained, save("all.txt", toy_text()))
    assert "trained on 100% of this data" in said(pretrained, save("part.txt", toy_text()[500:1500]))


def test_new_data_gets_no_such_word(trained, pretrained, instructed):
    assert "train" not in said(trained, save("new.tsv", tsv([("zh", "en"), ("马买我。", "The horse buys me.")])))
    assert "train" not in said(pretrained, save("new.txt", toy_text().upper()))
    assert "train" not in said(instructed, write_jsonl("new.jsonl", [{"prompt": "Tea?", "completion": "Tea."}]))


def test_a_fine_tune_answers_for_its_base_and_a_folder_without_its_recipe_says_that_it_cannot_tell(trained, pretrained):
    save("new.txt", toy_text().upper())
    minitf("train", "--recipe", "lm", "--from", pretrained, "--data", "new.txt", "--steps", 1).succeeded()
    assert "trained on 90%" in said("runs/lm", save("old.txt", toy_text()))
    shutil.copytree(trained, "shared", ignore=shutil.ignore_patterns("recipe.toml"))
    assert "can't be compared" in said("shared", save("a.tsv", tsv(toy_pairs()[:5])))
