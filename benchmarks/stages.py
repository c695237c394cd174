"""The stages of a translator's run beside their floors: the set-up, the final scoring, and the steps of a LoRA run."""

import shutil
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import torch
import tyro
from accelerate import Accelerator
from peft import LoraConfig, get_peft_model
from transformers import DataCollatorForSeq2Seq

from benchmarks.preparing import prepared_for, scratch_run, take_steps
from benchmarks.running import beside_floor, print_table, take_turns
from minitf_hub import load
from minitf_hub.corpus.pairs import Hints, read_corpus
from minitf_hub.store.layout import RECIPE_FILE
from minitf_train.data.packing import count_examples
from minitf_train.data.sampler import BatchSampler
from minitf_train.data.vocabulary import train_tokenizer
from minitf_train.distributed.devices import start_accelerator
from minitf_train.folder import METRICS_FILE
from minitf_train.recipes.request import load_recipe, requested_recipe
from minitf_train.recipes.schema import Recipe
from minitf_train.stages.preparing import Prepared
from minitf_train.tasks.translation.translation_task import TranslationTask
from minitf_train.trainer import build, finish

TASK = TranslationTask()
STEPS = 15  # in a turn
ROUNDS = 3

Row = dict[str, object]


def main(run: Path, data: Path) -> None:
    """`run` is a finished run, whose recipe and weights are used. `data` is pairs to fine-tune it on."""
    accelerator = start_accelerator("auto")
    prepared, set_up = time_set_up(load_recipe(run / "recipe.toml"))
    print_table([set_up, time_scoring(accelerator, prepared, run), time_lora(accelerator, run, data)])


def row(name: str, floor: str, seconds: float, least: float) -> Row:
    return {"what": name, "floor": floor, "time": beside_floor(seconds, least)}


def time_set_up(recipe: Recipe) -> tuple[Prepared, Row]:
    def tokenize() -> None:
        sources, targets = zip(*(pair[:2] for pair in read_corpus(recipe.data, Hints()).pairs), strict=True)
        sizes = recipe.vocabulary.source_size, recipe.vocabulary.target_size
        tokenizer = train_tokenizer(sources, targets, (recipe.source_lang, recipe.target_lang), sizes)
        tokenizer(list(sources), text_target=list(targets))

    results = []
    seconds = take_turns([lambda: results.append(prepared_for(recipe)), tokenize], 1, warm_up=False)
    return results[0], row("A run's set-up", "reading, learning BPE and encoding", *seconds)


def time_scoring(accelerator: Accelerator, prepared: Prepared, run: Path) -> Row:
    translator = load(run)
    folder = scratch_run()
    state = build(accelerator, TASK, prepared, folder)
    state.model.load_state_dict(translator.model.state_dict())
    state.best = state.weights()
    for name in (RECIPE_FILE, METRICS_FILE):
        shutil.copy(run / name, folder)
    sources = [pair.source for pair in chain(*prepared.encoded.held_out.values())]
    jobs = [lambda: finish(accelerator, TASK, prepared, state, folder, False), lambda: translator.translate(sources)]
    return row("A run's final scoring", "`translate` of the held-out pairs", *take_turns(jobs, 1, warm_up=False))


def time_lora(accelerator: Accelerator, run: Path, data: Path) -> Row:
    """Both take as many pairs a step, in the same precision. Neither rehearses, so that the pairs are alike."""
    _, recipe = requested_recipe(None, {"from": str(run), "lora": True, "data": [str(data)]}, False, None)
    prepared = prepared_for(replace(recipe, rehearsal=0.0))
    state = build(accelerator, TASK, prepared, scratch_run())
    dataset = prepared.encoded.train
    our_batches = BatchSampler(dataset, prepared.recipe).epoch(0)[:STEPS]
    ours = partial(take_steps, accelerator, state, dataset, our_batches, prepared.recipe)

    base = load(run)
    adapter = LoraConfig(task_type="SEQ_2_SEQ_LM", r=recipe.adapter.rank, target_modules="all-linear")
    model = get_peft_model(base.model, adapter).train()
    optimizer = torch.optim.AdamW(model.parameters())
    collate = DataCollatorForSeq2Seq(base.tokenizer, model)
    pairs = iter(read_corpus([str(data)], Hints()).pairs)
    plain_batches = []
    for rows in our_batches:
        batch = [next(pairs) for _ in range(count_examples(rows))]
        examples = [base.tokenizer(pair.source, text_target=pair.target, truncation=True) for pair in batch]
        plain_batches.append(collate(examples).to(accelerator.device))

    def plain() -> None:
        for inputs in plain_batches:
            with accelerator.autocast():
                loss = model(**inputs).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    seconds, least = take_turns([ours, plain], ROUNDS)
    return row("A LoRA step", "plain peft on padded batches", seconds / STEPS, least / STEPS)


if __name__ == "__main__":
    tyro.cli(main)
