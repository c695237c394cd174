import json
import re
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModel, AutoTokenizer

from running import minitf
from toy import save_gpt2, save_llama, tokens

# Of the six clocks, this leaves one as it is, slows one in part, and slows the rest in full.
LLAMA3 = dict(rope_type="llama3", rope_theta=1e4, factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0)
LLAMA3 |= dict(original_max_position_embeddings=48)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("llama", dict(tie_word_embeddings=True, rope_parameters={"rope_type": "default", "rope_theta": 1e5})),
        ("llama", dict(attention_bias=True)),
        ("mistral", dict(sliding_window=5)),
        ("qwen2", {}),
        ("qwen3", dict(head_dim=8)),
        ("qwen3", dict(head_dim=16)),
        ("llama", dict(head_dim=12, rope_parameters=LLAMA3)),
    ],
)
def test_an_imported_model_gives_the_originals_logits_and_greedy_tokens(kind, options):
    theirs = save_llama("original", kind, **options)
    report = minitf("import", "original", "ours").succeeded().out
    assert re.search(r"The logits are (exactly|within [1-9]e-\d+ of) the original's", report)
    ours, ids = AutoModel.from_pretrained("ours"), tokens(2, 12)
    assert type(ours).__name__ == "MiniTFForCausalLM"
    assert_close(ours(ids).logits, theirs(ids).logits, atol=1e-4, rtol=0)
    greedy = dict(do_sample=False, min_new_tokens=50, max_new_tokens=50)
    assert ours.generate(ids, **greedy).equal(theirs.generate(ids, **greedy))


@pytest.mark.parametrize("options", [{}, dict(activation_function="relu", n_inner=48, tie_word_embeddings=False)])
def test_so_does_gpt2(options):
    theirs = save_gpt2("original", **options)
    minitf("import", "original", "ours").succeeded()
    ours, ids = AutoModel.from_pretrained("ours"), tokens(2, 12)
    assert_close(ours(ids).logits, theirs(ids).logits, atol=1e-4, rtol=0)
    greedy = dict(do_sample=False, min_new_tokens=50, max_new_tokens=50)
    assert ours.generate(ids, **greedy).equal(theirs.generate(ids, **greedy))
    save_gpt2("other", scale_attn_by_inverse_layer_idx=True)
    minitf("import", "other", "refused").refused("scale_attn_by_inverse_layer_idx")


def test_an_import_keeps_the_tokenizer_and_its_template_and_is_stored_in_fp32(instructions_file):
    save_llama("original", "llama").to(torch.bfloat16).save_pretrained("original")
    Path("original/chat_template.jinja").write_text(
        "{% for m in messages %}[{{ m.content }}]<eos>{% endfor %}", encoding="utf-8"
    )
    assert "minitf chat ours" in minitf("import", "original", "ours").succeeded().out
    assert AutoModel.from_pretrained("ours").dtype == torch.float32
    minitf(
        "train", "--recipe", "instruct", "--from", "ours", "--lora", "--data", instructions_file, "--steps", 2
    ).succeeded()
    chat = [{"role": "user", "content": "We buy 茶."}]
    ids = [
        AutoTokenizer.from_pretrained(name).apply_chat_template(chat).input_ids
        for name in ("original", "runs/instruct")
    ]
    assert ids[0] == ids[1]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model_type": "gemma"}, "'gemma'"),
        ({"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4}}, "rope_type 'linear'"),
        ({"hidden_act": "gelu"}, "hidden_act 'gelu'"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantization_config"),
    ],
)
def test_a_feature_that_we_lack_is_refused_by_name_and_nothing_is_written(change, named):
    save_llama("original", "llama")
    config = Path("original/config.json")
    config.write_text(json.dumps(json.loads(config.read_bytes()) | change), encoding="utf-8")
    minitf("import", "original", "ours").refused(named)
    assert [path.name for path in Path().iterdir()] == ["original"]
