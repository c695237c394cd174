import json
import re
from pathlib import Path

import pytest
import torch
from ctranslate2.specs import ModelSpec
from gguf import GGUFReader
from safetensors import safe_open
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

from benchmarks.llama_cpp import TEXTS, compare
from minitf_hub.convert import ctranslate2_spec as ctranslate2
from minitf_hub.convert.export import export
from minitf_hub.errors import UserError
from minitf_train.data.vocabulary import character_vocabulary

from running import TINY_LM, minitf, results_of, without_our_package
from stand_in_hub import USER
from toy import OPTIONS, tiny_model, toy_pairs, toy_text, write_pairs

FORMS = [("int8",), ("int4",), ("ctranslate2",), ("ctranslate2", "--precision", "int8")]
DEFAULT_TRANSLATOR = dict(norm="layernorm", qk_norm=True, scale_embedding=True)


def save_random(form, like, **options):
    """A random model with the tokenizer of a trained one."""
    tokenizer = AutoTokenizer.from_pretrained(like)
    sizes = {"source_vocab_size": len(tokenizer.source)} if form == "translator" else {}
    model = tiny_model(form, vocab_size=len(tokenizer), **sizes, **options)
    model.generation_config.max_length = 24
    model.save_pretrained("model")
    tokenizer.save_pretrained("model")
    return model


@pytest.mark.parametrize("form", FORMS, ids=" ".join)
def test_an_exported_adapter_translates_and_is_scored(form, adapter):
    printed = minitf("export", adapter, "out", "--format", *form).succeeded().out
    assert re.search(r"MB of weights.*\n\d of 6 greedy outputs", printed)
    assert int(re.search(r"(\d) of 6", printed)[1]) >= (3 if form == ("int4",) else 5 if "int8" in form else 6)
    assert (
        minitf("translate", "out", "我买书。", "", "老师明天画马。").succeeded().out
        == "I buy the book!\n\nThe teachers draw the horse tomorrow!\n"
    )
    write_pairs(Path("a.tsv"), [(source, target.replace(".", "!")) for source, target in toy_pairs()[:20]])
    assert minitf("evaluate", "out", "--data", "a.tsv", "--json").json()["bleu"] > 80
    minitf("train", "--from", "out", "--data", "a.tsv").refused("needs the model it was made from")


@pytest.mark.parametrize("form", FORMS, ids=" ".join)
def test_an_exported_language_model_writes_and_is_scored(form, instructed, instructions_file):
    minitf("export", instructed, "out", "--format", *form).succeeded()
    assert minitf("chat", "out", "They sell the fish.").succeeded().out == "They.\n"
    assert minitf("generate", "out", "We", "--seed", 1, "--max-new-tokens", 40).succeeded().out.startswith("We")
    loss = minitf("evaluate", "out", "--data", instructions_file, "--json").json()["loss"]
    assert loss == pytest.approx(results_of(instructed)["test"]["loss"], abs=0.05)


@pytest.mark.parametrize(("form", "most"), [("int8", 0.30), ("int4", 0.18)])
def test_quantized_layers_are_small_and_load_without_our_package(form, most, pretrained):
    model = save_random("lm", pretrained, hidden_size=128, intermediate_size=256, initializer_range=0.05)
    export("model", Path("out"), form)
    with safe_open("out/model.safetensors", "pt") as file:
        stored = sum(file.get_tensor(key).nbytes for key in file.keys() if "_proj" in key)  # noqa: SIM118
    assert stored <= most * sum(weight.nbytes for name, weight in model.named_parameters() if "_proj" in name)
    code = """
import torch, transformers
model = transformers.AutoModel.from_pretrained("out", trust_remote_code=True)
print(model(torch.tensor([[5, 6, 7]])).logits[0, -1].tolist())"""
    logits = torch.stack(
        [torch.tensor(json.loads(without_our_package(code).out)), model(torch.tensor([[5, 6, 7]])).logits[0, -1]]
    )
    assert logits.corrcoef()[0, 1] > 0.9


@pytest.mark.parametrize(("narrow", "wide"), [(64, 200), (96, 192), (40, 72)])
def test_int4_takes_any_width_on_a_cpu_that_repacks_its_weights(narrow, wide, pretrained, monkeypatch):
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: True)
    repacked = []
    monkeypatch.setattr(
        "bitsandbytes.nn.modules._convert_weight_packed_for_cpu",
        lambda weight, state: repacked.append(tuple(state.shape)) or (weight, state),
    )
    save_random("lm", pretrained, hidden_size=narrow, intermediate_size=wide, initializer_range=0.05)
    assert export("model", Path("out"), "int4").agreement.mean < 0.2
    assert set(repacked) == {64: {(64, 64)}, 96: {(96, 192)}, 40: set()}[narrow]


@pytest.mark.parametrize("form", ["translator", "lm"])
@pytest.mark.parametrize("name", [*OPTIONS, "default"])
def test_ctranslate2_matches_torch_with_every_option_that_it_can_express(form, name, trained, pretrained):
    options = OPTIONS.get(name, DEFAULT_TRANSLATOR)
    like = trained if form == "translator" else pretrained
    if "sliding_window" in options:
        save_random(form, like, **options)
        minitf("export", "model", "out", "--format", "ctranslate2").refused("sliding_window")
    options = options | {"sliding_window": None}
    if form == "translator" and options.get("qk_norm"):
        save_random(form, like, **options)
        minitf("export", "model", "out", "--format", "ctranslate2").refused("cross_query_norm")
        options["cross_query_norm"] = False
    save_random(form, like, **options)
    agreement = export("model", Path("out"), "ctranslate2").agreement
    assert agreement.same == agreement.cases and agreement.largest < 1e-3


def test_int8_weights_are_too_small_to_overflow_a_sum_of_two_products_in_16_bits(trained, monkeypatch):
    saved, save = {}, ModelSpec.save

    def recording(spec, folder):
        saved.update(spec.variables())
        save(spec, folder)

    monkeypatch.setattr(ModelSpec, "save", recording)
    export(str(trained), Path("out"), "ctranslate2", int8=True)
    weights = [saved[name].numpy() for name in saved if f"{name}_scale" in saved]
    assert 2**14 < 2 * 255 * max(int(abs(weight).max()) for weight in weights) < 2**15


def test_an_export_that_went_wrong_is_never_written(trained, monkeypatch):
    monkeypatch.setattr(
        ctranslate2, "fill_linear", lambda spec, *parts: setattr(spec, "weight", -torch.cat([p.weight for p in parts]))
    )
    with pytest.raises(UserError, match="no longer the same model"):
        export(str(trained), Path("out"), "ctranslate2")
    assert not list(Path().iterdir())


def test_a_ctranslate2_export_is_pushed_and_used_from_the_hub(trained, hub):
    minitf("export", trained, "out", "--format", "ctranslate2").succeeded()
    minitf("push", "out", "fast").succeeded()
    assert minitf("translate", f"{USER}/fast", "我买书。").succeeded().out == "I buy the book.\n"


@pytest.mark.parametrize(
    "options", [{}, dict(num_key_value_heads=2, scale_embedding=True), dict(qk_norm=True, tie_word_embeddings=False)]
)
def test_a_gguf_file_gives_our_logits_in_transformers_own_code(options, instructed):
    save_random("lm", instructed, **options)
    assert export("model", Path("out"), "gguf").agreement.largest < 1e-3
    fields = GGUFReader("out/model.gguf").fields
    assert fields["tokenizer.chat_template"].contents() == AutoTokenizer.from_pretrained(instructed).chat_template


def test_what_gguf_cannot_express_is_refused_by_name(trained, pretrained):
    minitf("export", trained, "out", "--format", "gguf").refused("for language models")
    save_random("lm", pretrained, **OPTIONS["textbook"])
    minitf("export", "model", "out", "--format", "gguf").refused("positions 'learned'", "norm_placement 'post'")
    save_random("lm", pretrained)
    character_vocabulary("abc").save_pretrained("model")
    minitf("export", "model", "out", "--format", "gguf").refused("--tokenizer char")
    assert not Path("out").exists()


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--model.num-key-value-heads", 1, "--model.qk-norm")])
def test_llama_cpp_gives_our_token_ids_and_our_greedy_text(flags):
    # The server refuses to return broken UTF-8, so the model has to know the prompts' characters.
    Path("text.txt").write_text(toy_text().replace("tea.", f"tea. {TEXTS[1]}"), encoding="utf-8")
    shape = ("--model.hidden-size", 64, "--model.max-position-embeddings", 128, *flags)
    minitf("train", "--data", "text.txt", "--output-dir", "model", "--steps", 60, *TINY_LM, *shape).succeeded()
    minitf("export", "model", "out", "--format", "gguf").succeeded()
    rows = compare("model", Path("out/model.gguf"))
    assert len(rows) == 3 and all(row["same token ids"] and row["same 30 greedy tokens"] for row in rows)


@pytest.mark.parametrize("options", [{}, OPTIONS["window-mqa"], OPTIONS["textbook"]])
def test_a_file_of_prompts_gives_in_pages_what_each_gives_alone(options, pretrained):
    save_random("lm", pretrained, **options)
    prompts = [english[: 3 + number] for number, (_, english) in enumerate(toy_pairs()[:20])] + [""]
    Path("prompts.txt").write_text("\r\n".join([*prompts, ""]), encoding="utf-8-sig", newline="")
    flags = ("--temperature", 0, "--max-new-tokens", 12)
    minitf("generate", "model", "--input", "prompts.txt", "--output", "out.jsonl", *flags).succeeded()
    records = [json.loads(line) for line in Path("out.jsonl").read_bytes().splitlines()]
    assert [record["prompt"] for record in records] == prompts
    model, tokenizer = AutoModel.from_pretrained("model"), AutoTokenizer.from_pretrained("model")
    for record in records:
        ids = tokenizer.encode(record["prompt"]) or [2]
        alone = model.generate(torch.tensor([ids]), max_length=len(ids) + 12)[0, len(ids) :]
        assert record["text"].rstrip("\ufffd") == tokenizer.decode(alone, skip_special_tokens=True).rstrip("\ufffd")


@pytest.mark.parametrize("form", ["merged", "ctranslate2"])
def test_a_long_prompt_takes_no_room_from_the_others(form, pretrained):
    minitf("export", pretrained, "model", "--format", form).succeeded()

    def texts(*prompts):
        Path("prompts.txt").write_text("\n".join(prompts), encoding="utf-8")
        out = minitf("generate", "model", "--input", "prompts.txt", "--temperature", 0).succeeded().out
        return [json.loads(line)["text"] for line in out.splitlines()]

    beside_a_long_one, long = texts("We", "We buy tea. " * 5 + "We")
    assert [beside_a_long_one] == texts("We") and len(beside_a_long_one) > 2 * len(long) > 0


def test_a_prompt_that_fills_the_context_is_refused_with_its_line(pretrained):
    Path("prompts.txt").write_text("We\n" + "tea " * 40, encoding="utf-8")
    minitf("generate", pretrained, "--input", "prompts.txt").refused("prompts.txt, line 2")


@pytest.mark.parametrize(
    ("options", "architecture"),
    [
        ({}, "LlamaForCausalLM"),
        (dict(bias=True, scale_embedding=True, num_key_value_heads=2), "LlamaForCausalLM"),
        (dict(qk_norm=True, head_dim=16, tie_word_embeddings=False), "Qwen3ForCausalLM"),
    ],
)
def test_a_llama_export_needs_no_code_of_ours_and_gives_the_same_50_greedy_tokens(options, architecture, instructed):
    tokenizer = AutoTokenizer.from_pretrained(instructed)
    model = tiny_model("lm", vocab_size=len(tokenizer), max_position_embeddings=96, **options)
    model.save_pretrained("model")
    tokenizer.save_pretrained("model")
    assert "transformers serve out" in minitf("export", "model", "out", "--format", "llama").succeeded().out
    assert not list(Path("out").glob("*.py")) and "auto_map" not in Path("out/config.json").read_text(encoding="utf-8")

    theirs, chat = AutoModelForCausalLM.from_pretrained("out"), [{"role": "user", "content": "We buy 12 茶."}]
    inputs = [
        each.apply_chat_template(chat, return_tensors="pt")
        for each in (tokenizer, AutoTokenizer.from_pretrained("out"))
    ]
    greedy = dict(do_sample=False, min_new_tokens=50, max_new_tokens=50)
    assert type(theirs).__name__ == architecture
    assert theirs.generate(**inputs[1], **greedy).equal(model.generate(**inputs[0], **greedy))


def test_what_llama_cannot_express_is_refused_by_name(trained, pretrained):
    minitf("export", trained, "out", "--format", "llama").refused("for language models")
    tokenizer = AutoTokenizer.from_pretrained(pretrained)
    tiny_model("lm", vocab_size=len(tokenizer), norm="layernorm").save_pretrained("model")
    tokenizer.save_pretrained("model")
    minitf("export", "model", "out", "--format", "llama").refused("norm 'layernorm'")
