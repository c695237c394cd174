"""A CTranslate2 export behind the few methods of a transformers model that our commands use."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, GenerationConfig, PreTrainedTokenizerFast
from transformers.generation import GenerateBeamEncoderDecoderOutput
from transformers.modeling_outputs import CausalLMOutput

from minitf_hub.errors import UserError, first_line, require
from modeling_minitf.loss import cross_entropy


def vocabulary_of(tokenizer: PreTrainedTokenizerFast, size: int) -> list[str]:
    """The engines name each row of the embeddings, and some models have spare rows."""
    return [tokenizer.backend_tokenizer.id_to_token(index) or f"<unused {index}>" for index in range(size)]


class CTranslate2Model:
    device = torch.device("cpu")

    def __init__(self, folder: Path, saved: dict[str, Any], tokenizer: PreTrainedTokenizerFast) -> None:
        library = require("ctranslate2", "export")
        self.config = AutoConfig.for_model(**saved["config"])
        self.generation_config = GenerationConfig(**saved["generation"])
        self.source_tokens = self.tokens = vocabulary_of(tokenizer, self.config.vocab_size)
        self.ids = {token: index for index, token in enumerate(self.tokens)}
        if self.config.is_encoder_decoder:
            self.source_tokens = vocabulary_of(tokenizer.source, self.config.source_vocab_size)
        library.set_random_seed(torch.initial_seed() % 2**32)
        kind = library.Translator if self.config.is_encoder_decoder else library.Generator
        try:
            self.engine = kind(str(folder), intra_threads=torch.get_num_threads())
        except (RuntimeError, ValueError) as error:
            raise UserError(f"{folder} can't be loaded: {first_line(error)}.") from None

    def eval(self) -> "CTranslate2Model":
        return self

    def __call__(
        self, input_ids: Tensor, shift_labels: Tensor | None = None, num_items_in_batch: int | None = None, **_: Any
    ) -> CausalLMOutput:
        """A language model's logits, and its loss."""
        logits = torch.as_tensor(np.array(self.engine.forward_batch(input_ids.tolist())))
        loss = None if shift_labels is None else cross_entropy(logits, shift_labels, num_items_in_batch)
        return CausalLMOutput(loss=loss, logits=logits)

    def score(self, source: list[int], target: list[int]) -> Tensor:
        """A translator's log-probability of each token. The engine adds an <eos> of its own to the target."""
        words = [self.tokens[token] for token in target if token != self.config.eos_token_id]
        [result] = self.engine.score_batch([[self.source_tokens[token] for token in source]], [words])
        return torch.tensor(result.log_probs[: len(target)])

    def generate(self, input_ids: Tensor, attention_mask: Tensor, streamer: Any = None, **options: Any) -> Any:
        chosen = {"length_penalty": 1.0} | self.generation_config.to_diff_dict() | options
        unpadded = (row[mask > 0].tolist() for row, mask in zip(input_ids, attention_mask, strict=True))
        inputs = [[self.source_tokens[token] for token in row] for row in unpadded]
        ends = torch.tensor(chosen["eos_token_id"]).flatten().tolist()
        shared = {"end_token": ends, "repetition_penalty": chosen.get("repetition_penalty", 1.0)}
        if chosen.get("do_sample"):
            shared |= {f"sampling_{name.replace('_', '')}": chosen[name] for name in ("temperature", "top_k", "top_p")}

        if self.config.is_encoder_decoder:
            results = self.engine.translate_batch(
                inputs,
                beam_size=chosen.get("num_beams", 1),
                length_penalty=chosen["length_penalty"],
                num_hypotheses=chosen.get("num_return_sequences", 1),
                suppress_sequences=[[self.tokens[token] for token in row] for row in chosen.get("bad_words_ids", ())],
                min_decoding_length=0,
                max_decoding_length=chosen["max_length"] - 1,
                max_input_length=0,
                return_end_token=True,
                return_scores=True,
                **shared,
            )
            rows = [
                [self.config.decoder_start_token_id, *map(self.ids.get, each)] for r in results for each in r.hypotheses
            ]
            sequences = pad_sequence(list(map(torch.tensor, rows)), True, self.config.pad_token_id)
            if not chosen.get("return_dict_in_generate"):
                return sequences
            return GenerateBeamEncoderDecoderOutput(
                sequences, torch.tensor([each for r in results for each in r.scores])
            )

        [prompt], ids = inputs, input_ids[0].tolist()
        for step in self.engine.generate_tokens(prompt, max_length=chosen["max_length"] - len(prompt), **shared):
            ids.append(step.token_id)
            if streamer:
                streamer.put(torch.tensor([step.token_id]))
        return torch.tensor([ids])
