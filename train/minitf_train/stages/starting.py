"""The stages between building a model and its first step: checking it, and saying what is about to happen."""

from collections.abc import Sequence
from pathlib import Path

from accelerate import Accelerator
from transformers import PreTrainedModel

from minitf_hub.console import say
from minitf_hub.errors import UserError
from minitf_hub.store.layout import RECIPE_FILE
from minitf_train.distributed.devices import describe_hardware
from minitf_train.distributed.state import State
from minitf_train.doctor.model_checks import check_causality
from minitf_train.monitor import Sample
from minitf_train.recipes.request import flat_settings
from minitf_train.recipes.schema import ResolvedRecipe
from minitf_train.stages.preparing import Prepared
from minitf_train.tasks.task import Task

SAMPLES = 3  # logged as the run goes


def refuse_a_leak(model: PreTrainedModel) -> None:
    for finding in check_causality(model):
        raise UserError(f"This model can see the token that it should predict, so training is pointless.\n{finding}")


def announce(accelerator: Accelerator, state: State, recipe: ResolvedRecipe, folder: Path) -> None:
    if state.fingerprint and state.fingerprint["attention"] == "edited":
        say("eager_attention has been edited, so this model always uses your formula.")
    model = recipe.model
    depth = model.num_hidden_layers or f"{model.encoder_layers} + {model.decoder_layers}"
    say(
        f"Width {model.hidden_size}, {depth} layers, dropout {model.dropout}, "
        f"learning rate {recipe.optim.learning_rate}. Every setting is in {RECIPE_FILE}."
    )
    trained, total = state.count_parameters()
    share = f"{trained:,} of {total:,} parameters ({trained / total:.1%})" if recipe.from_ else f"{total:,} parameters"
    amount, unit = recipe.budget
    limit = f" or {recipe.max_epochs:g} epochs" if recipe.minutes and recipe.max_epochs else ""
    say(f"Training {share} for {amount:g} {unit}{limit} ({describe_hardware(accelerator)}) in {folder}")


def start_trackers(accelerator: Accelerator, trackers: Sequence[str], recipe: ResolvedRecipe) -> None:
    """They get the numbers, and none of a user's text or paths."""
    if trackers:
        numbers = {key: value for key, value in flat_settings(recipe).items() if isinstance(value, int | float)}
        accelerator.init_trackers("minitf", numbers)


def sampling(accelerator: Accelerator, task: Task, model: PreTrainedModel, prepared: Prepared) -> Sample:
    """What the monitor calls to see the model's output for a few fixed inputs."""

    def sample() -> list[tuple[str, str]]:
        if accelerator.is_fsdp2:  # one process can't run a model whose weights are split
            return []
        answers = task.sample(model.eval(), prepared.tokenizer, prepared.encoded.excerpt.questions[:SAMPLES])
        model.train()
        return [(answer.question, answer.text) for answer in answers]

    return sample
