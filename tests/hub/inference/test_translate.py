import io
import json
import re
import shutil
import signal
from contextlib import redirect_stdout
from itertools import count
from pathlib import Path

import openpyxl
import pytest
import torch
from transformers import AutoModel, AutoTokenizer, GenerationConfig

from minitf_hub import load
from minitf_hub.convert.ctranslate2_spec import write_ctranslate2
from minitf_hub.formats.text_files import arriving_lines
from minitf_hub.inference.loading import load_translator
from minitf_hub.inference.translator import Translator
from minitf_train.cli import main
from modeling_minitf.text_decoding import generate_with
from modeling_minitf.text_translation import IN_PARTS

from running import MINITF, TINY, in_process, minitf, results_of, snapshot, weights_of, without_our_package
from samples import po, quoted, save, tmx, tsv, xliff, xlsx
from toy import toy_pairs


def test_one_line_comes_out_for_each_line_in(trained):
    text = "我們明天買書。\r\n\r\n你卖鱼。我看马。\r\n \r\n老师\u2028画花。"
    expected = "We buy the book tomorrow.\n\nYou sell the fish. I see the horse.\n \n"
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "gb18030"):
        out = minitf("translate", trained, stdin=text.encode(encoding)).succeeded().out
        assert out.startswith(expected)
        assert out.count("\n") == 5
    minitf("translate", trained, "--input", save("in.txt", text), "--output", "out.txt").succeeded()
    assert Path("out.txt").read_text(encoding="utf-8") == out
    run = minitf("translate", trained, "--input", "in.txt", "--output", "in.txt").refused("already exists")
    assert "delete" not in run.err.lower()
    assert minitf("translate", trained).succeeded().out == ""


@pytest.mark.parametrize("beams", [None, 1])
def test_a_plain_generate_gives_the_commands_translation(trained, beams):
    model, tokenizer = AutoModel.from_pretrained(trained), AutoTokenizer.from_pretrained(trained)
    texts = ["他们每年找车。", "鱼鱼买我。"]
    options, flags = ({"num_beams": beams}, ("--beams", beams)) if beams else ({}, ())
    generated = [model.generate(**tokenizer(text, return_tensors="pt"), **options)[0] for text in texts]
    expected = [text.strip() for text in tokenizer.batch_decode(generated, skip_special_tokens=True)]
    assert minitf("translate", trained, *texts, *flags).succeeded().out.splitlines() == expected


def test_a_model_without_marks_keeps_everything_by_translating_in_parts_and_says_so(robust):
    run = minitf("translate", robust, "我买书。", "我买书%s你卖鱼{name}").succeeded()
    assert run.out.splitlines()[0] == "I buy the book." and re.fullmatch(
        r"I buy.* %s .*fish.* \{name\}", run.out.splitlines()[1]
    )
    assert run.err == f"line 2: {IN_PARTS}\n0 from the memory, 2 by the model, 1 to check first.\n"


@pytest.mark.parametrize("form", [None, "ctranslate2", "int8"])
def test_a_model_with_marks_places_numbers_placeholders_and_tags_and_so_do_its_exports(marked, form):
    if form:
        minitf("export", marked, "out", "--format", form).succeeded()
    run = minitf("translate", "out" if form else marked, "我买13800138000本书。", "他们卖{name}。", "你看<b>鱼</b>。")
    first, second, third = run.succeeded().out.splitlines()
    assert first == "I buy 13800138000 books." and re.fullmatch(r"They sell (the )?\{name\}\.", second)
    assert re.fullmatch(r"You see (the )?<b>(the )?fish</b>\.", third)
    assert run.err == "0 from the memory, 3 by the model, 0 to check first.\n"


def test_the_pipeline_keeps_things_without_our_package_and_a_plain_generate_still_translates(marked):
    code = f"""
from transformers import pipeline
translator = pipeline("translation", model={str(marked)!r}, trust_remote_code=True)
print(*(each["translation_text"] for each in translator(["你卖3万本书。", "我买鱼。"], glossary={{"鱼": "cod"}})))
ids = translator.model.generate(**translator.tokenizer("我买鱼。", return_tensors="pt"))
print(translator.tokenizer.decode(ids[0], skip_special_tokens=True))"""
    assert re.fullmatch(r"You sell 30,000 books. I buy (the )?cod.\nI buy the fish.\n", without_our_package(code).out)


def test_input_in_another_script_comes_back_unchanged_with_one_warning(trained):
    run = minitf("translate", trained, "Hello world.", "Good morning.", "我买书。").succeeded()
    assert run.out == "Hello world.\nGood morning.\nI buy the book.\n" and run.err.count("wrong way round") == 1
    run = minitf("translate", trained, "Hello world.", "我买书。", "---").succeeded()
    assert run.err == "0 from the memory, 3 by the model, 0 to check first.\n"


TBX = """<martif type="TBX"><text><body><termEntry>
<langSet xml:lang="en"><tig><term>pike</term>
<termNote type="administrativeStatus">deprecatedTerm-admn-sts</termNote></tig>
<tig><term>cod</term></tig><tig><term>codfish</term></tig></langSet>
<langSet xml:lang="zh-CN"><tig><term>鳕</term></tig><tig><term>鱼</term></tig></langSet></termEntry>
<termEntry><langSet xml:lang="en"><tig><term>mustang</term></tig></langSet>
<langSet xml:lang="zh-CN"><tig><term>馬</term></tig></langSet>
</termEntry></body></text></martif>"""
TERMS = [("鱼", "cod"), ("馬", "mustang")]
GLOSSARIES = {
    "a.tsv": tsv(TERMS),
    "a.csv": quoted([("English", "中文"), *(term[::-1] for term in TERMS)]),
    "a.xlsx": xlsx(TERMS),
    "a.tbx": TBX,
}


@pytest.mark.parametrize("name", GLOSSARIES)
@pytest.mark.parametrize("run", ["trained", "marked"])
def test_a_glossarys_terms_are_always_used_and_never_stored(name, run, request):
    folder = request.getfixturevalue(run)
    before = snapshot(folder)
    out = (
        minitf("translate", folder, "我买鱼。", "你看马。", "--glossary", save(name, GLOSSARIES[name])).succeeded().out
    )
    assert re.fullmatch(r"I buy.* cod\.\nYou see.* mustang\.\n", out) and snapshot(folder) == before


def test_a_term_with_two_translations_is_refused(trained):
    glossary = save("a.tsv", tsv([*TERMS, ("魚", "carp")]))
    minitf("translate", trained, "鱼", "--glossary", glossary).refused("line 3", "'carp' here and 'cod' at 1")


def test_chinese_passes_through_arguments_and_pipes_under_an_ascii_locale(trained):
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    run = in_process(*MINITF, "translate", trained, "我买书。", "<b 书>", **locale).succeeded()
    assert run.out.startswith("I buy the book.")
    assert run.out.endswith("\n<b 书>\n")


def test_a_folder_that_is_not_a_whole_translator_is_refused(trained, pretrained, tmp_path):
    def damaged(name, content):
        folder = shutil.copytree(trained, tmp_path / f"without-{name}-{content}")
        (folder / name).unlink() if content is None else (folder / name).write_text(content, encoding="utf-8")
        return minitf("translate", folder, "书")

    damaged("config.json", None).refused("hasn't finished", "--resume")
    damaged("config.json", "{").refused("config.json is damaged")
    damaged("source_tokenizer.json", None).refused("has no source_tokenizer.json")
    damaged("model.safetensors", "cut").refused("can't be loaded")
    minitf("translate", pretrained, "书").refused("is a language model")


def test_pickled_weights_and_a_folders_own_code_are_never_run(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "model")
    for file in folder.glob("*.py"):
        file.write_text("raise SystemExit('the folder ran')", encoding="utf-8")
    assert minitf("translate", folder, "我买书。").succeeded().out == "I buy the book.\n"
    torch.save(weights_of(folder), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    minitf("translate", folder, "书").refused("model.safetensors")


def press_ctrl_c(monkeypatch, chunk, times):
    """While that chunk of texts is being translated."""
    translate, calls = Translator.translate, count(1)

    def interrupted(self, texts, **options):
        for _ in range(times if next(calls) == chunk else 0):
            signal.raise_signal(signal.SIGINT)
        return translate(self, texts, **options)

    monkeypatch.setattr(Translator, "translate", interrupted)


@pytest.mark.parametrize(("chunk", "times"), [(1, 1), (2, 2)])
def test_output_never_replaces_a_file_that_appears_and_ctrl_c_keeps_the_finished_lines(
    chunk, times, trained, monkeypatch
):
    def appearing(name, **options):
        Path("out.txt").write_text("mine", encoding="utf-8")
        return load_translator(name, **options)

    monkeypatch.setattr("minitf_train.cli.translate.load_translator", appearing)
    press_ctrl_c(monkeypatch, chunk, times)
    run = minitf("translate", trained, "--input", save("in.txt", "我买书。\n" * 1500), "--output", "out.txt")
    run.refused("out-2.txt has the first 1,000 lines")
    assert Path("out.txt").read_bytes() == b"mine" and Path("out-2.txt").read_bytes() == b"I buy the book.\n" * 1000


SOURCES = ["我买书。", "你卖鱼。", "我看马。"]
UNTRANSLATED = {
    "a.po": po([(source, "") for source in SOURCES]),
    "a.xlf": xliff([(source, "") for source in SOURCES]),
    "a.csv": quoted([("zh", "en"), *((source, "") for source in SOURCES)]),
    "a.xlsx": xlsx([("zh", "en"), *((source,) for source in SOURCES)]),
    "a.md": "\n\n".join(SOURCES),
    "a.html": "<br>".join(SOURCES),
    "a.srt": "".join(f"{n}\n00:00:0{n},000 --> 00:00:0{n},900\n{text}\n\n" for n, text in enumerate(SOURCES, 1)),
    "a.vtt": "WEBVTT\n\n" + "".join(f"00:0{n}.000 --> 00:0{n}.900\n{text}\n\n" for n, text in enumerate(SOURCES, 1)),
}


@pytest.mark.parametrize("name", UNTRANSLATED)
def test_ctrl_c_keeps_the_finished_part_of_any_format_and_a_second_run_fills_the_rest(name, trained, monkeypatch):
    def text_of(file):
        if name != "a.xlsx":
            return Path(file).read_text(encoding="utf-8")
        return str(list(openpyxl.load_workbook(file).worksheets[1].values))

    monkeypatch.setattr("minitf_train.cli.translate.CHUNK_TEXTS", 1)
    press_ctrl_c(monkeypatch, chunk=2, times=1)
    run = minitf("translate", trained, "--input", save(name, UNTRANSLATED[name]), "--output", f"part-{name}")
    run.refused("the first 2 translations")
    part = text_of(f"part-{name}")
    assert "I buy the book." in part and "You sell the fish." in part and "我看马。" in part and "horse" not in part
    minitf("translate", trained, "--input", f"part-{name}", "--output", f"whole-{name}").succeeded()
    assert "I see the horse." in text_of(f"whole-{name}")


def test_a_files_own_line_ends_reach_a_windows_stdout_unchanged(trained):
    stdout = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="\r\n")
    with redirect_stdout(stdout):
        assert main(["translate", str(trained), "--input", save("a.md", "我买书。\r\n")]) == 0
    assert stdout.buffer.getvalue() == b"I buy the book.\r\n"


@pytest.mark.parametrize("flag", ["--glossary", "--memory"])
@pytest.mark.parametrize("encoding", ["gbk", "utf-8", "utf-16"])
def test_the_named_encoding_reaches_a_glossary_or_memory_that_is_not_in_unicode(flag, encoding, trained):
    files = ("--input", save("in.txt", "鱼", "gbk"), flag, save("terms.tsv", "鱼\tcod\n", encoding))
    assert minitf("translate", trained, *files, "--encoding", "gbk").succeeded().out == "cod\n"


@pytest.mark.parametrize("flag", ["--glossary", "--memory"])
def test_a_glossary_or_memory_without_translations_is_refused_and_gaps_in_one_are_counted(flag, trained):
    minitf("translate", trained, "鱼", flag, save("a.csv", "zh,en\n鱼,\n马,\n")).refused("a.csv, line 2", "every row")
    run = minitf("translate", trained, "鱼", flag, save("b.csv", "zh,en\n鱼,cod\n马,\n")).succeeded()
    assert run.out == "cod\n" and "b.csv, line 3: one side is empty. 1 such" in run.err


def test_a_files_name_is_not_translated(trained):
    minitf("translate", trained, save("notes.txt", "书")).refused("--input")


def test_without_its_generation_config_a_model_still_has_all_its_positions(trained):
    shutil.copytree(trained, "model", ignore=shutil.ignore_patterns("generation_config.json"))
    model, tokenizer = (loaded := load("model")).model, loaded.tokenizer
    [[longest]] = generate_with(model, tokenizer, suppress_tokens=[2])([tokenizer.encode("书" * 20)])
    assert len(longest.ids) == 23


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("engine", ["torch", "ctranslate2"])
def test_a_translation_that_never_ends_is_cut_by_its_own_sources_length(engine, beams, trained):
    shutil.copytree(trained, "model")
    settings = GenerationConfig.from_pretrained("model")
    settings.bad_words_ids, settings.eos_token_id = [[2]], 1
    settings.save_pretrained("model")
    translator = load("model")
    if engine == "ctranslate2":
        Path("fast").mkdir()
        write_ctranslate2(translator.model, translator.tokenizer, Path("fast"), int8=False)
        translator.tokenizer.save_pretrained("fast")
        translator = load("fast")
    short, longer = translator.engine.search(num_beams=beams)([[300, 2], [300, 301, 302, 2]])
    assert (len(short[0].ids), len(longer[0].ids)) == (3 * 2 + 10, 3 * 4 + 10)


def test_a_model_whose_targets_are_far_longer_than_their_sources_may_write_them_whole():
    pairs = [(source, " ".join([target] * 6)) for source, target in toy_pairs()]
    flags = ("--steps", 1, *TINY, "--model.max-position-embeddings", 64, "--source-lang", "zh", "--target-lang", "en")
    minitf("train", "--data", save("long.tsv", tsv(pairs)), *flags).succeeded()
    tokenizer = load("runs/translate").tokenizer
    for source, target in pairs[:50]:
        assert len(tokenizer(text_target=target).input_ids) <= tokenizer.longest_translation(
            len(tokenizer.encode(source))
        )


@pytest.mark.parametrize("beams", [1, 3])
def test_decoding_does_not_keep_the_scores_of_the_whole_vocabulary(beams, trained, monkeypatch):
    translator, outputs = load(trained), []
    generate = translator.model.generate
    monkeypatch.setattr(translator.model, "generate", lambda **given: outputs.append(generate(**given)) or outputs[0])
    assert translator.translate("我买书。", beams=beams)[0].text == "I buy the book."
    assert sum(scores.untyped_storage().nbytes() for scores in outputs[0].scores) == 0


def test_another_models_tokenizer_is_refused_whatever_its_size(trained, marked):
    shutil.copytree(trained, "model")
    AutoTokenizer.from_pretrained(marked).save_pretrained("model")
    minitf("translate", "model", "书").refused("another model's")
    AutoTokenizer.from_pretrained(trained).save_pretrained("model")
    source = Path("model/source_tokenizer.json")
    source.write_text(source.read_text(encoding="utf-8").replace("书", "狗"), encoding="utf-8")
    minitf("translate", "model", "书").refused("another model's")


def test_the_memory_comes_first_and_json_has_each_lines_score(trained):
    memory = save(
        "memory.tmx", tmx([("我买书。", "An older one."), ("我买书。", "I purchase  books."), ("二\n行", "Two\nlines")])
    )
    before = snapshot(trained)
    run = minitf("translate", trained, "  我买书。", "你卖鱼。", "--json", "--memory", memory).succeeded()
    first, second = map(json.loads, run.out.splitlines())
    assert first == {"text": "  I purchase  books.", "score": 1.0, "check": False, "warnings": [], "memory": True}
    assert (second["text"], second["memory"]) == ("You sell the fish.", False) and 0.5 < second["score"] < 1
    assert run.err == "1 from the memory, 1 by the model, 0 to check first.\n" and snapshot(trained) == before
    assert load(trained).translate("二\n行", memory=memory)[0].text == "Two\nlines"


def test_a_pipe_is_answered_line_by_line_and_in_batches_when_many_wait():
    class Pipe:
        chunks = iter(["a\n书".encode()[:-1], "书".encode()[-1:] + b"\r\nb\nc", b""])

        def read1(self, _):
            return next(self.chunks)

    lines = arriving_lines(pipe := Pipe(), "the input", "utf-8", 10)
    assert next(lines) == ["a"] and pipe.chunks.__length_hint__() == 2
    assert list(lines) == [["书", "b"], ["c"]]


@pytest.mark.parametrize("form", [None, "ctranslate2"])
def test_a_model_without_marks_gets_its_tags_placed_too(robust, form):
    if form:
        minitf("export", robust, "out", "--format", form).succeeded()
    texts = ["我<b>明天</b>买书。", "他们<i>卖</i>鱼。"]
    assert [each.text for each in load("out" if form else robust).translate(texts)] == [
        "I buy the book <b>tomorrow</b>.",
        "They <i>sell</i> the fish.",
    ]


def test_an_export_decodes_greedily_to_the_same_tokens_even_where_the_marks_have_to_be_forced(marked):
    minitf("export", marked, "out", "--format", "ctranslate2").succeeded()
    model, export = load(marked), load("out")
    texts = ["ⓟ①买ⓟ②ⓧ③。", "ⓝ⑤ⓧ⑥ⓦ⑦书。", "我ⓥ①书ⓝ②。", "ⓧ①ⓧ②ⓧ③ⓧ④", "我买书。"]
    sources = model.tokenizer(texts).input_ids
    theirs, ours = ([best.ids for best, *_ in each.engine.search(num_beams=1)(sources)] for each in (export, model))
    assert theirs == ours
    free = model.model.generate(**model.tokenizer(texts[3], return_tensors="pt"), num_beams=1, suppress_tokens=None)
    assert free[0, 1:].tolist() != ours[3]


def test_a_plain_generate_never_writes_a_mark(marked):
    translator = load(marked)
    ids = translator.model.generate(**translator.tokenizer("我买ⓝ①本书。", return_tensors="pt"))
    assert not re.search("[①-⑫]", translator.tokenizer.decode(ids[0]))


def test_the_threshold_is_chosen_on_the_validation_pairs_and_travels_with_the_model(toy_file):
    minitf("train", "--data", toy_file, "--steps", 25, *TINY, "--output-dir", "run").succeeded()
    minitf("export", "run", "out", "--format", "ctranslate2").succeeded()
    chosen = results_of("run")["valid"]["check_below"]
    assert chosen != 0.7 and [load(name).translate("书。")[0].threshold for name in ("run", "out")] == [chosen] * 2


def test_what_cannot_be_translated_is_left_empty_and_counted(trained):
    entries = po([("{n, plural, other {# 本书}}", ""), ("我买书。", "")])
    run = minitf("translate", trained, "--input", save("a.po", entries)).succeeded()
    assert '本书}}"\nmsgstr ""' in run.out and "1 by the model, 0 to check first. 1 left untranslated." in run.err


def test_sampling_takes_the_place_of_beams_and_a_seed_repeats_it(trained):
    def sampled(*flags):
        return minitf("translate", trained, "我买书。", "--temperature", 3, *flags).succeeded().out

    assert sampled("--seed", 1) == sampled("--seed", 1) != sampled("--seed", 2)
    assert sampled("--top-k", 1) == sampled("--top-p", 0.001) == "I buy the book.\n"
    minitf("translate", trained, "书", "--top-p", 0.9, "--beams", 4).refused("place of beam search")


def test_a_glossary_is_folded_once_and_again_when_it_changes(marked):
    loaded, terms = load(marked), {"书": "tome"}
    assert loaded.tokenizer.protector(terms) is loaded.tokenizer.protector(dict(terms))
    assert loaded.translate("书", glossary=terms)[0].text == "tome"
    terms["书"] = "volume"
    assert loaded.translate("书", glossary=terms)[0].text == "volume"
