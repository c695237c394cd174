"""Pairs of a base model's old domain. Mixed into a fine-tune, they keep it from forgetting."""

from collections.abc import Sequence

import numpy as np

from minitf_hub.console import say
from minitf_hub.corpus.pairs import Hints, Pair, read_corpus
from minitf_hub.corpus.sources import is_local
from minitf_hub.errors import UserError
from minitf_hub.formats.drops import Drops
from minitf_hub.formats.text_files import read_json
from minitf_hub.inference.torch_engine import TorchEngine
from minitf_hub.inference.translator import Translator
from minitf_hub.languages import primary
from minitf_hub.store.card import credited_datasets
from minitf_hub.store.layout import RECIPE_FILE
from minitf_hub.store.saved_model import SavedModel
from minitf_train.data.scripts import in_one_script
from minitf_train.data.split import Splits, sentence_keys, split, without
from minitf_train.folder import SAMPLES_FILE
from minitf_train.recipes.request import load_recipe
from minitf_train.recipes.schema import Recipe, Split
from minitf_train.tasks.translation.cleaning import clean
from modeling_minitf.text_protected import UNSPACED_LANGUAGES

MADE_UP = 12_000  # sentences
HELD_OUT = 500
MOST_TEST_PAIRS = 2000
WORDS = (2, 9)  # tokens in a made-up sentence


def old_domain(base: SavedModel, recipe: Recipe, new: Splits[Sequence[Pair]]) -> tuple[Splits[Sequence[Pair]], bool]:
    """The pairs to rehearse and to score, and whether the base is known not to have trained on the latter."""
    keys = sentence_keys(base.languages)
    test = own_test_pairs(base)
    is_unseen = bool(test)
    if pairs := public_pairs(base, recipe.one_script):
        # A guess that is right if the base was trained on this corpus alone, and with the default split.
        test = test or list(split(pairs, None, None, keys, Split(), Drops()).test)
    else:
        say("Rehearsing the base model's own translations of made-up sentences. --rehearsal 0 turns that off.")
        pairs = made_up_pairs(base)
        test = test or pairs[: min(HELD_OUT, len(pairs) // 10 + 1)]
        is_unseen = True
    train = without(pairs, [*test, *new.valid, *new.test], keys, Drops())
    return Splits(train, [], without(test, new.train, keys, Drops()) or test), is_unseen


def own_test_pairs(base: SavedModel) -> list[Pair]:
    """Those that its own run held out. They stay in the run's folder, so a model from the Hub has none."""
    path = base.folder / SAMPLES_FILE
    samples = read_json(path)["samples"] if path.exists() else []
    pairs = [Pair(each["question"], each["reference"], f"{path}, sample", at) for at, each in enumerate(samples, 1)]
    return pairs[:: len(pairs) // MOST_TEST_PAIRS + 1]


def public_pairs(base: SavedModel, one_script: bool) -> Sequence[Pair]:
    if not (names := public_sources(base)):
        return []
    try:
        corpus = read_corpus(names, Hints(base.languages))
    except UserError as error:
        say(f"The base model's corpus can't be read. {error}")
        return []
    say(f"Rehearsing {', '.join(names)}, which the base model was trained on. --rehearsal 0 turns that off.")
    return clean(in_one_script(corpus, is_named=True) if one_script else corpus)


def public_sources(base: SavedModel) -> list[str]:
    """The card credits them, and the recipe, where the folder still has it, knows their configs and splits."""
    recipe = base.folder / RECIPE_FILE
    exact = {name.partition(":")[0]: name for name in load_recipe(recipe).data} if recipe.exists() else {}
    return [exact.get(name, name) for name in credited_datasets(base.folder) if not is_local(name)]


def made_up_pairs(base: SavedModel) -> list[Pair]:
    """Random rows of the source vocabulary's words. The half that the base translates most surely is kept."""
    tokenizer = base.tokenizer
    rng = np.random.default_rng(0)
    letters = tokenizer.protector().letters
    vocabulary = {token.replace("▁", " "): at for token, at in tokenizer.source.get_vocab().items()}
    spaced = primary(base.languages[0] or "") not in UNSPACED_LANGUAGES
    words = [token for token in sorted(vocabulary, key=vocabulary.__getitem__) if letters.match(token, int(spaced))]
    words = [word for word in words if word.startswith(" ") == spaced]
    # BPE learns the commonest words first, after the single characters, which are common only where they are words.
    words.sort(key=lambda word: len(word) == 1)
    chances = 1 / (np.arange(len(words)) + 30)
    count = min(MADE_UP, 8 * len(words), max(1000, 5 * 10**10 // base.model.num_parameters()))  # a large model is slow
    drawn = rng.choice(words, (count, WORDS[1]), p=chances / chances.sum())
    end = "。" if "。" in vocabulary else "."
    sources = list(dict.fromkeys("".join(row[: rng.integers(*WORDS)]).strip() + end for row in drawn))
    translations = Translator(base, TorchEngine(base.model, tokenizer)).translate(sources, beams=1)
    usable = [(source, each) for source, each in zip(sources, translations, strict=True) if each.text]
    threshold = np.median([each.score for _, each in usable] or [0])
    return [
        Pair(source, each.text, "made up, sentence", at)
        for at, (source, each) in enumerate(usable)
        if each.score >= threshold
    ]
