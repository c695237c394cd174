"""Running a CTranslate2 export. Translating and generating don't import torch; the methods for scoring do."""

import os
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from transformers import PreTrainedTokenizerFast

from minitf_hub.devices import count_cores
from minitf_hub.errors import UserError, first_line, require
from minitf_hub.files.text import read_json
from minitf_hub.layout import CTRANSLATE2_CONFIG
from minitf_hub.loaded import Loaded, check_tokenizer, load_tokenizer, vocabulary_of
from modeling_minitf.translation import Hypothesis


def load_export(name: str, folder: Path, revision: str | None = None) -> Loaded:
    saved = read_json(folder / CTRANSLATE2_CONFIG)
    tokenizer = load_tokenizer(folder, saved["config"]["model_type"] == "minitf")
    model = CTranslate2Model(folder, saved, tokenizer)
    check_tokenizer(name, model.config, tokenizer)
    return Loaded(model, tokenizer, name if revision else str(folder), folder, revision)


class CTranslate2Model:
    """The engine, with the few attributes of a transformers model that our commands use."""

    device = "cpu"

    def __init__(self, folder: Path, saved: dict[str, Any], tokenizer: PreTrainedTokenizerFast) -> None:
        library = require("ctranslate2", "export")
        self.config = SimpleNamespace(**{"is_encoder_decoder": False} | saved["config"])
        self.generation_config = SimpleNamespace(**{"eos_token_id": None} | saved["generation"])
        self.source_tokens = self.tokens = vocabulary_of(tokenizer, self.config.vocab_size)
        self.tokenizer = tokenizer
        self.ids = {token: index for index, token in enumerate(self.tokens)}
        if self.config.is_encoder_decoder:
            self.source_tokens = vocabulary_of(tokenizer.source, self.config.source_vocab_size)
        kind = library.Translator if self.config.is_encoder_decoder else library.Generator
        try:
            self.engine = kind(str(folder), intra_threads=count_threads())
        except (RuntimeError, ValueError) as error:
            raise UserError(f"{folder} can't be loaded: {first_line(error)}.") from None

    def translate(self, sources: list[list[int]], **options: Any) -> list[list[Hypothesis]]:
        """The options have the names that `generate` gives them, and go on top of the saved ones."""
        chosen: dict[str, Any] = {"num_beams": 1, "length_penalty": 1.0} | vars(self.generation_config) | options
        limits = [chosen["max_length"] - 1] * len(sources)
        if "max_length" not in options:
            limits = [min(limits[0], self.tokenizer.longest_translation(len(source))) for source in sources]
        results = self.engine.translate_batch(
            [[self.source_tokens[token] for token in source] for source in sources],
            beam_size=chosen["num_beams"],
            num_hypotheses=chosen["num_beams"],
            length_penalty=chosen["length_penalty"],
            suppress_sequences=[[self.tokens[token] for token in row] for row in chosen.get("bad_words_ids", ())],
            min_decoding_length=0,
            max_decoding_length=max(limits),
            max_input_length=0,
            return_end_token=True,
            return_scores=True,
            **sampling_options(chosen),
        )

        def hypothesis(words: list[str], score: float, limit: int) -> Hypothesis:
            mean = score * len(words) ** (chosen["length_penalty"] - 1)
            return Hypothesis([self.ids[word] for word in words[:limit]], mean)

        return [
            [hypothesis(words, score, limit) for words, score in zip(result.hypotheses, result.scores, strict=True)]
            for result, limit in zip(results, limits, strict=True)
        ]

    def complete(self, prompt: list[int], **options: Any) -> Iterator[int]:
        chosen, words = vars(self.generation_config) | options, [self.tokens[token] for token in prompt]
        steps = self.engine.generate_tokens(
            words, max_length=chosen["max_length"] - len(prompt), **sampling_options(chosen)
        )
        return (step.token_id for step in steps)

    def generate(self, input_ids: Any, attention_mask: Any, **options: Any) -> Any:
        """As transformers' does, with tensors."""
        from torch.nn.utils.rnn import pad_sequence

        inputs = [row[mask > 0].tolist() for row, mask in zip(input_ids, attention_mask, strict=True)]
        if self.config.is_encoder_decoder:
            rows = [[self.config.decoder_start_token_id, *best.ids] for best, *_ in self.translate(inputs, **options)]
        else:
            rows = [[*prompt, *self.complete(prompt, **options)] for prompt in inputs]
        return pad_sequence(list(map(input_ids.new_tensor, rows)), True, self.config.pad_token_id or 0)

    def eval(self) -> "CTranslate2Model":
        return self

    def __call__(
        self, input_ids: Any, shift_labels: Any = None, num_items_in_batch: int | None = None, **_: Any
    ) -> Any:
        """A language model's logits, and its loss."""
        import numpy as np
        import torch

        from modeling_minitf.loss import cross_entropy

        logits = torch.as_tensor(np.array(self.engine.forward_batch(input_ids.tolist())))
        loss = None if shift_labels is None else cross_entropy(logits, shift_labels, num_items_in_batch)
        return SimpleNamespace(loss=loss, logits=logits)

    def score(self, source: list[int], target: list[int]) -> list[float]:
        """A translator's log-probability of each token. The engine adds an <eos> of its own to the target."""
        words = [self.tokens[token] for token in target if token != self.config.eos_token_id]
        [result] = self.engine.score_batch([[self.source_tokens[token] for token in source]], [words])
        return result.log_probs[: len(target)]


def sampling_options(chosen: dict[str, Any]) -> dict[str, Any]:
    ends = chosen["eos_token_id"]
    options = {
        "end_token": ends if isinstance(ends, list) else [ends],
        "repetition_penalty": chosen.get("repetition_penalty", 1.0),
    }
    names = ("temperature", "top_k", "top_p") if chosen.get("do_sample") else ()
    return options | {f"sampling_{name.replace('_', '')}": chosen[name] for name in names}


def count_threads() -> int:
    """0 leaves it to the engine, which follows OMP_NUM_THREADS, and otherwise takes at most four."""
    return 0 if "OMP_NUM_THREADS" in os.environ else count_cores()
