"""The stages before there is a model: the base model, the tokenizer, the examples and the run's size."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from accelerate import Accelerator
from transformers import PreTrainedTokenizerFast

from minitf_hub.console import say
from minitf_hub.store.card import credited_datasets
from minitf_hub.store.saved_model import SavedModel, load_tokenizer
from minitf_hub.store.weights import load_base, weights_digest
from minitf_train.distributed.devices import launched_with_engine
from minitf_train.doctor.data_checks import DataSample, rare_share
from minitf_train.folder import CHECKPOINT, DATA_SAMPLE_FILE, TOKENIZER
from minitf_train.model import new_model
from minitf_train.recipes.schema import Recipe, ResolvedRecipe
from minitf_train.stages.resuming import StoredRun
from minitf_train.stages.sizing import resolve
from minitf_train.stages.speed import tokens_per_second
from minitf_train.tasks.task import Data, Encoded, Task


@dataclass(frozen=True)
class Prepared:
    """What training needs. The main process makes it, and sends it to the others."""

    recipe: ResolvedRecipe
    base: SavedModel | None  # the model to fine-tune
    stored: StoredRun | None  # the run to resume
    tokenizer: PreTrainedTokenizerFast
    encoded: Encoded
    identity: dict[str, str]  # hashes of the data and the base model
    counts: dict[str, Any]  # of the data, for results.json
    old_test_is_unseen: bool


def load_start(request: Recipe, stored: StoredRun | None, trust: bool) -> SavedModel | None:
    """The model to fine-tune. For a resumed run, that is the model as it was when the run began."""
    if not request.from_:
        return None
    digest = stored.record["identity"].get("from") if stored else None
    return load_base(request.from_, digest, trust)


def fit_to_engine(request: Recipe) -> Recipe:
    plain = replace(request.optim, name="adamw", composed_embeddings=False)
    if not launched_with_engine("DEEPSPEED") or request.optim == plain:
        return request
    say(
        "DeepSpeed cuts the matrices up, and Muon and composed embeddings need them whole, so this run uses AdamW "
        "alone. FSDP2 keeps both."
    )
    return replace(request, optim=plain)


def identity_of(data: Data, base: SavedModel | None) -> dict[str, str]:
    return data.identity | ({"from": weights_digest(base.model)} if base else {})


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """A corpus makes millions of small objects, and Python would search them all for cycles again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@without_garbage_collection()
def get_tokenizer(
    task: Task, request: Recipe, data: Data, base: SavedModel | None, stored: StoredRun | None, folder: Path
) -> PreTrainedTokenizerFast:
    if base:
        return deepcopy(base.tokenizer)  # the task may add to it
    if stored:
        return load_tokenizer(folder / TOKENIZER, task.kind)
    tokenizer = task.train_tokenizer(request, data)
    tokenizer.save_pretrained(folder / TOKENIZER)
    return tokenizer


@without_garbage_collection()
def encode(
    task: Task, request: Recipe, data: Data, tokenizer: PreTrainedTokenizerFast, base: SavedModel | None, folder: Path
) -> Encoded:
    positions = (base.model.config if base else request.model).max_position_embeddings
    encoded = task.encode(request, data, tokenizer, positions, (folder / CHECKPOINT).absolute())
    sizes = "{train:,} {0} for training, {valid:,} for validation and {test:,} for the test."
    say(f"{sizes.format(task.unit, **encoded.counts)}{data.drops}")
    return encoded


def size_run(
    accelerator: Accelerator,
    task: Task,
    request: Recipe,
    data: Data,
    encoded: Encoded,
    tokenizer: PreTrainedTokenizerFast,
    base: SavedModel | None,
    is_resumed: bool,
) -> ResolvedRecipe:
    """Settle whatever the request leaves open, from the data and from this machine's speed."""

    def speed(candidate: ResolvedRecipe) -> float:
        return tokens_per_second(accelerator, new_model(candidate, task, tokenizer, base), encoded.train, candidate)

    context = max(encoded.train.context, encoded.valid.context)
    found = data.settings | {"model.max_position_embeddings": context, "batch.context": context}
    if is_resumed:  # a stored recipe without this setting has validated on all the tokens
        found["checks.validation_tokens"] = encoded.valid.size()
    if accelerator.num_processes > 1 or accelerator.device.type != "cpu":  # where compiling hasn't been measured
        found["compile"] = False
    config = base.model.config if base else None
    recipe = resolve(request, task, found, encoded.train, encoded.valid.size(), config, speed)
    tokenizer.model_max_length = recipe.model.max_position_embeddings
    return recipe


def record_data(data: Data, encoded: Encoded, base: SavedModel | None, folder: Path) -> dict[str, Any]:
    """Keep a sample for the doctor, and return the counts for results.json."""
    inherited = credited_datasets(base.folder) if base else []
    counts = encoded.counts | {
        "dropped": {reason.text: count for reason, count in data.drops.counts.items()},
        "datasets": sorted({*filter(None, data.datasets), *inherited}),
        "own_data": None in data.datasets,
        "test_sha256": data.test_identity,
        "test_is_given": "test" in data.identity,
    }
    too_long = {reason.text: count for reason, count in data.drops.counts.items() if reason.too_long}
    rare = None if base else rare_share(encoded.train, encoded.valid)
    DataSample(encoded.excerpt, len(encoded.train), rare, counts, too_long).save(folder / DATA_SAMPLE_FILE)
    return counts
