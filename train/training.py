"""One run from end to end: prepare, build the model, fit it, save it and score it."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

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
from minitf_train.folder import STATE_FILE, staged
from minitf_train.loop import Diverged, fit
from minitf_train.models import build_model
from minitf_train.optim import make_optimizer
from minitf_train.parallel import on_main_process
from minitf_train.preparation import Setup
from minitf_train.recipe import Recipe
from minitf_train.results import report
from minitf_train.speed import use_fastest_attention
from minitf_train.tasks.by_name import TASKS


def train(recipe: Recipe, claimed: Path | None) -> None:
    """`claimed` is the run's folder, which only the main process knows at first."""
    transformers.logging.disable_progress_bar()
    accelerator = hardware.start_accelerator(recipe.precision)
    folder = on_main_process(accelerator, lambda: claimed)
    assert folder
    task = TASKS[recipe.task]
    with advice_on_failure(recipe, folder):
        start = on_main_process(accelerator, lambda: load_base(recipe.from_, recipe.task) if recipe.from_ else None)
        prepared = on_main_process(accelerator, lambda: task.prepare(recipe, Setup(folder, start, accelerator)))
    recipe = prepared.recipe
    with advice_on_failure(recipe, folder):
        model = build_model(recipe, prepared.config, start).to(accelerator.device)
        use_fastest_attention(model, prepared.train)
        optimizer = make_optimizer(model, recipe.optim, accelerator.mixed_precision)
        state = State(model, optimizer, accelerator.scaler, prepared.identity)
        announce(state, accelerator, recipe, folder)
        if prepared.resuming:
            state.load(folder / STATE_FILE)
            if prepared.new_budget:  # a request to try again, even after stopping early
                state.progress.overfitted = 0
            say(f"Going on from step {state.progress.step:,}.")

        fit(accelerator, state, prepared.train, prepared.valid, recipe, folder)
        accelerator.end_training()
        if accelerator.is_main_process:
            if state.best:
                state.set_weights(state.best)
            with staged(folder) as stage:
                if start and recipe.lora:
                    save_adapter(model, start, stage)
                else:
                    model.save_pretrained(stage)
                prepared.tokenizer.save_pretrained(stage)
            report(state, prepared, start, hardware.describe(accelerator), folder)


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
