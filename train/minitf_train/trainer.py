"""One run, top to bottom: read, tokenize, size, build, fit, save, score."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from accelerate import Accelerator
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from minitf_hub import load
from minitf_hub.card import credited_datasets, current_card, make_card, read_card, read_results
from minitf_hub.console import say
from minitf_hub.errors import UserError, first_line, is_disk_full, is_out_of_memory
from minitf_hub.layout import RECIPE_FILE, RESULTS_FILE, resume_command
from minitf_hub.loaded import Loaded, load_tokenizer
from minitf_hub.loading import CLASSES, load_base, load_model, on_device, save_adapter, weights_digest
from minitf_train.checkpoint import Progress, State, read_record
from minitf_train.data.batches import Dataset
from minitf_train.distributed.devices import describe_hardware, launched_with_engine, start_accelerator
from minitf_train.distributed.processes import on_main_process, prepare_distributed, teardown
from minitf_train.distributed.workers import can_fork, count_workers, most_workers, on_workers, one_thread
from minitf_train.doctor.data_checks import DataSample, rare_share
from minitf_train.doctor.examination import examine, read_run
from minitf_train.doctor.finding import describe
from minitf_train.doctor.model_checks import check_causality
from minitf_train.doctor.report import render_report
from minitf_train.folder import (
    CHECKPOINT,
    DATA_SAMPLE_FILE,
    REPORT_FILE,
    SAMPLES_FILE,
    STATE_FILE,
    TOKENIZER,
    Run,
    staged,
)
from minitf_train.loop import Diverged, fit
from minitf_train.model import compiled, new_model, tokens_per_second, use_fastest_attention, with_weights
from minitf_train.recipes.request import check_identity, check_settings, flat_settings, load_resolved, save_recipe
from minitf_train.recipes.resolve import resolve
from minitf_train.recipes.schema import Recipe, ResolvedRecipe
from minitf_train.tasks import TASKS
from minitf_train.tasks.task import Answer, Encoded, Task, a_few
from modeling_minitf import MiniTFConfig
from modeling_minitf.fingerprint import agrees, fingerprint

RESULTS_FORMAT = 1
SAMPLES = 3  # logged as the run goes
CHOSE_THE_CHECKPOINT = (
    "This text also chose the checkpoint, so its score is a little flattering. For an independent one, give --test."
)
WORSE_THAN_ITS_BASE = (
    "The fine-tune is worse than its base model on the test data: {}. Keep the base, or try more data or a lower "
    "--optim.learning-rate."
)


@dataclass(frozen=True)
class Prepared:
    """What training needs. The main process makes it, and sends it to the others."""

    recipe: ResolvedRecipe
    tokenizer: PreTrainedTokenizerFast
    encoded: Encoded
    identity: dict[str, str]  # hashes of the data and the base model
    counts: dict[str, Any]  # of the data, for results.json
    old_test_is_unseen: bool


def run_training(
    request: Recipe, claimed: Path | None, trackers: Sequence[str] = (), device: str | None = None, trust: bool = False
) -> Run:
    """`claimed` is the run's folder, which only the main process knows at first."""
    transformers.logging.disable_progress_bar()
    accelerator, task = start_accelerator(request.precision, trackers, claimed, device), TASKS[request.task]
    folder = on_main_process(accelerator, lambda: claimed or Path())
    with advice_on_failure(request, folder):
        stored = on_main_process(accelerator, lambda: load_resolved(folder) if (folder / STATE_FILE).exists() else None)
        base = on_main_process(accelerator, lambda: load_start(request, folder, trust))
        prepared = on_main_process(accelerator, lambda: prepare(accelerator, task, request, stored, base, folder))
    recipe, tokenizer, encoded = prepared.recipe, prepared.tokenizer, prepared.encoded

    with advice_on_failure(recipe, folder):
        model = new_model(recipe, task, tokenizer, base).to(accelerator.device)
        use_fastest_attention(model, encoded.train)
        on_main_process(accelerator, lambda: refuse_a_leak(model))
        code = type(base.model if base else model)
        if not getattr(code, "has_standard_attention", lambda _: True)(model):
            say("eager_attention has been edited, so this model always uses your formula.")
        state = prepare_distributed(accelerator, model, recipe.optim, prepared.identity)
        state.fingerprint = fingerprint(code, model.config)
        workers = count_workers(accelerator, recipe)
        hardware = describe_hardware(accelerator, workers)
        announce(hardware, state, recipe, folder)
        if stored:
            state.load(folder / STATE_FILE)
            if recipe.budget != stored.budget or not recipe.checks.patience:  # a request to go on, even if it overfits
                state.progress.overfitted = state.progress.stop_step = 0
            say(f"Resuming from step {state.progress.step:,}.")
        if trackers:  # They get the numbers, and none of a user's text or paths.
            numbers = {key: value for key, value in flat_settings(recipe).items() if isinstance(value, int | float)}
            accelerator.init_trackers("minitf", numbers)

        def sample() -> list[tuple[str, str]]:
            answers = task.sample(model.eval(), tokenizer, encoded.excerpt.questions[:SAMPLES])
            model.train()
            return [answer[:2] for answer in answers]

        def train(process: Accelerator, its_state: State) -> None:
            sampler = list if accelerator.is_fsdp2 else sample  # one process can't run a model whose weights are split
            fit(process, its_state, encoded.train, encoded.valid, recipe, folder, sampler, encoded.ending)

        with one_thread(workers > 1), compiled(accelerator, model, encoded.train, recipe):
            on_workers(workers, accelerator, state, train)
        weights = state.best or state.weights()
        teardown(accelerator, state)
        if not accelerator.is_main_process:
            return Run(folder)

        model = with_weights(new_model(recipe, task, tokenizer, base), weights)  # whole, and unwrapped
        replaced = (
            load_model(str(folder), base.name if base and recipe.lora else None, trust)
            if read_results(folder)
            else None
        )
        with staged(folder, weights_digest(replaced.model)[:12] if replaced else None) as stage:
            if base and recipe.lora:
                save_adapter(model, base, stage)
            else:
                model.save_pretrained(stage)
            tokenizer.save_pretrained(stage)
            saved = load(
                stage, device=accelerator.device.type, trust_remote_code=trust
            )  # it is scored as users will load it
            results, samples, summary = score(task, prepared, state, saved, base, hardware)
            (stage / RESULTS_FILE).write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")
            make_card(saved, results, base).save(stage, current_card(replaced, base) if replaced else None)
            stored_samples = {"format": 1, "samples": [sample._asdict() for sample in samples]}
            (stage / SAMPLES_FILE).write_text(json.dumps(stored_samples, ensure_ascii=False), encoding="utf-8")
            record = replace(read_run(folder), results=results, samples=samples)
            findings = examine(record, saved.model, saved.tokenizer)
            (stage / REPORT_FILE).write_text(render_report(record, findings), encoding="utf-8")
        return Run(folder, results, f"{summary}\n\n{describe(findings)}")


def load_start(request: Recipe, folder: Path, trust: bool) -> Loaded | None:
    """The model to fine-tune. For a resumed run, that is the model as it was when the run began."""
    identity = read_record(folder / STATE_FILE)["identity"] if (folder / STATE_FILE).exists() else {}
    return load_base(request.from_, identity.get("from"), trust) if request.from_ else None


def prepare(
    accelerator: Accelerator,
    task: Task,
    request: Recipe,
    stored: ResolvedRecipe | None,
    base: Loaded | None,
    folder: Path,
) -> Prepared:
    """Read, tokenize and size."""
    if launched_with_engine("DEEPSPEED") and request.optim.name == "muon":
        say("DeepSpeed cuts the matrices up and Muon needs them whole, so this run uses AdamW. FSDP2 keeps Muon.")
        request = replace(request, optim=replace(request.optim, name="adamw"))
    data = task.read(request, base)
    identity = data.identity | ({"from": weights_digest(base.model)} if base else {})
    if stored:
        check_settings(stored, request, folder)
        check_identity(read_record(folder / STATE_FILE)["identity"], identity, request)
        code = type(base.model) if base else CLASSES[task.config_class.model_type]
        if (recorded := read_record(folder / STATE_FILE).get("fingerprint")) and not agrees(code, recorded):
            raise UserError(f"The model's code has been edited since {folder} began. Undo that, or start a new run.")
        read_card(folder)  # a broken one should fail now, and not after training

    if base:
        tokenizer = deepcopy(base.tokenizer)  # the task may add to it
    elif stored:
        tokenizer = load_tokenizer(folder / TOKENIZER, task.config_class is MiniTFConfig)
    else:
        tokenizer = task.train_tokenizer(request, data)
        tokenizer.save_pretrained(folder / TOKENIZER)
    positions = (base.model.config if base else request.model).max_position_embeddings
    encoded = task.encode(request, data, tokenizer, positions, (folder / CHECKPOINT).absolute())
    train, valid = encoded.train, encoded.valid
    sizes = "{train:,} {0} for training, {valid:,} for validation and {test:,} for the test."
    say(f"{sizes.format(task.unit, **encoded.counts)}{data.drops}")

    def speed(candidate: ResolvedRecipe) -> float:
        model, workers = new_model(candidate, task, tokenizer, base), count_workers(accelerator, candidate)
        with one_thread(workers > 1):
            return tokens_per_second(accelerator, model, train, candidate, workers)

    context = max(train.context, valid.context)
    found = data.settings | {"model.max_position_embeddings": context, "batch.context": context}
    found |= {"checks.validation_tokens": valid.size()} if stored else {}  # a run that doesn't say has used them all
    found |= {} if can_fork(accelerator) else {"compile": False}  # it is measured only where workers run
    config = base.model.config if base else None
    recipe = resolve(request, task, found, train, valid.size(), config, speed, most_workers(accelerator))
    tokenizer.model_max_length = recipe.model.max_position_embeddings
    if stored:
        refuse_if_spent(recipe, stored, train, folder)
    save_recipe(recipe, folder / RECIPE_FILE)

    counts = encoded.counts | {
        "dropped": {reason.text: count for reason, count in data.drops.counts.items()},
        "datasets": sorted({*filter(None, data.datasets), *(credited_datasets(base.folder) if base else [])}),
        "own_data": None in data.datasets,
        "test_sha256": data.test_identity,
        "test_is_given": "test" in identity,
    }
    too_long = {reason.text: count for reason, count in data.drops.counts.items() if reason.too_long}
    rare = None if base else rare_share(train, valid)
    DataSample(encoded.excerpt, len(train), rare, counts, too_long).save(folder / DATA_SAMPLE_FILE)
    return Prepared(recipe, tokenizer, encoded, identity, counts, data.old_test_is_unseen)


def score(
    task: Task, prepared: Prepared, state: State, saved: Loaded, base: Loaded | None, hardware: str
) -> tuple[dict[str, Any], list[Answer], str]:
    """The content of results.json, the model's output for the test set, and a summary of both."""
    say("Scoring the held-out data.")
    held_out = prepared.encoded.held_out
    test, samples = task.score(saved, held_out["test"], with_samples=True)
    only_validated = held_out["test"] is held_out["valid"]
    valid = test if only_validated else task.score(saved, held_out["valid"])[0]
    before = task.score(on_device(base, saved.model.device.type), held_out["test"])[0] if base else None
    models = {"before": base, "after": saved} if base and "old" in held_out else {}
    old = {when: task.score(model, held_out["old"])[0] for when, model in models.items()}
    if not prepared.old_test_is_unseen:
        old = {when: scores | {"maybe_trained_on": True} for when, scores in old.items()}
    notes = [CHOSE_THE_CHECKPOINT] if only_validated else []
    if before and (regression := task.regression(before, test)):
        notes.append(WORSE_THAN_ITS_BASE.format(regression))
    progress, (trained, total) = state.progress, state.count_parameters()
    results = {
        "format": RESULTS_FORMAT,
        "task": prepared.recipe.task,
        "test": test,
        "valid": {"loss": progress.best_valid_loss, **valid},
        **({"test_before": before} if before else {}),
        **({"old_domain": old} if old else {}),
        "notes": notes,
        "examples_seen": progress.examples_seen,
        "steps": progress.step,
        "best_step": progress.best_step,
        "train_seconds": round(progress.seconds, 1),
        "parameters": total,
        "trained_parameters": trained,
        "hardware": hardware,
        "data": prepared.counts,
    }
    if unfinished := test.get("unfinished"):
        say(f"{unfinished:,} of the model's texts reached the length limit before they ended.")
    lines = [f"Before: {task.summarise(before)}"] if before else []
    lines.append(f"{'After: ' if before else 'Validation:' if only_validated else 'Test:'} {task.summarise(test)}")
    lines += [f"The old domain, {when + ':':<7} {task.summarise(scores)}" for when, scores in old.items()]
    return results, samples, "\n".join([*map(str, a_few(samples)), "", *lines, *notes])


def refuse_if_spent(recipe: ResolvedRecipe, stored: ResolvedRecipe, train: Dataset, folder: Path) -> None:
    """A run that was stopped while it saved or scored still has that to do."""
    progress, results = Progress(**read_record(folder / STATE_FILE)["progress"]), read_results(folder)
    batches = len(train.batches(recipe.batch, np.random.default_rng([recipe.seed, progress.epoch])))
    used, (amount, unit) = progress.budget_fraction(recipe, batches), recipe.budget
    ended = results is not None and results["steps"] == progress.step
    overfitted = 0 < recipe.checks.patience <= progress.overfitted or bool(
        recipe.checks.patience and progress.stop_step
    )
    if (ended and (used >= 1 or overfitted)) if recipe.budget == stored.budget else used >= 1:
        raise UserError(
            f"The run in {folder} has used {used * amount:.4g} {unit}{', and stopped early' * overfitted}, so there is "
            f"nothing left to train. A budget counts from the run's start. To train on:\n  "
            f"{resume_command(folder, f'--{unit}', math.ceil(2 * max(1, used) * amount))}"
        )


def refuse_a_leak(model: PreTrainedModel) -> None:
    for finding in check_causality(model):
        raise UserError(f"This model can see the token that it should predict, so training is pointless.\n{finding}")


def announce(hardware: str, state: State, recipe: ResolvedRecipe, folder: Path) -> None:
    (trained, total), (amount, unit), model = state.count_parameters(), recipe.budget, recipe.model
    share = f"{trained:,} of {total:,} parameters ({trained / total:.1%})" if recipe.from_ else f"{total:,} parameters"
    depth = model.num_hidden_layers or f"{model.encoder_layers} + {model.decoder_layers}"
    say(
        f"Width {model.hidden_size}, {depth} layers, dropout {model.dropout}, "
        f"learning rate {recipe.optim.learning_rate}. Every setting is in {RECIPE_FILE}."
    )
    say(f"Training {share} for {amount:g} {unit} ({hardware}) in {folder}")


@contextmanager
def advice_on_failure(recipe: Recipe, folder: Path) -> Iterator[None]:
    """Whatever stops a run, say why, and give the command that resumes it from the last checkpoint."""

    def how_to_resume(*flags: object) -> str:
        if not (folder / STATE_FILE).exists():
            return f"Training hadn't begun. Start again{' with ' * bool(flags)}{' '.join(map(str, flags))}."
        return f"The last good checkpoint is kept. To go on from it:\n  {resume_command(folder, *flags)}"

    try:
        yield
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"Interrupted. {how_to_resume()}") from None
    except Diverged as error:
        lower = how_to_resume("--optim.learning-rate", f"{(recipe.optim.learning_rate or 0) / 4:g}")
        raise UserError(
            f"{error}. The usual cause is too high a learning rate; in fp16, also try --precision fp32. {lower}"
        ) from None
    except Exception as error:
        if is_disk_full(error):
            raise UserError(
                f"Can't write to {folder}: {first_line(error)}. Free some disk space. {how_to_resume()}"
            ) from None
        if is_out_of_memory(error):
            smaller = max(1, min(recipe.batch.micro_tokens, recipe.batch.tokens or 2048) // 2)
            raise UserError(
                "Out of memory. Lower --batch.micro-tokens, which keeps the batch the same, or else the model's size "
                f"(--model.hidden-size). {how_to_resume('--batch.micro-tokens', smaller)}"
            ) from None
        raise
