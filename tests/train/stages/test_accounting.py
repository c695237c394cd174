import pytest
from peft import LoraConfig, get_peft_model
from torch.utils.flop_counter import FlopCounterMode

from minitf_train.stages.accounting import non_embedding_parameters, step_flops

from running import results_of
from toy import OPTIONS, inputs_for, tiny_model, tokens


def counted(model, inputs):
    with FlopCounterMode(display=False) as counter:
        model(**inputs).logits.sum().backward()
    return counter.get_total_flops()


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize("form", ["lm", "translator"])
def test_flops_are_those_that_torch_counts(form, options):
    model = tiny_model(form, **options, attn_implementation="eager")
    inputs = inputs_for(model, tokens(3, 7))
    assert step_flops(model, inputs) == counted(model, inputs)


def test_frozen_weights_cost_less():
    model = get_peft_model(tiny_model("lm", attn_implementation="eager"), LoraConfig(target_modules="all-linear"))
    model.enable_input_require_grads()
    inputs = inputs_for(model, tokens(3, 7))
    assert step_flops(model, inputs, is_lora=True) == counted(model, inputs)


def test_parameters_are_counted_without_any_table():
    plain, tables = tiny_model("lm"), tiny_model("lm", vocab_size=90, positions="learned", tie_word_embeddings=False)
    assert non_embedding_parameters(plain) == non_embedding_parameters(tables) == plain.num_parameters() - 40 * 32


def test_a_run_records_what_it_has_used(pretrained):
    results = results_of(pretrained)
    assert results["tokens_seen"] == pytest.approx(200 * 256, rel=0.05)
    assert 1 < results["flops"] / (6 * results["parameters"] * results["tokens_seen"]) < 1.3
    assert 0 < results["non_embedding_parameters"] < results["parameters"]
