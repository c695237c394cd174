"""Pretraining: predict each token of running text from those before it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from minitf_hub.errors import UserError
from minitf_hub.writing import Sampling, encode_prompt, write
from minitf_train.console import say
from minitf_train.data.packed import Packed, write_tokens
from minitf_train.data.text import Text
from minitf_train.data.text_vocabulary import character_vocabulary, train_bpe
from minitf_train.doctor.specimen import QUESTIONS, ROWS, spread
from minitf_train.folder import CHECKPOINT
from minitf_train.preparation import Encoded, Prepared, Setup
from minitf_train.recipe import Recipe, Vocabulary
from minitf_train.sizing import text_vocabulary_size, with_context
from minitf_train.tasks.loss import total_loss

MIN_CHARACTERS = 1000
VOCABULARY_SAMPLE = 20_000_000  # characters. Learning BPE holds every different word in memory.
SAMPLES = 3
OPENING = 12  # characters of a held-out line, for the model to go on from


@dataclass(frozen=True)
class HeldOut:
    examples: Packed
    bytes: int  # of the text in UTF-8


def prepare(recipe: Recipe, setup: Setup) -> Prepared:
    texts: dict[str, Text] = {}
    for key, names in (("test", recipe.test), ("valid", recipe.valid), ("data", recipe.data)):
        if names:
            texts[key] = Text(names, recipe.columns or (), recipe.encoding, key, held_out=list(texts.values()))
    recipe = with_context(setup.check(recipe, {key: text.digest for key, text in texts.items()}))
    data, context = texts["data"], recipe.batch.context or 0
    if data.characters < MIN_CHARACTERS:
        raise UserError(
            f"The text has {data.characters} characters. At least {MIN_CHARACTERS:,} are needed, and a useful model "
            "takes millions."
        )
    # Neighbouring windows share their topic and their names, so a random sample of them would flatter the model.
    tail = min(math.ceil(recipe.split.tail * data.characters), recipe.split.tail_characters, data.characters - 1)
    end = data.characters - (0 if "valid" in texts else tail)

    if not setup.start and recipe.tokenizer == "bpe":
        recipe = replace(recipe, vocabulary=Vocabulary(size=recipe.vocabulary.size or text_vocabulary_size(data.bytes)))

    def learn() -> Any:
        if recipe.tokenizer == "char":
            return character_vocabulary(set().union(*(text.alphabet for text in texts.values())))
        every = math.ceil(end / VOCABULARY_SAMPLE)
        sample = (document for number, document in enumerate(data.documents(0, end)) if number % every == 0)
        return train_bpe(sample, recipe.vocabulary.size or 0)

    tokenizer, scratch = setup.tokenizer(learn, translator=False), (setup.folder / CHECKPOINT).absolute()
    train = Packed(scratch / "train.tokens", context, shifting=True)
    if not (setup.stored and train.path.exists()):
        write_tokens(data.documents(0, end), tokenizer, train.path)
    validation = texts["valid"].documents if "valid" in texts else partial(data.documents, end)
    valid = test = hold_out(validation(), tokenizer, scratch / "valid.tokens", context)
    if "test" in texts:
        test = hold_out(texts["test"].documents(), tokenizer, scratch / "test.tokens", context)

    counts = {"train": train.size(), "valid": valid.examples.size(), "test": test.examples.size()}
    say(f"{data.characters:,} characters from {len(data.sources):,} source(s), and a vocabulary of {len(tokenizer):,}.")
    say("{train:,} tokens for training and {valid:,} for validation.".format(**counts))
    openings = [line[:OPENING] for text in islice(validation(), 100) for line in text.split("\n") if line.strip()]
    encoded = Encoded(
        train,
        valid.examples,
        tokens=train.size(),
        held_out={"valid": valid, "test": test},
        counts=counts,
        datasets=data.datasets,
        rows=[("", document[:200], "") for document in islice(data.documents(0, end), ROWS)],
        questions=[opening.rpartition(" ")[0] or opening for opening in spread(openings or [""], QUESTIONS // 2)],
    )
    return setup.finish(recipe, tokenizer, encoded)


def hold_out(documents: Iterator[str], tokenizer: Any, path: Path, context: int) -> HeldOut:
    size = 0

    def counted() -> Iterator[str]:
        nonlocal size
        for document in documents:
            size += len(document.encode())
            yield document

    write_tokens(counted(), tokenizer, path)
    return HeldOut(Packed(path, context), size)


def measure(model: Any, tokenizer: Any, held_out: HeldOut) -> dict[str, Any]:
    """Loss and perplexity are for each token, so only bits per byte compares models with different vocabularies."""
    nats, tokens = total_loss(model, held_out.examples)
    return {
        "loss": round(nats / tokens, 4),
        "perplexity": round(math.exp(min(nats / tokens, 100)), 2),
        "bits_per_byte": round(nats / math.log(2) / held_out.bytes, 4),
        "tokens": tokens,
    }


def test(model: Any, tokenizer: Any, held_out: HeldOut) -> tuple[dict[str, Any], list[str]]:
    torch.manual_seed(0)
    sampling, prompt = Sampling(temperature=0.8, top_p=0.95, max_new_tokens=64), encode_prompt(tokenizer, "")
    samples = [write(model, tokenizer, prompt, sampling).text.strip() for _ in range(SAMPLES)]
    return measure(model, tokenizer, held_out), [f"Sample: {sample}" for sample in samples]


def summarise(scores: dict[str, Any]) -> str:
    figures = "loss {loss:.3f}  perplexity {perplexity:.1f}  {bits_per_byte:.3f} bits per byte  on {tokens:,} tokens"
    return figures.format(**scores)
