"""Training and decoding speed, as ratios to Marian of the same shape and to the machine's matmul rate."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
import tyro
from torch.utils.flop_counter import FlopCounterMode
from transformers import PreTrainedModel

from benchmarks.marian import SortedPairs, config_of, marian_like
from benchmarks.preparing import prepared_like, take_steps
from benchmarks.running import print_table, take_turns
from minitf_hub.inference.torch_engine import on_device
from minitf_hub.store.saved_model import SavedModel
from minitf_train.data.sampler import BatchSampler
from minitf_train.distributed.devices import start_accelerator
from minitf_train.distributed.processes import prepare_distributed
from minitf_train.optim import make_optimizer
from minitf_train.progress import Schedule
from minitf_train.recipes.schema import ResolvedOptim
from minitf_train.stages.preparing import Prepared
from minitf_train.stages.speed import compose_embeddings, sample_softmax, use_fastest_attention
from minitf_train.tasks.translation.pair_dataset import PairDataset
from modeling_minitf import MiniTFForConditionalGeneration
from modeling_minitf.text_translation import batches

STEPS = 10  # in a turn. Short turns keep the machine's drift out of the ratio.


def main(run: Path, rounds: int = 7) -> None:
    """`run` is a finished run, whose shape, data and optimizer are used. The rivals take turns, and medians count."""
    prepared = prepared_like(run)
    config = config_of(prepared)
    models = [MiniTFForConditionalGeneration(config), marian_like(config)]
    ours, marian = (on_device(SavedModel(model, prepared.tokenizer, "", run, None)).model for model in models)

    rows = []
    sentences = len(prepared.encoded.held_out["valid"])
    for beams in (1, 4):
        seconds = take_turns([decoder(model, prepared, beams) for model in (ours, marian)], rounds)
        rows.append(row(f"decoding, {beams} beam(s)", sentences / seconds[0], sentences / seconds[1]))

    optim = prepared.recipe.optim
    plain = replace(optim, sampled_softmax=False, composed_embeddings=False, word_dropout=0.0)
    by_length = SortedPairs.of(prepared.encoded.train)
    trainers = [
        Trainer(ours, prepared, prepared.encoded.train, optim),
        Trainer(marian, prepared, by_length, plain),
        Trainer(marian_like(config), prepared, by_length, replace(plain, name="adamw")),
    ]
    seconds = take_turns([trainer.run for trainer in trainers], rounds)
    speeds = [trainer.pairs / taken for trainer, taken in zip(trainers, seconds, strict=True)]
    rows.append(row(f"training, both with {optim.name}", speeds[0], speeds[1]))
    rows.append(row("training, Marian with adamw", speeds[0], speeds[2]))
    print_table(rows)

    with FlopCounterMode(display=False) as counter:
        trainers[0].run()
    rate = counter.get_total_flops() / seconds[0]
    peak = matmul_rate(rounds)
    print(f"\nTraining runs at {rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of a large matmul's {peak / 1e9:.0f}.")


def row(name: str, ours: float, marian: float) -> dict[str, object]:
    return {"pairs a second": name, "MiniTF": f"{ours:.0f}", "Marian": f"{marian:.0f}", "ratio": f"{ours / marian:.2f}"}


class Trainer:
    """Takes the same steps each time that it runs, as the start of a real run would."""

    def __init__(self, model: PreTrainedModel, prepared: Prepared, dataset: PairDataset, optim: ResolvedOptim) -> None:
        self.accelerator = start_accelerator("auto")
        self.recipe = replace(prepared.recipe, optim=optim)
        self.dataset = dataset
        use_fastest_attention(model.to(self.accelerator.device).train(), dataset, self.accelerator.mixed_precision)
        optimizer = make_optimizer(model, optim, self.accelerator.mixed_precision)
        self.state = prepare_distributed(self.accelerator, model, optimizer, optim.clip_norm)
        if optim.composed_embeddings:
            compose_embeddings(self.state, optimizer, prepared.encoded.token_parts, self.recipe.seed)
        sampler = BatchSampler(dataset, self.recipe)
        sample_softmax(model, Schedule(self.recipe, self.state.progress, sampler))
        self.batches = sampler.epoch(0)[:STEPS]
        # Sorted batches differ tenfold in their number of pairs, so a few of them are better counted by their tokens.
        tokens = sum(dataset.packing.lengths_in(rows).sum() for rows in self.batches)
        self.pairs = tokens * len(dataset) / dataset.size()

    def run(self) -> None:
        take_steps(self.accelerator, self.state, self.dataset, self.batches, self.recipe)


def decoder(model: PreTrainedModel, prepared: Prepared, beams: int) -> Callable[[], object]:
    """Both go through `generate` under inference mode, and write 12 tokens a sentence, whatever they have learned."""
    tokenizer = prepared.tokenizer
    ids = {pair.line: tokenizer.encode(pair.source) for pair in prepared.encoded.held_out["valid"]}
    inputs = [
        tokenizer.pad({"input_ids": [ids[key] for key in batch]}, return_tensors="pt").to(model.device)
        for batch in batches(ids)
    ]
    options = {"num_beams": beams, "min_new_tokens": 12, "max_new_tokens": 12}
    model.eval()
    return torch.inference_mode()(lambda: [model.generate(**batch, **options).tolist() for batch in inputs])


def matmul_rate(rounds: int) -> float:
    accelerator, size = start_accelerator("auto"), 2048
    matrix = torch.randn(size, size, device=accelerator.device)
    with accelerator.autocast():
        [seconds] = take_turns([lambda: (matrix @ matrix)[0, 0].item()], rounds)
    return 2 * size**3 / seconds


if __name__ == "__main__":
    tyro.cli(main)
