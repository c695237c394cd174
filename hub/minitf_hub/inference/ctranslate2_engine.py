"""Running a CTranslate2 export. Translating and generating don't import torch; the methods for scoring do."""

import os
import time
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import Any

from minitf_hub.devices import count_cores
from minitf_hub.errors import UserError, first_line, require
from minitf_hub.formats.text_files import read_json
from minitf_hub.inference.engine import Request, complete_in_turn
from minitf_hub.store.kinds import LANGUAGE_MODEL, TRANSLATOR, kind_of_model
from minitf_hub.store.layout import CTRANSLATE2_CONFIG
from minitf_hub.store.saved_model import SavedModel, check_tokenizer, load_tokenizer, vocabulary_of
from modeling_minitf.text_marks import MarkRule
from modeling_minitf.text_translation import Generate, Hypothesis


def load_export(name: str, folder: Path, revision: str | None = None) -> SavedModel:
    """Its `model` is the engine."""
    engine = CTranslate2Engine(folder)
    check_tokenizer(name, engine.config, engine.tokenizer)
    return SavedModel(engine, engine.tokenizer, name if revision else str(folder), folder, revision)


class CTranslate2Engine:
    """It is also its own `model`, with the few attributes of a transformers model that scoring and exporting use."""

    device = "cpu"

    def __init__(self, folder: Path) -> None:
        library = require("ctranslate2", "export")
        saved = read_json(folder / CTRANSLATE2_CONFIG)
        self.model = self
        self.config = SimpleNamespace(**saved["config"])
        self.generation_config = SimpleNamespace(**{"eos_token_id": None} | saved["generation"])
        self.kind = kind_of_model(self.config)
        self.tokenizer = load_tokenizer(folder, self.kind)
        self.tokens = vocabulary_of(self.tokenizer, self.config.vocab_size)
        self.ids = {token: index for index, token in enumerate(self.tokens)}
        runner = {TRANSLATOR: library.Translator, LANGUAGE_MODEL: library.Generator}[self.kind]
        try:
            self.engine = runner(str(folder), intra_threads=count_threads())
        except (RuntimeError, ValueError) as error:
            raise UserError(f"{folder} can't be loaded: {first_line(error)}.") from None
        weakref.finalize(self, wait_until_idle, self.engine)

    @cached_property
    def source_tokens(self) -> list[str]:
        return vocabulary_of(self.tokenizer.source, self.config.source_vocab_size)

    def search(self, **options: Any) -> Generate:
        return partial(self.translate, **options)

    def source_words(self, sources: list[list[int]]) -> list[list[str]]:
        return [[self.source_tokens[token] for token in source] for source in sources]

    def translate(self, sources: list[list[int]], **options: Any) -> list[list[Hypothesis]]:
        chosen: dict[str, Any] = {"num_beams": 1, "length_penalty": 1.0} | vars(self.generation_config) | options
        limits = [chosen["max_length"] - 1] * len(sources)
        if "max_length" not in options:
            limits = [min(limits[0], self.tokenizer.longest_translation(len(source))) for source in sources]
        results = self.decode(sources, max(limits), chosen)
        found = [
            [Hypothesis(ids[:limit], mean) for ids, mean in row] for row, limit in zip(results, limits, strict=True)
        ]
        return self.following_the_mark_rule(sources, found, limits, chosen) if self.tokenizer.marks else found

    def decode(
        self,
        sources: list[list[int]],
        limit: int,
        chosen: dict[str, Any],
        prefixes: Sequence[list[int]] = (),
        banned: Sequence[int] = (),
    ) -> list[list[Hypothesis]]:
        suppressed = [*chosen.get("bad_words_ids", ()), *([token] for token in banned)]
        results = self.engine.translate_batch(
            self.source_words(sources),
            target_prefix=[[self.tokens[token] for token in prefix] for prefix in prefixes] or None,
            beam_size=chosen["num_beams"],
            num_hypotheses=chosen["num_beams"],
            length_penalty=chosen["length_penalty"],
            suppress_sequences=[[self.tokens[token] for token in row] for row in suppressed],
            min_decoding_length=0,
            max_decoding_length=limit,
            max_input_length=0,
            return_end_token=True,
            return_scores=True,
            **sampling_options(chosen),
        )

        def hypothesis(words: list[str], score: float) -> Hypothesis:
            mean = score * len(words) ** (chosen["length_penalty"] - 1)
            return Hypothesis([self.ids[word] for word in words], mean)

        return [list(map(hypothesis, result.hypotheses, result.scores)) for result in results]

    def following_the_mark_rule(
        self, sources: list[list[int]], found: list[list[Hypothesis]], limits: list[int], chosen: dict[str, Any]
    ) -> list[list[Hypothesis]]:
        """The engine takes no rule that changes from step to step. So where every candidate breaks ours, the best is
        decoded again from that step, which in a greedy search gives just what torch does.
        """
        rules = [MarkRule(self.tokenizer, source) for source in sources]
        kept = [
            [each for each in row if self.first_breach(rule, each.ids) is None]
            for rule, row in zip(rules, found, strict=True)
        ]
        repaired = {at: found[at][0].ids for at, row in enumerate(kept) if not row}
        greedy = chosen | {"num_beams": 1}

        def go_on(prefixes: dict[int, list[int]], ends: dict[int, int], banned: Sequence[int] = ()) -> None:
            own = [sources[at] for at in prefixes]
            rows = self.decode(own, max(ends.values()), greedy, list(prefixes.values()), banned)
            repaired.update({at: row[0].ids[: ends[at]] for at, row in zip(prefixes, rows, strict=True)})

        broken = list(repaired)
        while broken:
            alike: dict[tuple[int, ...], dict[int, list[int]]] = {}  # a batch can only ban the same tokens in each row
            for at in broken:
                prefix = repaired[at][: self.first_breach(rules[at], repaired[at])]
                alike.setdefault(tuple(self.forbidden(rules[at], prefix)), {})[at] = prefix
            for banned, prefixes in alike.items():
                go_on(prefixes, {at: len(prefix) + 1 for at, prefix in prefixes.items()}, banned)
            end = self.tokenizer.eos_token_id
            if unfinished := [at for at in broken if repaired[at][-1] != end and len(repaired[at]) < limits[at]]:
                go_on({at: repaired[at] for at in unfinished}, {at: limits[at] for at in unfinished})
            broken = [at for at in broken if self.first_breach(rules[at], repaired[at]) is not None]

        scores = self.score([sources[at] for at in repaired], list(repaired.values()))
        for (at, ids), own in zip(repaired.items(), scores, strict=True):
            kept[at] = [Hypothesis(ids, fmean(own))]
        return kept

    def first_breach(self, rule: MarkRule, ids: list[int]) -> int | None:
        ruled = {*self.tokenizer.mark_ids.values(), self.tokenizer.eos_token_id}
        steps = (at for at, token in enumerate(ids) if token in ruled)
        return next((at for at in steps if ids[at] in self.forbidden(rule, ids[:at])), None)

    def forbidden(self, rule: MarkRule, written: list[int]) -> list[int]:
        allowed = rule.allowed_marks(written)
        marks = [mark for mark in self.tokenizer.mark_ids.values() if mark not in allowed]
        return [*marks, self.tokenizer.eos_token_id] if allowed else marks

    def complete(self, prompt: list[int], on_token: Callable[[int], None], **options: Any) -> list[int]:
        chosen = vars(self.generation_config) | options
        words = [self.tokens[token] for token in prompt]
        most = chosen["max_length"] - len(prompt)
        ids = []
        for step in self.engine.generate_tokens(words, max_length=most, **sampling_options(chosen)):
            on_token(step.token_id)
            ids.append(step.token_id)
        return ids

    def complete_many(self, requests: Sequence[Request], **options: Any) -> list[list[int]]:
        return complete_in_turn(self, requests, **options)

    def eval(self) -> "CTranslate2Engine":
        return self

    def __call__(
        self,
        input_ids: Any,
        position_ids: Any = None,
        shift_labels: Any = None,
        num_items_in_batch: int | None = None,
        **_: Any,
    ) -> Any:
        """A language model's logits, and its loss."""
        import numpy as np
        import torch

        from modeling_minitf.loss import cross_entropy

        batches = [input_ids]
        if position_ids is not None:  # the engine knows nothing of packed rows, so it gets their texts one by one
            starts = (position_ids.flatten() == 0).nonzero()[1:, 0]
            batches = input_ids.reshape(1, -1).tensor_split(starts, dim=1)
        outputs = [np.array(self.engine.forward_batch(batch.tolist())) for batch in batches]
        logits = torch.as_tensor(np.concatenate(outputs, axis=1)).reshape(*input_ids.shape, -1)
        loss = None if shift_labels is None else cross_entropy(logits, shift_labels, num_items_in_batch)
        return SimpleNamespace(loss=loss, logits=logits)

    def score(self, sources: list[list[int]], targets: list[list[int]]) -> list[list[float]]:
        """The engine adds an <eos> of its own to each target."""
        words = [[self.tokens[token] for token in row if token != self.config.eos_token_id] for row in targets]
        results = self.engine.score_batch(self.source_words(sources), words, max_input_length=0)
        return [result.log_probs[: len(target)] for result, target in zip(results, targets, strict=True)]


def sampling_options(chosen: dict[str, Any]) -> dict[str, Any]:
    ends = chosen["eos_token_id"]
    options = {
        "end_token": ends if isinstance(ends, list) else [ends],
        "repetition_penalty": chosen.get("repetition_penalty", 1.0),
    }
    names = ("temperature", "top_k", "top_p") if chosen.get("do_sample") else ()
    return options | {f"sampling_{name.replace('_', '')}": chosen[name] for name in names}


def wait_until_idle(engine: Any) -> None:
    """A worker lets go of its Python callback after its last token. If Python is ending by then, the process aborts."""
    while engine.num_active_batches:
        time.sleep(0.001)


def count_threads() -> int:
    """0 leaves it to the engine, which follows OMP_NUM_THREADS, and otherwise takes at most four."""
    return 0 if "OMP_NUM_THREADS" in os.environ else count_cores()
