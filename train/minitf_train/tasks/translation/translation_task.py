"""Translation: from pairs of sentences to a tokenizer, examples and BLEU."""

import hashlib
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import langcodes
import numpy as np
from transformers import GenerationConfig, PreTrainedModel

from minitf_hub.console import say
from minitf_hub.corpus.pairs import Corpus, Hints, Pair, read_corpus
from minitf_hub.corpus.sources import with_roles
from minitf_hub.errors import UserError
from minitf_hub.formats.arrow_rows import ArrowRows
from minitf_hub.formats.drops import UNKNOWN_CHARACTER, Drops, Reason
from minitf_hub.formats.registry import SUFFIXES
from minitf_hub.inference.sampling import beam_options
from minitf_hub.inference.torch_engine import TorchEngine
from minitf_hub.inference.translator import Translator
from minitf_hub.languages import primary
from minitf_hub.store.kinds import TRANSLATOR
from minitf_hub.store.saved_model import SavedModel
from minitf_train.data.scripts import folding_for, in_one_script
from minitf_train.data.split import sentence_keys, share_in, split
from minitf_train.data.vocabulary import train_tokenizer
from minitf_train.recipes.schema import Recipe, Vocabulary
from minitf_train.tasks.task import QUESTIONS, ROWS, SLACK, Answer, Data, Encoded, Excerpt, Scores, pick
from minitf_train.tasks.translation.augment import Extras, extra_pairs, marked_variants
from minitf_train.tasks.translation.cedict import build_dictionary, learn_from_private
from minitf_train.tasks.translation.cleaning import clean, refuse_if_mostly_dropped, scorable
from minitf_train.tasks.translation.links import Linked, link_pairs
from minitf_train.tasks.translation.pair_dataset import PairDataset
from minitf_train.tasks.translation.rehearsal import old_domain
from minitf_train.tasks.translation.scoring import bleu_for, choose_threshold, score_translations
from minitf_train.tasks.translation.token_parts import token_parts
from modeling_minitf import MiniTFConfig, MiniTFTokenizer
from modeling_minitf.configuration_minitf import MiniTFBaseConfig
from modeling_minitf.text_decoding import generate_with, score_with
from modeling_minitf.text_dictionary import RARE
from modeling_minitf.text_translation import translate
from modeling_minitf.tokenization_minitf import LENGTH_SLACK

MAX_POSITIONS = 512
VOCABULARY_SAMPLE = 300_000  # pairs. Learning BPE holds every different word in memory.
LEARNED_BY_FINE_TUNING = 30  # sentences. A fine-tune is too short to learn a word from fewer.
SHORT_REFERENCES = ". BLEU counts runs of four words, and no reference has that many, so go by chrF."

Pairs = Sequence[Pair]


class TranslationTask:
    config_class: type[MiniTFBaseConfig] = MiniTFConfig
    kind = TRANSLATOR
    unit = "pairs"
    next_step = "minitf evaluate {} --data pairs.tsv"
    poor_loss = 0.4
    history_note = "They are greedy here, taking the likeliest token each time. Beam search does a little better."
    legend = (
        "BLEU and chrF say how many of a reference translation's words (BLEU) and letters (chrF) the model's has, "
        "from 0 to 100. Below 10 BLEU is mostly wrong, 20 gives the gist, and 30 is often right. Ten minutes of the "
        "default recipe reach about 34 on Tatoeba. Scores compare only on the same test pairs."
    )

    def read(self, recipe: Recipe, base: SavedModel | None) -> Data[Pairs]:
        corpus = read_training_pairs(recipe, base)
        bleu_for(corpus.languages[1])  # fail now, and not after training
        hints = Hints(
            corpus.languages, recipe.columns or (), recipe.encoding, columns_optional=True, flagged=flagged(recipe)
        )
        sources = with_roles(recipe.data, recipe.valid, recipe.test, SUFFIXES, language_suffixes=True)
        valid = read_corpus(sources["valid"], hints, "valid") if "valid" in sources else None
        test = read_corpus(sources["test"], hints, "test") if "test" in sources else None
        corpora = {"data": corpus, "valid": valid, "test": test}
        identity = {role: digest(each.pairs) for role, each in corpora.items() if each}
        if recipe.one_script:  # a given test set stays as it is, so that its scores compare with other people's
            corpus = in_one_script(corpus, is_named=bool(recipe.target_lang or base))
            valid = valid and in_one_script(replace(valid, languages=corpus.languages), is_named=True)
        pairs = clean(corpus)
        drops = corpus.drops
        refuse_if_mostly_dropped(drops, len(pairs))
        valid_pairs = clean(valid) if valid else None
        test_pairs = scorable(test) if test else None
        splits = split(pairs, valid_pairs, test_pairs, sentence_keys(corpus.languages), recipe.split, drops)
        if most := recipe.split.max_words:
            reason = Reason(f"more than {most} words (--split.max-words)", too_long=True)
            short = drops.filter(splits.train, lambda pair: reason if len(pair.target.split()) > most else None)
            splits = replace(splits, train=short)
        for title, given in (("Validation", valid), ("Test", test)):
            if given:
                say(f"{title} pairs from {given}")
        say(replace(corpus, drops=Drops()))

        settings: dict[str, Any] = {"source_lang": corpus.languages[0], "target_lang": corpus.languages[1]}
        if not base:
            sizes = sizes_for(recipe.vocabulary, len(splits.train), recipe.optim.composed_embeddings)
            settings |= {"vocabulary.source_size": sizes[0], "vocabulary.target_size": sizes[1]}
        old, unseen = old_domain(base, recipe, splits) if base and recipe.rehearsal else (None, True)
        weights = {place: recipe.weights[number] for place, number in corpus.sources.items() if recipe.weights}
        datasets = [origin.dataset for origin in corpus.origins]
        return Data(
            splits, identity, digest(splits.test), datasets, drops, settings, old, unseen, weights, corpus.public
        )

    def train_tokenizer(self, recipe: Recipe, data: Data[Pairs]) -> MiniTFTokenizer:
        pairs = data.splits.train
        settings = data.settings
        languages = settings["source_lang"], settings["target_lang"]
        sizes = settings["vocabulary.source_size"], settings["vocabulary.target_size"]
        suits = recipe.marks and tuple(map(primary, languages)) == ("zh", "en")
        if recipe.dictionary == "cedict" and not suits:
            raise UserError("--dictionary cedict is for Chinese to English, and needs --marks.")
        dictionary = None
        if recipe.dictionary == "cedict" or (recipe.dictionary == "auto" and suits and "tatoeba" in data.datasets):
            folding = str.maketrans(folding_for(languages[0]))
            sources, targets = sample_of(pairs, lambda pair: pair.file in data.public)
            public = build_dictionary([source.translate(folding) for source in sources], targets)
            sources, targets = sample_of(pairs, lambda pair: pair.file not in data.public)
            dictionary = learn_from_private(public, [source.translate(folding) for source in sources], targets, RARE)
        words = dictionary.words if dictionary else ()
        tokenizer = train_tokenizer(*sample_of(pairs), languages, sizes, recipe.marks, words)
        tokenizer.dictionary = dictionary
        return tokenizer

    def encode(
        self, recipe: Recipe, data: Data[Pairs], tokenizer: MiniTFTokenizer, positions: int | None, scratch: Path
    ) -> Encoded[Pairs]:
        splits = data.splits
        limit = positions or MAX_POSITIONS
        path = scratch / "pairs.tokens"
        path.unlink(missing_ok=True)  # on resuming too, so a damaged file is harmless
        pairs, train = encode_within(limit, splits.train, tokenizer, path, data.drops)
        _, valid = encode_within(limit, splits.valid, tokenizer, path, data.drops)
        counts = {"train": len(train), "valid": len(valid), "test": len(splits.test)}
        refuse_if_mostly_dropped(data.drops, sum(counts.values()))
        show_tokens(train, tokenizer)
        tokenizer.length_ratio = max(tokenizer.length_ratio, length_ratio_of(train))

        if recipe.from_ and tokenizer.dictionary:  # the words that the new pairs teach are no longer rare
            sources, targets = sample_of(pairs)
            sources = tokenizer.fold(sources)
            tokenizer.dictionary = learn_from_private(tokenizer.dictionary, sources, targets, LEARNED_BY_FINE_TUNING)
        if data.weights:
            weights = np.fromiter((data.weights[pair.file] for pair in pairs), float)
            train.sampling_weights[:] = weights / min(data.weights.values())  # so that an epoch shows every pair
        is_lesser = train.sampling_weights < train.sampling_weights.max()

        held_out = {"valid": splits.valid, "test": splits.test}
        if data.old_domain and data.old_domain.train:
            held_out["old"] = data.old_domain.test
            old_pairs, rehearsed = encode_within(limit, data.old_domain.train, tokenizer, path, Drops())
            rehearsed.sampling_weights[:] = recipe.rehearsal * len(train) / len(old_pairs)
            pairs = ArrowRows(chain(pairs, old_pairs))
            train = train.joined(rehearsed)
        parts = token_parts(train, tokenizer) if recipe.optim.composed_embeddings and not recipe.from_ else {}
        if tokenizer.marks:
            rng = random.Random(0)  # like the split, this is the data, which runs with other seeds share
            linked = link_pairs(pairs, tokenizer, rng)
            extras = [] if recipe.from_ else extra_pairs(linked, tokenizer, len(train), rng)
            train = with_extras(with_marked_variants(train, linked, tokenizer, limit, rng), extras, tokenizer, limit)

        questions = [(pair.source, pair.target) for pair in pick(splits.valid, QUESTIONS)]
        excerpt = Excerpt(excerpt_rows(splits.train), questions, excerpt_rows(splits.valid))
        annealing_mix = train.annealing_mix(is_lesser) if is_lesser.any() else None
        return Encoded(train, valid, held_out, counts, excerpt, annealing_mix, parts)

    def defaults(self, recipe: Recipe, width: int) -> dict[str, Any]:
        if recipe.from_:  # a wide model, such as an imported one, knows more and has more to lose
            return {"optim.learning_rate": (0.008 if recipe.lora else 0.002) * min(1, 192 / width) ** 2}
        return {"model.intermediate_size": 2 * width}

    def generation_config(
        self, recipe: Recipe, config: MiniTFBaseConfig, tokenizer: MiniTFTokenizer, base: SavedModel | None
    ) -> GenerationConfig:
        beams = recipe.decoding.beams
        tokens = ("pad", "bos", "eos", "decoder_start")
        return GenerationConfig(
            max_length=config.max_position_embeddings,
            bad_words_ids=base.model.generation_config.bad_words_ids if base else None,
            suppress_tokens=list(tokenizer.mark_ids.values()) or None,  # only `translate` can put a span in their place
            num_beams=beams,
            **({"length_penalty": recipe.decoding.length_penalty} if beams > 1 else {}),
            **{f"{name}_token_id": getattr(config, f"{name}_token_id") for name in tokens},
        )

    def sample(self, model: PreTrainedModel, tokenizer: MiniTFTokenizer, questions: Sequence[Any]) -> list[Answer]:
        """A question is a source and its reference."""
        sources, references = map(list, zip(*questions, strict=True))
        longest = max(map(len, tokenizer(text_target=references, verbose=False)["input_ids"]))
        limit = min(model.config.max_position_embeddings, 2 * longest + SLACK)
        generate = generate_with(model, tokenizer, max_length=limit, **beam_options(1))
        outputs = translate(sources, tokenizer, generate, score_with(model, tokenizer))
        return [Answer(source, each.text, not each.finished) for source, each in zip(sources, outputs, strict=True)]

    def score(self, loaded: SavedModel, held_out: Pairs, with_samples: bool = False) -> tuple[Scores, list[Answer]]:
        translator = Translator(loaded, TorchEngine(loaded.model, loaded.tokenizer))
        translations = translator.translate(pair.source for pair in held_out)
        pairs = zip(held_out, translations, strict=True)
        samples = [Answer(pair.source, each.text, not each.finished, pair.target) for pair, each in pairs]
        scores = score_translations(held_out, translations, loaded.tokenizer)
        return scores | {"check_below": choose_threshold(held_out, translations)}, samples

    def calibrate(self, loaded: SavedModel, valid: Scores) -> None:
        tokenizer = loaded.tokenizer
        tokenizer.check_below = tokenizer.init_kwargs["check_below"] = valid["check_below"]
        tokenizer.save_pretrained(loaded.folder)

    def describe(self, recipe: Recipe) -> str:
        source, target = (
            langcodes.get(code or "und").display_name() for code in (recipe.source_lang, recipe.target_lang)
        )
        return f"A translator from {source} to {target}"

    def summarise(self, scores: Scores) -> str:
        line = "BLEU {bleu:.1f}  chrF {chrf:.1f}  on {pairs:,} pairs".format(**scores)
        if scores.get("too_short_for_bleu"):
            line += SHORT_REFERENCES
        if scores.get("maybe_trained_on"):
            line += ", some of which the base model may have trained on"
        return line

    def regression(self, before: Scores, after: Scores) -> str | None:
        fallen = [
            f"{label} fell from {before[name]:.1f} to {after[name]:.1f}"
            for name, label in (("chrf", "chrF"), ("bleu", "BLEU"))
            if round(after[name], 1) < round(before[name], 1)
        ]
        return " and ".join(fallen) or None

    def share_trained_on(self, train: Pairs, given: Pairs) -> float:
        keys = sentence_keys(("zh", "zh"))  # Chinese in either script is one text, and other text is unaffected
        return share_in(train, given, lambda pair: keys(pair)[:1])


def read_training_pairs(recipe: Recipe, model: SavedModel | None) -> Corpus:
    """A fine-tune keeps the languages of the model that it starts from."""
    languages = (recipe.source_lang, recipe.target_lang)
    if model and model.kind is not TRANSLATOR:
        raise UserError(
            f"{model.name} is a language model. Add --recipe instruct for instructions, or --recipe lm for text."
        )
    if model and model.tokenizer.verbatim:
        raise UserError(f"{model.name} has no languages. To fine-tune it, add --recipe seq2seq.")
    if model:
        languages = (languages[0] or model.languages[0], languages[1] or model.languages[1])
    corpus = read_corpus(recipe.data, Hints(languages, recipe.columns or (), recipe.encoding, flagged=flagged(recipe)))
    if model and tuple(map(primary, corpus.languages)) != tuple(map(primary, model.languages)):
        raise UserError(
            f"{recipe.from_} translates {' to '.join(model.languages)}, and its tokenizer is kept, so it can't be "
            f"fine-tuned for {' to '.join(corpus.languages)}. Train a new model, without --from."
        )
    return corpus


def excerpt_rows(pairs: Pairs) -> list[tuple[str, str, str]]:
    return [(pair.source, pair.target, f"{pair.file} {pair.line}") for pair in pick(pairs, ROWS)]


def flagged(recipe: Recipe) -> bool:
    return bool(recipe.source_lang or recipe.target_lang)


def sizes_for(vocabulary: Vocabulary, pairs: int, composed: bool = False) -> tuple[int, int]:
    """A token that the corpus rarely shows is never learned, unless it can borrow from others. So they grow slowly."""
    growth = max(0.25, (pairs / 55_000) ** 0.3)
    source, target = (int(round(size * growth, -2)) for size in ((9000, 7000) if composed else (5500, 4000)))
    return vocabulary.source_size or source, vocabulary.target_size or target


def sample_of(pairs: Pairs, wanted: Callable[[Pair], bool] = bool) -> tuple[list[str], list[str]]:
    """Sources and targets to learn words from."""
    sample = list(filter(wanted, pairs[:: len(pairs) // VOCABULARY_SAMPLE + 1]))
    return [pair.source for pair in sample], [pair.target for pair in sample]


def digest(pairs: Sequence[Pair]) -> str:
    hasher = hashlib.sha256()
    for pair in pairs:
        hasher.update(f"{pair.source}\t{pair.target}\n".encode())
    return hasher.hexdigest()


def encode_within(
    limit: int, pairs: Pairs, tokenizer: MiniTFTokenizer, path: Path, drops: Drops
) -> tuple[Pairs, PairDataset]:
    dataset = PairDataset.encode(pairs, tokenizer, path)
    reason = Reason(f"longer than the model's {limit} tokens", too_long=True)
    fits = dataset.lengths.max(axis=1, initial=0) <= limit
    pairs, dataset = drops.keep(pairs, fits, reason), dataset.select(fits)
    if tokenizer.unk_token_id is not None:  # an imported vocabulary may have no way to spell a character
        known = ~dataset.holds(tokenizer.unk_token_id)
        pairs, dataset = drops.keep(pairs, known, UNKNOWN_CHARACTER), dataset.select(known)
    if not pairs:
        raise UserError(f"No pairs are left for training or validation.{drops}")
    return pairs, dataset


def length_ratio_of(dataset: PairDataset) -> int:
    """Target tokens for each source token: enough for all pairs but one in a thousand."""
    source, target = dataset.lengths.T
    return math.ceil(np.quantile((target - LENGTH_SLACK) / source, 0.999))


def with_marked_variants(
    plain: PairDataset, linked: Sequence[Linked], tokenizer: MiniTFTokenizer, limit: int, rng: random.Random
) -> PairDataset:
    if not (variants := list(marked_variants(linked, tokenizer, rng))):
        return plain
    numbers, forms, texts = zip(*variants, strict=True)
    marked = PairDataset.encode(texts, tokenizer, plain.path)
    fits = marked.lengths.max(axis=1) <= min(limit, plain.context)
    return plain.with_variants(marked.select(fits), np.array(numbers)[fits], np.array(forms)[fits])


def with_extras(train: PairDataset, extras: Sequence[Extras], tokenizer: MiniTFTokenizer, limit: int) -> PairDataset:
    for pairs, per_epoch in extras:
        encoded = PairDataset.encode(pairs, tokenizer, train.path)
        encoded.sampling_weights[:] = per_epoch / len(pairs)
        encoded = encoded.select(encoded.lengths.max(axis=1) <= min(limit, train.context))
        train = train.joined(replace(encoded, forms=encoded.forms.repeat(train.forms.shape[1], axis=1)))
    return train


def show_tokens(dataset: PairDataset, tokenizer: MiniTFTokenizer) -> None:
    say("As the model sees them:")
    for row in np.arange(len(dataset) // 4, len(dataset), len(dataset) // 3 + 1):
        ids = dataset.collate(np.array([row]))
        source = tokenizer.source.convert_ids_to_tokens(ids["input_ids"][0].tolist())
        target = tokenizer.convert_ids_to_tokens(ids["labels"][0].tolist())
        say(f"  {'|'.join(source)}  →  {'|'.join(target)}")
