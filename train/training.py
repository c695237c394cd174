"""One run from end to end: prepare, build the model, fit it, save it and score it."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import transformers
from accelerate import Accelerator
from safetensors import SafetensorError

from minitf_hub.adapter import save_adapter
from minitf_hub.errors import UserError, first_line
from minitf_hub.layout import RECIPE_FILE, resume_command
from minitf_hub.load import load_base
from minitf_train import hardware
from minitf_train.checkpoint import State
from minitf_train.console import say
from minitf_train.doctor.wiring import check_causality
from minitf_train.folder import STATE_FILE, staged
from minitf_train.loop import Diverged, fit
from minitf_train.models import build_model, make_config
from minitf_train.parallel import on_main_process
from minitf_train.preparation import Prepared, Setup
from minitf_train.recipe import Recipe
from minitf_train.recipe_files import flat_settings
from minitf_train.results import report
from minitf_train.samples import answer
from minitf_train.speed import use_fastest_attention
from minitf_train.spreading import disband, spread
from minitf_train.tasks.by_name import TASKS

SAMPLES = 3


def train(recipe: Recipe, claimed: Path | None, trackers: Sequence[str] = ()) -> None:
    """`claimed` is the run's folder, which only the main process knows at first."""
    transformers.logging.disable_progress_bar()
    accelerator = hardware.start_accelerator(recipe.precision, trackers, claimed)
    folder = on_main_process(accelerator, lambda: claimed)
    assert folder
    task = TASKS[recipe.task]
    if hardware.launched_with_engine("DEEPSPEED") and recipe.optim.name == "muon":
        say("DeepSpeed cuts the matrices up and Muon needs them whole, so this run uses AdamW. FSDP2 keeps Muon.")
        recipe = replace(recipe, optim=replace(recipe.optim, name="adamw"))
    with advice_on_failure(recipe, folder):
        start = on_main_process(accelerator, lambda: load_base(recipe.from_, recipe.task) if recipe.from_ else None)
        prepared = on_main_process(accelerator, lambda: task.prepare(recipe, Setup(folder, start, accelerator)))
    recipe = prepared.recipe
    with advice_on_failure(recipe, folder):
        model = build_model(recipe, prepared.config, start).to(accelerator.device)
        use_fastest_attention(model, prepared.train)
        on_main_process(accelerator, lambda: refuse_a_leak(model))
        state = spread(accelerator, model, recipe.optim, prepared.identity)
        announce(state, accelerator, recipe, folder)
        if prepared.resuming:
            state.load(folder / STATE_FILE)
            if prepared.new_budget:  # a request to try again, even after stopping early
                state.progress.overfitted = 0
            say(f"Going on from step {state.progress.step:,}.")

        if trackers:  # They get the numbers, and none of a user's text or paths.
            settings = {key: value for key, value in flat_settings(recipe).items() if isinstance(value, int | float)}
            accelerator.init_trackers("minitf", settings)
        # One process alone can't run a model whose weights are split.
        samples = list if accelerator.is_fsdp2 else partial(sample, model, prepared)
        fit(accelerator, state, prepared.train, prepared.valid, recipe, folder, samples)
        weights = state.best or state.weights()
        disband(accelerator, state)
        if accelerator.is_main_process:
            model = build_model(recipe, make_config(recipe, prepared.tokenizer, start), start)  # whole, and unwrapped
            model.load_state_dict(weights, strict=False)
            with staged(folder) as stage:
                if start and recipe.lora:
                    save_adapter(model, start, stage)
                else:
                    model.save_pretrained(stage)
                prepared.tokenizer.save_pretrained(stage)
            report(state, prepared, start, hardware.describe(accelerator), folder)


def refuse_a_leak(model: Any) -> None:
    for finding in check_causality(model):
        raise UserError(f"This model can see the token that it should predict, so training is pointless.\n{finding}")


def sample(model: Any, prepared: Prepared) -> list[tuple[str, str]]:
    answers = answer(model.eval(), prepared.tokenizer, prepared.specimen.questions[:SAMPLES])
    model.train()
    return [(each.question, each.text) for each in answers]


def announce(state: State, accelerator: Accelerator, recipe: Recipe, folder: Path) -> None:
    trained, total = state.count_weights()
    weights = f"{trained:,} of {total:,} weights ({trained / total:.1%})" if recipe.from_ else f"{total:,} weights"
    budget = next(f"{value:g} {unit}" for unit in ("minutes", "epochs", "steps") if (value := getattr(recipe, unit)))
    model = recipe.model
    depth = model.num_hidden_layers or f"{model.encoder_layers} + {model.decoder_layers}"
    say(
        f"Width {model.hidden_size}, {depth} layers, dropout {model.dropout}, "
        f"learning rate {recipe.optim.learning_rate}. Every setting is in {RECIPE_FILE}."
    )
    say(f"Training {weights} for {budget} ({hardware.describe(accelerator)}) in {folder}")


@contextmanager
def advice_on_failure(recipe: Recipe, folder: Path) -> Iterator[None]:
    """Whatever stops a run, say why, and give the command that goes on from the last checkpoint."""

    def go_on(*flags: object) -> str:
        if not (folder / STATE_FILE).exists():
            return f"Training hadn't begun. Start again{' with ' * bool(flags)}{' '.join(map(str, flags))}."
        return f"The last good checkpoint is kept. To go on from it:\n  {resume_command(folder, *flags)}"

    try:
        yield
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"Interrupted. {go_on()}") from None
    except Diverged as error:
        lower = go_on("--optim.learning-rate", f"{recipe.optim.peak_rate() / 4:g}")
        raise UserError(
            f"{error}. The usual cause is too high a learning rate; in fp16, also try --precision fp32. {lower}"
        ) from None
    except (OSError, SafetensorError, MemoryError, RuntimeError) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EFBIG) or isinstance(error, SafetensorError):
            raise UserError(f"Can't write to {folder}: {first_line(error)}. Free some disk space. {go_on()}") from None
        if hardware.is_out_of_memory(error):
            smaller = max(1, min(recipe.batch.micro_tokens, recipe.batch.size()) // 2)
            raise UserError(
                "Out of memory. Lower --batch.micro-tokens, which keeps the batch the same, or else the model's size "
                f"(--model.hidden-size). {go_on('--batch.micro-tokens', smaller)}"
            ) from None
        raise
