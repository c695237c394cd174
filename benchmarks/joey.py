"""JoeyNMT 2.3 as a rival, in an environment of its own. It gets our token ids as its words."""

import json
import subprocess
import sys
import tempfile
import venv
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.marian import LABEL_SMOOTHING, SortedPairs, config_of, plain_width
from minitf_hub.corpus.pairs import Pair
from minitf_train.distributed.devices import start_accelerator
from minitf_train.stages.preparing import Prepared
from minitf_train.tasks.translation.pair_dataset import SOURCE, TARGET
from modeling_minitf.text_translation import Hypothesis, translate

DRIVER = Path(__file__).with_name("joey_driver.py")
REQUIREMENTS = ("joeynmt==2.3.0", "importlib_metadata==7.1.0", "sentencepiece==0.2.0")


def environment(folder: Path) -> Path:
    python = folder / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    if not folder.exists():
        venv.create(folder, with_pip=True)
    same_torch = f"torch=={torch.__version__.partition('+')[0]}"
    subprocess.run([python, "-m", "pip", "install", "--quiet", same_torch, *REQUIREMENTS], check=True)
    return python


def no_scores(sources: list[list[int]], targets: list[list[int]]) -> list[list[float]]:
    return [[0.0] * len(target) for target in targets]  # they only place tags, which BLEU doesn't depend on


def train_joey(
    python: Path, ours: Prepared, minutes: float, rate: float, decay: float, held_out: dict[str, Sequence[Pair]]
) -> tuple[dict[str, list[str]], int]:
    """The translations of the `valid` and `test` pairs, and the pairs seen, as worked out from JoeyNMT's tokens."""
    tokenizer, eos = ours.tokenizer, ours.tokenizer.eos_token_id

    # A first pass collects the sentences that `translate` would send to a model, so that all rivals get the same.
    asked: dict[str, list[list[int]]] = {name: [] for name in held_out}

    def note(seen: list[list[int]], batch: list[list[int]]) -> list[list[Hypothesis]]:
        seen.extend(batch)
        return [[Hypothesis([eos], 0)] for _ in batch]

    for name, pairs in held_out.items():
        translate([pair.source for pair in pairs], tokenizer, partial(note, asked[name]), no_scores)

    with tempfile.TemporaryDirectory() as scratch:
        train = SortedPairs.of(ours.encoded.train)
        epoch = train.epoch(ours.recipe.batch, np.random.default_rng(0))
        files = {"train.src": train.sentences(epoch, SOURCE), "train.trg": train.sentences(epoch, TARGET)}
        for name, rows in asked.items():
            files[f"{name}.src"] = files[f"{name}.trg"] = [ids[:-1] for ids in rows]  # JoeyNMT adds its own <eos>
        for name, rows in files.items():
            Path(scratch, name).write_text("".join(" ".join(map(str, ids)) + "\n" for ids in rows), encoding="utf-8")
        Path(scratch, "config.json").write_text(json.dumps(settings(ours, rate, decay, scratch)), encoding="utf-8")
        precision = start_accelerator("auto").mixed_precision
        subprocess.run([python, "-P", DRIVER, scratch, str(60 * minutes), precision], check=True)
        result = json.loads(Path(scratch, "result.json").read_bytes())

    answers = {
        tuple(ids): [*(int(word) for word in words if word.isdigit()), eos]
        for name in held_out
        for ids, words in zip(asked[name], result[name], strict=True)
    }

    def look_up(batch: list[list[int]]) -> list[list[Hypothesis]]:
        return [[Hypothesis(answers.get(tuple(ids), [eos]), 0)] for ids in batch]

    texts = {
        name: [t.text for t in translate([p.source for p in pairs], tokenizer, look_up, no_scores)]
        for name, pairs in held_out.items()
    }
    return texts, round(result["tokens"] / train.lengths[epoch, TARGET].mean())


def settings(ours: Prepared, rate: float, decay: float, folder: str) -> dict[str, Any]:
    config, never = config_of(ours), 10**9
    side = {"level": "word", "voc_min_freq": 1, "tokenizer_cfg": {"pretokenizer": "none"}}
    stack = {
        "type": "transformer",
        "num_heads": config.num_attention_heads,
        "embeddings": {"embedding_dim": config.hidden_size, "scale": True},
        "hidden_size": config.hidden_size,
        "ff_size": plain_width(config),
        "dropout": config.dropout,
        "layer_norm": "pre",
    }
    return {
        "name": "rival",
        "model_dir": folder,
        "use_cuda": torch.cuda.is_available(),
        "data": {
            **{key: f"{folder}/{name}" for key, name in (("train", "train"), ("dev", "valid"), ("test", "test"))},
            "dataset_type": "plain",
            "src": {"lang": "src", **side},
            "trg": {"lang": "trg", **side},
        },
        "training": {
            "optimizer": "adamw",
            "adam_betas": [0.9, ours.recipe.optim.beta2],
            "learning_rate": rate,
            "learning_rate_min": 0,
            "scheduling": "decaying",
            "weight_decay": decay,
            "clip_grad_norm": 1.0,
            "label_smoothing": LABEL_SMOOTHING,
            "normalization": "tokens",
            "batch_type": "token",
            "batch_size": ours.recipe.batch.tokens,
            **dict.fromkeys(("epochs", "logging_freq", "validation_freq"), never),
        },
        "testing": {
            "beam_size": ours.recipe.decoding.beams,
            "beam_alpha": ours.recipe.decoding.length_penalty,
            "max_output_length": 128,
        },
        "model": {
            "initializer": "xavier_uniform",
            "embed_initializer": "xavier_uniform",
            "tied_softmax": True,
            "encoder": {**stack, "num_layers": config.encoder_layers},
            "decoder": {**stack, "num_layers": config.decoder_layers},
        },
    }
