"""The models: stacks, and an output layer that scores every possible next token, or every label."""

from typing import TYPE_CHECKING, Any

from torch import Tensor, nn
from transformers import GenerationMixin
from transformers.cache_utils import Cache, DynamicCache, EncoderDecoderCache
from transformers.modeling_layers import GenericForSequenceClassification
from transformers.modeling_outputs import CausalLMOutputWithPast, Seq2SeqLMOutput
from transformers.utils import ModelOutput, can_return_tuple

from .configuration_minitf import MiniTFConfig, MiniTFLMConfig
from .fingerprint import Fingerprinted
from .loss import IGNORE, training_loss
from .stack import CACHE, MiniTFPreTrainedModel, MiniTFStack

if TYPE_CHECKING:
    # transformers finds the files that belong to the model by reading this file's import lines.
    from .attention import Attention  # noqa: F401
    from .blocks import Block  # noqa: F401
    from .decoding import generate_with  # noqa: F401
    from .dictionary import Dictionary  # noqa: F401
    from .marks import MARKS  # noqa: F401
    from .norms import make_norm  # noqa: F401
    from .numerals import NUMBER  # noqa: F401
    from .pipeline_minitf import TranslationPipeline  # noqa: F401
    from .positions import Rotation  # noqa: F401
    from .protected import Span  # noqa: F401
    from .sentences import split_sentences  # noqa: F401
    from .tokenization_minitf import MiniTFTokenizer  # noqa: F401
    from .translation import translate  # noqa: F401


def wants_cache(model: MiniTFPreTrainedModel, use_cache: bool | None) -> bool:
    """Unless the caller says, keep keys and values only outside training, where there is a next call to use them."""
    return model.config.use_cache and not model.training if use_cache is None else use_cache


class MiniTFGenerationMixin(GenerationMixin):
    def _prepare_generation_config(self, *args: Any, **kwargs: Any) -> Any:
        """A caller's `max_new_tokens` or `max_length` replaces the saved limit, whichever of the two that is."""
        config, rest = super()._prepare_generation_config(*args, **kwargs)
        if config.max_length and config.max_new_tokens:
            if not kwargs.get("max_length") and config.max_length == self.generation_config.max_length:
                config.max_length = None
            elif not kwargs.get("max_new_tokens") and config.max_new_tokens == self.generation_config.max_new_tokens:
                config.max_new_tokens = None
        return config, rest


class MiniTFForCausalLM(Fingerprinted, MiniTFPreTrainedModel, MiniTFGenerationMixin):
    """The language model: one causal stack predicts each token from those before it."""

    config: MiniTFLMConfig
    _tied_weights_keys = {"lm_head.weight": "model.embed_tokens.weight"}
    _tp_plan = {"lm_head": "colwise_gather_output"}
    _pp_plan = {"lm_head": (["hidden_states"], ["logits"])}

    def __init__(self, config: MiniTFLMConfig) -> None:
        super().__init__(config)
        self.model = MiniTFStack(config, config.vocab_size, config.num_hidden_layers, causal=True, cross=False)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        cache: Cache | None = None,
        past_key_values: Cache | None = None,
        logits_to_keep: int | Tensor = 0,  # generate needs only the last position's; 0 keeps all
        num_items_in_batch: Tensor | int | None = None,
        smoothing: float = 0.0,  # of the labels; Trainer would take a name with "label" in it for data
        **kwargs: Any,
    ) -> CausalLMOutputWithPast:
        shift_labels = kwargs.pop("shift_labels", None)  # in place of `labels`: the token that follows each position
        cache = past_key_values if cache is None else cache
        if cache is None and wants_cache(self, use_cache):
            cache = DynamicCache(config=self.config)

        decoded = self.model(input_ids, attention_mask, position_ids, inputs_embeds, cache=cache, **kwargs)
        kept = slice(-logits_to_keep, None) if isinstance(logits_to_keep, int) else logits_to_keep
        logits = self.lm_head(decoded.last_hidden_state[:, kept])  # [batch, time, vocab]

        if labels is not None and shift_labels is None:  # each position's logits are a guess at the next one's label
            shift_labels = nn.functional.pad(labels[:, 1:], (0, 1), value=IGNORE)
        loss = (
            None if shift_labels is None else training_loss(self, logits, shift_labels, num_items_in_batch, smoothing)
        )
        return CausalLMOutputWithPast(
            loss=loss,
            logits=logits,
            hidden_states=decoded.hidden_states,
            attentions=decoded.attentions,
            **{CACHE: cache},
        )


class MiniTFForSequenceClassification(Fingerprinted, MiniTFPreTrainedModel):
    """A classifier or a reward model: the language model's stack, and a score for each label from the last token."""

    config: MiniTFLMConfig
    fingerprinted_as = MiniTFForCausalLM
    forward = GenericForSequenceClassification.forward  # its __init__ would take AutoModel's, which has a head

    def __init__(self, config: MiniTFLMConfig) -> None:
        super().__init__(config)
        self.model = MiniTFStack(config, config.vocab_size, config.num_hidden_layers, causal=True, cross=False)
        self.score, self.num_labels = nn.Linear(config.hidden_size, config.num_labels, bias=False), config.num_labels
        self.post_init()


class MiniTFForConditionalGeneration(Fingerprinted, MiniTFPreTrainedModel, MiniTFGenerationMixin):
    """The translator: an encoder reads the whole source, and a decoder writes the target while looking at it."""

    config: MiniTFConfig
    _tied_weights_keys = {"lm_head.weight": "decoder.embed_tokens.weight"}
    _tp_plan = {"lm_head": "colwise_gather_output"}

    def __init__(self, config: MiniTFConfig) -> None:
        super().__init__(config)
        self.encoder = MiniTFStack(config, config.source_vocab_size, config.encoder_layers, causal=False, cross=False)
        self.decoder = MiniTFStack(config, config.vocab_size, config.decoder_layers, causal=True, cross=True)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=config.output_bias)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        decoder_attention_mask: Tensor | None = None,
        encoder_outputs: ModelOutput | tuple[Tensor, ...] | None = None,  # generate runs the encoder only once
        inputs_embeds: Tensor | None = None,
        decoder_inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        cache: Cache | None = None,
        past_key_values: Cache | None = None,
        num_items_in_batch: Tensor | int | None = None,
        smoothing: float = 0.0,  # of the labels; Trainer would take a name with "label" in it for data
        **kwargs: Any,
    ) -> Seq2SeqLMOutput:
        cache = past_key_values if cache is None else cache
        if cache is None and wants_cache(self, use_cache):
            cache = EncoderDecoderCache(DynamicCache(config=self.config), DynamicCache())
        if decoder_input_ids is None and decoder_inputs_embeds is None:
            if labels is None:
                raise ValueError("A translator needs `labels` or `decoder_input_ids`. To translate, call `generate`.")
            decoder_input_ids = self.prepare_decoder_input_ids_from_labels(labels)

        encoded = encoder_outputs or self.encoder(input_ids, attention_mask, inputs_embeds=inputs_embeds, **kwargs)
        decoded = self.decoder(
            decoder_input_ids,
            decoder_attention_mask,
            inputs_embeds=decoder_inputs_embeds,
            memory=encoded[0],
            memory_mask=attention_mask,
            cache=cache,
            **kwargs,
        )
        logits = self.lm_head(decoded.last_hidden_state)  # [batch, target time, vocab]

        return Seq2SeqLMOutput(
            loss=None if labels is None else training_loss(self, logits, labels, num_items_in_batch, smoothing),
            logits=logits,
            decoder_hidden_states=decoded.hidden_states,
            decoder_attentions=decoded.attentions,
            cross_attentions=decoded.cross_attentions,
            encoder_last_hidden_state=encoded[0],
            encoder_hidden_states=getattr(encoded, "hidden_states", None),
            encoder_attentions=getattr(encoded, "attentions", None),
            **{CACHE: cache},
        )

    def prepare_decoder_input_ids_from_labels(self, labels: Tensor) -> Tensor:
        """Teacher forcing: to predict `a b <eos>`, the decoder is shown `<bos> a b`."""
        shifted = nn.functional.pad(labels[:, :-1], (1, 0), value=self.config.decoder_start_token_id)
        return shifted.masked_fill(shifted == IGNORE, self.config.pad_token_id or 0)

    def _expand_inputs_for_generation(self, *, is_encoder_decoder: bool = True, **inputs: Any) -> Any:
        """`generate`'s hook, which gives each beam a copy of the inputs. Cross-attention needs none of the source."""
        source = {name: inputs.pop(name) for name in ("encoder_outputs", "attention_mask") if name in inputs}
        ids, expanded = super()._expand_inputs_for_generation(**inputs)
        return ids, expanded | source

    def _reorder_cache(self, cache: EncoderDecoderCache, kept_beams: Tensor) -> EncoderDecoderCache:
        """Beam search's hook. A sentence's beams share their source, so its keys and values can stay where they are."""
        cache.self_attention_cache.reorder_cache(kept_beams)
        return cache

    # Tying, resizing and peft all take "the input embeddings" to be the table that the output layer mirrors.
    def get_input_embeddings(self) -> nn.Module:
        return self.decoder.embed_tokens

    def set_input_embeddings(self, value: nn.Embedding) -> None:
        self.decoder.embed_tokens = value


MiniTFForCausalLM.register_for_auto_class("AutoModelForCausalLM")
MiniTFForSequenceClassification.register_for_auto_class("AutoModelForSequenceClassification")
MiniTFForConditionalGeneration.register_for_auto_class("AutoModelForSeq2SeqLM")
