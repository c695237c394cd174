"""Pretraining: predict each token of running text from those before it."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from minitf_hub.console import say
from minitf_hub.corpus.sources import with_roles
from minitf_hub.errors import UserError
from minitf_hub.formats.registry import RECORD_SUFFIXES
from minitf_hub.formats.text_files import TEXT_SUFFIXES
from minitf_hub.inference.generation import generate
from minitf_hub.inference.prompts import encode_prompt
from minitf_hub.inference.sampling import SAMPLED
from minitf_hub.inference.torch_engine import TorchEngine
from minitf_hub.store.saved_model import SavedModel
from minitf_train.data.split import Splits
from minitf_train.data.vocabulary import character_vocabulary, train_bpe
from minitf_train.recipes.schema import Recipe
from minitf_train.speedups.composed_embeddings import spelling_parts
from minitf_train.tasks.causal import CausalTask, context_of, held_out_loss, refuse_a_translator
from minitf_train.tasks.language_model.overlap import Overlap
from minitf_train.tasks.language_model.text import Text
from minitf_train.tasks.language_model.window_dataset import WindowDataset, write_tokens
from minitf_train.tasks.task import QUESTIONS, ROWS, SLACK, Answer, Data, Encoded, Excerpt, Scores, pick

MIN_CHARACTERS = 1000
VOCABULARY_SAMPLE = 20_000_000  # characters. Learning BPE holds every different word in memory.
SAMPLES = 3
OPENING = 12  # characters of a held-out line, for the model to complete


class Stretch(NamedTuple):
    """A stretch of a text, in characters."""

    text: Text
    start: int = 0
    stop: int | None = None
    held_out: Overlap | None = None  # passages to leave out

    def documents(self) -> Iterator[str]:
        for document in self.text.documents(self.start, self.stop):
            yield from self.held_out.remove(document) if self.held_out else [document]


class HeldOut(NamedTuple):
    dataset: WindowDataset
    bytes: int  # of the text in UTF-8


class LanguageModelTask(CausalTask):
    unit = "tokens"
    next_step = "minitf train --recipe instruct --from {} --data answers.json"
    chats = False
    history_note = "Each token is drawn at random, by the probabilities that the model gives."
    legend = (
        "The loss is how surprised the model is by each token of text that it never saw, so lower is better. "
        "Perplexity is among how many tokens it is, in effect, guessing. Bits per byte is the size to which it could "
        "compress that text, where zip needs about 3, and is the only one that compares models with different "
        "tokenizers."
    )

    def read(self, recipe: Recipe, base: SavedModel | None) -> Data[Stretch]:
        refuse_a_translator(base, recipe)
        texts: dict[str, Text] = {}
        sources = with_roles(recipe.data, recipe.valid, recipe.test, (*TEXT_SUFFIXES, *RECORD_SUFFIXES))
        for key, names in sources.items():
            texts[key] = Text(
                names, recipe.columns or (), recipe.encoding, key, list(texts.values()), recipe.one_script
            )
        text = texts["data"]
        if text.characters < MIN_CHARACTERS:
            raise UserError(
                f"The text has {text.characters} characters. At least {MIN_CHARACTERS:,} are needed, and a useful "
                "model takes millions."
            )
        say(f"{text.characters:,} characters from {len(text.sources):,} source(s).")
        # Neighbouring windows share their topic and their names, so a random sample of them would flatter the model.
        tail = min(math.ceil(recipe.split.tail * text.characters), recipe.split.tail_characters, text.characters - 1)
        end = text.characters - (0 if "valid" in texts else tail)
        valid = Stretch(texts["valid"]) if "valid" in texts else Stretch(text, end)
        train = Stretch(text, 0, end, None if "valid" in texts else Overlap(valid.documents()))
        if not any(train.documents()):
            raise UserError("The text only repeats its own end, which is held out. Give other text, or --valid.")
        splits = Splits(train, valid, Stretch(texts["test"]) if "test" in texts else valid)

        size = recipe.vocabulary.size or int(min(32_000, max(1000, round(4000 * (text.bytes / 2e6) ** 0.3, -2))))
        settings = {} if base or recipe.tokenizer == "char" else {"vocabulary.size": size}
        identity = {key: each.digest for key, each in texts.items()}
        tested = hashlib.sha256()
        for document in splits.test.documents():
            tested.update(document.encode())
        return Data(splits, identity, tested.hexdigest(), text.datasets, settings=settings)

    def train_tokenizer(self, recipe: Recipe, data: Data[Stretch]) -> PreTrainedTokenizerFast:
        if recipe.tokenizer == "char":
            documents = (document for span in vars(data.splits).values() for document in span.documents())
            return character_vocabulary(set(chain.from_iterable(documents)))
        every = math.ceil(data.splits.train.text.characters / VOCABULARY_SAMPLE)
        return train_bpe(islice(data.splits.train.documents(), 0, None, every), data.settings["vocabulary.size"])

    def encode(
        self,
        recipe: Recipe,
        data: Data[Stretch],
        tokenizer: PreTrainedTokenizerFast,
        positions: int | None,
        scratch: Path,
    ) -> Encoded[HeldOut]:
        splits = data.splits
        context = context_of(recipe, positions)
        train = WindowDataset(scratch / "train.tokens", context, shifting=True)
        write_tokens(splits.train.documents(), tokenizer, train.path)  # on resuming too, so a damaged file is harmless
        valid = test = hold_out(splits.valid, tokenizer, scratch / "valid.tokens", context)
        if splits.test is not splits.valid:
            test = hold_out(splits.test, tokenizer, scratch / "test.tokens", context)

        lines = [line for text in islice(splits.valid.documents(), 100) for line in text.split("\n") if line.strip()]
        excerpt = Excerpt(
            rows=[("", document[:200], "") for document in islice(splits.train.documents(), ROWS)],
            questions=[line[:OPENING].rsplit(" ", 1)[0] for line in pick(lines or [""], QUESTIONS // 2)],
        )
        counts = {"train": train.size(), "valid": valid.dataset.size(), "test": test.dataset.size()}
        parts = {}
        if recipe.optim.composed_embeddings and not recipe.from_:
            tokens = tokenizer.batch_decode([[number] for number in range(len(tokenizer))])
            parts["model.embed_tokens.weight"] = [spelling_parts(token) for token in tokens]
        return Encoded(train, valid.dataset, {"valid": valid, "test": test}, counts, excerpt, token_parts=parts)

    def sample(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, questions: Sequence[Any]
    ) -> list[Answer]:
        """A question is the start of a text."""
        torch.manual_seed(0)
        return [Answer(start, complete(model, tokenizer, start, SLACK), overran=False) for start in questions]

    def score(self, loaded: SavedModel, held_out: HeldOut, with_samples: bool = False) -> tuple[Scores, list[Answer]]:
        """Loss and perplexity are for each token, so only bits per byte compares different vocabularies."""
        nats, tokens = held_out_loss(loaded.model, held_out.dataset)
        torch.manual_seed(0)
        texts = [complete(loaded.model, loaded.tokenizer, "", 64) for _ in range(SAMPLES if with_samples else 0)]
        return {
            "loss": round(nats / tokens, 4),
            "perplexity": round(math.exp(min(nats / tokens, 100)), 2),
            "bits_per_byte": round(nats / math.log(2) / held_out.bytes, 4),
            "tokens": tokens,
        }, [Answer("", text.strip()) for text in texts]

    def describe(self, recipe: Recipe) -> str:
        return "A language model"

    def summarise(self, scores: Scores) -> str:
        line = "loss {loss:.3f}  perplexity {perplexity:.1f}  {bits_per_byte:.3f} bits per byte  on {tokens:,} tokens"
        return line.format(**scores)

    def share_trained_on(self, train: Stretch, given: Stretch) -> float:
        trained_on = Overlap(train.documents())
        unseen = sum(len(part) for document in given.documents() for part in trained_on.remove(document))
        return 1 - unseen / given.text.characters


def hold_out(span: Stretch, tokenizer: PreTrainedTokenizerFast, path: Path, context: int) -> HeldOut:
    return HeldOut(WindowDataset(path, context), write_tokens(span.documents(), tokenizer, path))


def complete(model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, start: str, tokens: int) -> str:
    sampling = replace(SAMPLED, max_new_tokens=tokens)
    return generate(TorchEngine(model, tokenizer), encode_prompt(tokenizer, start), sampling).text
