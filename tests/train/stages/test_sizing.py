from dataclasses import replace

import pytest

from minitf_train.cli.flags import parse
from minitf_train.recipes.request import load_recipe, requested_recipe
from minitf_train.recipes.schema import ResolvedRecipe, Vocabulary
from minitf_train.stages.sizing import resolve
from minitf_train.tasks.translation.translation_task import TranslationTask, sizes_for

from running import QUICK, minitf


def machine(tokens_per_second_at_128):
    return lambda recipe: tokens_per_second_at_128 * (128 / recipe.model.hidden_size) ** 1.5


class Corpus:
    def __init__(self, pairs):
        self.pairs = pairs

    def __len__(self):
        return self.pairs

    def size(self):
        return 19 * self.pairs


def fitted(flags, speed, pairs=55_000):
    recipe = requested_recipe(None, parse("train", flags.split()), resume=False, folder=None)[1]
    return resolve(recipe, TranslationTask(), {}, Corpus(pairs), 50_000, None, speed)


def test_more_arithmetic_buys_a_wider_model_up_to_what_the_corpus_can_fill():
    old_laptop, laptop, gpu = machine(4_000), machine(28_000), machine(2_000_000)
    runs = [("--minutes 2", old_laptop), ("--minutes 10", laptop), ("--minutes 60", gpu)]
    assert [fitted(*run).model.hidden_size for run in runs] == [64, 192, 256]
    assert fitted("--minutes 60", gpu, pairs=2_000_000).model.hidden_size == 512


def test_a_small_corpus_gets_a_narrow_model_smaller_vocabularies_and_more_regularisation():
    small, large = (fitted("--minutes 10", machine(14_000), pairs) for pairs in (5_000, 500_000))
    assert small.model.hidden_size < large.model.hidden_size
    assert small.model.dropout > large.model.dropout == 0
    assert small.optim.weight_decay > large.optim.weight_decay > 0
    assert sizes_for(Vocabulary(), 5_000) < sizes_for(Vocabulary(), 55_000) == (5500, 4000)


@pytest.mark.parametrize(
    ("budget", "width"), [("--epochs 5", 128), ("--epochs 10", 192), ("--epochs 1", 64), ("--steps 5000", 256)]
)
def test_a_budget_in_epochs_or_steps_never_looks_at_the_machine(budget, width):
    assert fitted(budget, speed=None).model.hidden_size == width


def test_a_used_up_corpus_gets_width_weight_decay_and_embedding_dropout_before_dropout():
    short, long = (fitted(f"--minutes {minutes}", machine(36_000)) for minutes in (4, 10))
    assert (short.model.hidden_size, long.model.hidden_size) == (128, 192)
    assert short.model.dropout == long.model.dropout == 0
    assert (short.optim.embedding_dropout, long.optim.embedding_dropout) == (0.1, 0.2)
    assert short.optim.weight_decay < long.optim.weight_decay
    assert fitted("--model.dropout 0", machine(36_000)).optim.embedding_dropout == 0


def test_a_model_too_small_to_memorise_its_corpus_gets_less_weight_decay():
    def decay(layers):
        shape = f"--model.hidden-size 128 --model.encoder-layers {layers} --model.decoder-layers {layers}"
        return fitted(f"--epochs 4 {shape}", speed=None, pairs=100_000).optim.weight_decay

    assert decay(1) == pytest.approx(decay(4) / 2, rel=0.05)
    assert decay(4) == decay(8)


def test_the_same_time_buys_a_narrower_model_where_the_corpus_is_not_used_up():
    small, large = (fitted("--minutes 10", machine(28_000), pairs) for pairs in (55_000, 500_000))
    assert (small.model.hidden_size, large.model.hidden_size) == (192, 128)


def test_an_explicit_setting_always_wins():
    flags = "--model.hidden-size 40 --model.intermediate-size 50 --model.dropout 0 --batch.tokens 99 "
    recipe = fitted(flags + "--optim.learning-rate 0.1 --optim.weight-decay 0", speed=machine(1), pairs=100)
    assert (recipe.model.hidden_size, recipe.model.intermediate_size, recipe.model.dropout) == (40, 50, 0)
    assert (recipe.batch.tokens, recipe.optim.learning_rate, recipe.optim.weight_decay) == (99, 0.1, 0)
    assert sizes_for(Vocabulary(300, 400), 10**6) == (300, 400)


def test_a_budget_in_minutes_measures_the_machine_and_records_a_choice_that_stays(toy_file):
    minitf("train", "--data", toy_file, "--minutes", 0.005, "--decoding.beams", 1, *QUICK).succeeded()
    stored = load_recipe("runs/translate/recipe.toml")
    assert (stored.model.hidden_size, stored.vocabulary.source_size) == (64, 2400)
    longer = replace(stored, minutes=600)
    assert resolve(longer, TranslationTask(), {}, Corpus(10**6), 1, None, speed=None) == ResolvedRecipe.of(longer)


@pytest.mark.parametrize(
    "flags",
    [
        "--model.num-key-value-heads 2",
        "--model.num-attention-heads 6",
        "--model.num-key-value-heads 3",
        "--model.hidden-size 96 --model.num-key-value-heads 2",
    ],
)
@pytest.mark.parametrize("speed", [4_000, 14_000, 2_000_000])
def test_sizing_finds_a_shape_that_fits_the_heads(flags, speed):
    model = fitted(f"--minutes 10 {flags}", machine(speed)).model
    assert (
        model.hidden_size % (2 * model.num_attention_heads)
        == model.num_attention_heads % model.num_key_value_heads
        == 0
    )


def test_a_deeper_translator_is_narrower_for_the_same_budget():
    deep = fitted("--epochs 10 --model.encoder-layers 12 --model.decoder-layers 12", speed=None)
    assert deep.model.hidden_size < fitted("--epochs 10", speed=None).model.hidden_size


@pytest.mark.parametrize("steps", [18, 200, 5000])
def test_validation_takes_under_a_twentieth_of_any_budget(steps):
    recipe = fitted(f"--steps {steps}", None)
    validating = recipe.checks.validations * recipe.checks.validation_tokens / 3  # it has no backward pass
    assert 0 < validating < 0.05 * steps * recipe.batch.tokens


def test_only_a_long_run_compiles():
    assert [fitted(f"--minutes {minutes}", machine(14_000)).compile for minutes in (10, 60)] == [False, True]
