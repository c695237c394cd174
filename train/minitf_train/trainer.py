"""One run, top to bottom: read, tokenize, size, build, fit, save, score. The details are in `stages/`."""

from collections.abc import Sequence
from pathlib import Path

from accelerate import Accelerator

from minitf_hub import load
from minitf_hub.store.layout import RECIPE_FILE
from minitf_train.data.sampler import BatchSampler
from minitf_train.distributed.cores import sharing_cores, threads
from minitf_train.distributed.devices import describe_hardware, start_accelerator
from minitf_train.distributed.processes import on_main_process, prepare_distributed, teardown
from minitf_train.distributed.state import State
from minitf_train.doctor.finding import describe
from minitf_train.folder import Run, staged
from minitf_train.loop import fit
from minitf_train.model import model_class_for, new_model, with_weights
from minitf_train.optim import make_optimizer
from minitf_train.progress import Schedule
from minitf_train.recipes.request import save_recipe
from minitf_train.recipes.schema import Recipe
from minitf_train.stages.failures import advice_on_failure
from minitf_train.stages.finishing import (
    model_to_replace,
    name_in_earlier,
    save_model,
    score,
    write_report,
    write_results,
)
from minitf_train.stages.preparing import (
    Prepared,
    encode,
    fit_to_engine,
    get_tokenizer,
    identity_of,
    load_start,
    record_data,
    size_run,
)
from minitf_train.stages.resuming import find_stored_run
from minitf_train.stages.speed import compiled, compose_embeddings, sample_softmax, use_fastest_attention
from minitf_train.stages.starting import announce, refuse_a_leak, sampling, start_trackers
from minitf_train.tasks.by_name import TASKS
from minitf_train.tasks.task import Task
from modeling_minitf.fingerprint import fingerprint


def run_training(
    request: Recipe,
    claimed: Path | None,
    trackers: Sequence[str] = (),
    device: str | None = None,
    trust: bool = False,
    task: Task | None = None,
) -> Run:
    """`claimed` is the run's folder, which only the main process knows at first."""
    task = task or TASKS[request.task]
    accelerator = start_accelerator(request.precision, trackers, claimed, device)
    folder = on_main_process(accelerator, lambda: claimed or Path())

    with threads(request.workers), advice_on_failure(request, folder):
        prepared = on_main_process(accelerator, lambda: prepare(accelerator, task, request, folder, trust))
    with threads(request.workers), advice_on_failure(prepared.recipe, folder):
        state = build(accelerator, task, prepared, folder)
        start_trackers(accelerator, trackers, prepared.recipe)
        train_model(accelerator, task, prepared, state, folder)
        if not accelerator.is_main_process:
            return Run(folder)
        return finish(accelerator, task, prepared, state, folder, trust)


def prepare(accelerator: Accelerator, task: Task, request: Recipe, folder: Path, trust: bool = False) -> Prepared:
    """From the data's files to examples, and from the user's request to a recipe with nothing left open."""
    request = fit_to_engine(request)
    stored = find_stored_run(folder)
    base = load_start(request, stored, trust)

    data = task.read(request, base)
    identity = identity_of(data, base)
    if stored:
        stored.check_same_run(request, identity, model_class_for(task, base))

    tokenizer = get_tokenizer(task, request, data, base, stored, folder)
    encoded = encode(task, request, data, tokenizer, base, folder)

    recipe = size_run(accelerator, task, request, data, encoded, tokenizer, base, is_resumed=stored is not None)
    if stored:
        stored.check_budget_is_left(recipe, encoded.train)
    save_recipe(recipe, folder / RECIPE_FILE)

    counts = record_data(data, encoded, base, folder)
    return Prepared(recipe, base, stored, tokenizer, encoded, identity, counts, data.old_test_is_unseen)


def build(accelerator: Accelerator, task: Task, prepared: Prepared, folder: Path) -> State:
    """The model and its optimizer, on every process."""
    recipe = prepared.recipe
    model = new_model(recipe, task, prepared.tokenizer, prepared.base).to(accelerator.device)
    use_fastest_attention(model, prepared.encoded.train, accelerator.mixed_precision)
    on_main_process(accelerator, lambda: refuse_a_leak(model))

    optimizer = make_optimizer(model, recipe.optim, accelerator.mixed_precision)
    state = prepare_distributed(accelerator, model, optimizer, recipe.optim.clip_norm)
    compose_embeddings(state, optimizer, prepared.encoded.token_parts, recipe.seed)
    state.identity = prepared.identity
    state.fingerprint = fingerprint(model_class_for(task, prepared.base), model.config)
    announce(accelerator, state, recipe, folder)
    if prepared.stored:
        prepared.stored.resume(state, recipe)
    return state


def train_model(accelerator: Accelerator, task: Task, prepared: Prepared, state: State, folder: Path) -> None:
    recipe = prepared.recipe
    encoded = prepared.encoded
    schedule = Schedule(recipe, state.progress, BatchSampler(encoded.train, recipe, encoded.annealing_mix))
    sample_softmax(state.model, schedule)
    sample = sampling(accelerator, task, state.model, prepared)
    with compiled(accelerator, state.model, encoded.train, recipe), sharing_cores(accelerator, state.optimizer, recipe):
        fit(accelerator, state, schedule, encoded.valid, folder, sample)
    state.best = state.best or state.weights()
    teardown(accelerator, state)


def finish(accelerator: Accelerator, task: Task, prepared: Prepared, state: State, folder: Path, trust: bool) -> Run:
    """Save the best weights, and score them as users will load them."""
    model = with_weights(new_model(prepared.recipe, task, prepared.tokenizer, prepared.base), state.best)
    replaced = model_to_replace(prepared, folder, trust)
    with staged(folder, name_in_earlier(replaced)) as stage:
        save_model(model, prepared, stage)
        saved = load(stage, device=accelerator.device.type, trust_remote_code=trust).saved
        scored = score(task, prepared, state, saved, describe_hardware(accelerator))
        write_results(scored, saved, prepared.base, replaced)
        findings = write_report(scored, saved, folder)
    return Run(folder, scored.results, f"{scored.summary}\n\n{describe(findings)}")
