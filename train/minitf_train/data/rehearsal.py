"""Pairs of a base model's old domain. Mixed into a fine-tune, they keep it from forgetting."""

from collections.abc import Sequence

import numpy as np

from minitf_hub.card import credited_datasets
from minitf_hub.console import say
from minitf_hub.errors import UserError
from minitf_hub.files.drops import Drops
from minitf_hub.files.languages import primary
from minitf_hub.files.pairs import Hints, Pair, read_corpus
from minitf_hub.files.sources import is_local
from minitf_hub.layout import RECIPE_FILE
from minitf_hub.loaded import Loaded
from minitf_hub.translating.translator import Translator
from minitf_train.data.clean import clean
from minitf_train.data.split import Splits, sentence_keys, split
from minitf_train.recipes.request import load_recipe
from minitf_train.recipes.schema import Split
from modeling_minitf.protected import UNSPACED_LANGUAGES

MADE_UP, HELD_OUT = 12_000, 500  # sentences
WORDS = (2, 9)  # tokens in a made-up sentence


def old_domain(base: Loaded, seed: int) -> Splits[Sequence[Pair]]:
    """The base's public corpus, split as the base split it, or else what the base makes of made-up sentences."""
    if names := public_sources(base):
        try:
            corpus = read_corpus(names, Hints(base.languages))
            say(f"Rehearsing {', '.join(names)}, which the base model was trained on. --rehearsal 0 turns that off.")
            return split(clean(corpus), None, None, sentence_keys(corpus.languages), Split(), Drops())
        except UserError as error:
            say(f"The base model's corpus can't be read. {error}")
    say("Rehearsing the base model's own translations of made-up sentences. --rehearsal 0 turns that off.")
    pairs = made_up_pairs(base, seed)
    held_out = min(HELD_OUT, len(pairs) // 10 + 1)
    return Splits(pairs[held_out:], [], pairs[:held_out])


def public_sources(base: Loaded) -> list[str]:
    """The card credits them, and the recipe, where the folder still has it, knows their configs and splits."""
    recipe = base.folder / RECIPE_FILE
    exact = {name.partition(":")[0]: name for name in load_recipe(recipe).data} if recipe.exists() else {}
    return [exact.get(name, name) for name in credited_datasets(base.folder) if not is_local(name)]


def made_up_pairs(base: Loaded, seed: int) -> list[Pair]:
    """Random rows of the source vocabulary's words. The half that the base translates most surely is kept."""
    tokenizer, rng = base.tokenizer, np.random.default_rng(seed)
    letters, vocabulary = (
        tokenizer.protector().letters,
        {token.replace("▁", " "): at for token, at in tokenizer.source.get_vocab().items()},
    )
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
    translations = Translator(**vars(base)).translate(sources, beams=1)
    usable = [(source, each) for source, each in zip(sources, translations, strict=True) if each.text]
    threshold = np.median([each.score for _, each in usable] or [0])
    return [
        Pair(source, each.text, "made up, sentence", at)
        for at, (source, each) in enumerate(usable)
        if each.score >= threshold
    ]
