"""The models: stacks, and an output layer that scores every possible next token, or every label."""

from typing import TYPE_CHECKING, Any

from torch import Tensor, nn
from transformers.cache_utils import Cache
from transformers.modeling_layers import GenericForSequenceClassification
from transformers.modeling_outputs import CausalLMOutputWithPast, Seq2SeqLMOutput
from transformers.utils import ModelOutput, can_return_tuple

from .compat import CACHE, LanguageModelHooks, MiniTFPreTrainedModel, TranslatorHooks
from .configuration_minitf import MiniTFConfig, MiniTFLMConfig
from .fingerprint import Fingerprinted
from .loss import IGNORE, training_loss
from .stack import MiniTFStack


class MiniTFForCausalLM(Fingerprinted, LanguageModelHooks, MiniTFPreTrainedModel):
    """The language model: one causal stack predicts each token from those before it."""

    config: MiniTFLMConfig
    _tied_weights_keys = {"lm_head.weight": "model.embed_tokens.weight"}  # one matrix reads tokens and scores them

    def __init__(self, config: MiniTFLMConfig) -> None:
        super().__init__(config)
        self.model = MiniTFStack(config, config.vocab_size, config.num_hidden_layers, causal=True, cross=False)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,  # [batch, time]
        attention_mask: Tensor | None = None,  # 0 at padding
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,  # the input ids again, with IGNORE for those that shouldn't be predicted
        use_cache: bool | None = None,
        cache: Cache | None = None,
        past_key_values: Cache | None = None,  # another name for the cache
        logits_to_keep: int | Tensor = 0,  # generating needs only the last position's, and 0 keeps all
        num_items_in_batch: Tensor | int | None = None,
        smoothing: float = 0.0,  # label smoothing
        **kwargs: Any,
    ) -> CausalLMOutputWithPast:
        next_tokens = kwargs.pop("shift_labels", None)  # a caller may give these in place of the labels
        if next_tokens is None and labels is not None:
            next_tokens = nn.functional.pad(labels[:, 1:], (0, 1), value=IGNORE)

        cache = self.cache_to_use(cache, past_key_values, use_cache)
        decoded = self.model(input_ids, attention_mask, position_ids, inputs_embeds, cache=cache, **kwargs)
        kept = slice(-logits_to_keep, None) if isinstance(logits_to_keep, int) else logits_to_keep
        logits = self.lm_head(decoded.last_hidden_state[:, kept])  # [batch, time, vocab]

        loss = None
        if next_tokens is not None:
            loss = training_loss(self, logits, next_tokens, num_items_in_batch, smoothing)
        return CausalLMOutputWithPast(
            loss=loss,
            logits=logits,
            hidden_states=decoded.hidden_states,
            attentions=decoded.attentions,
            **{CACHE: cache},
        )


class MiniTFForConditionalGeneration(Fingerprinted, TranslatorHooks, MiniTFPreTrainedModel):
    """The translator: an encoder reads the whole source, and a decoder writes the target while looking at it."""

    config: MiniTFConfig
    _tied_weights_keys = {"lm_head.weight": "decoder.embed_tokens.weight"}

    def __init__(self, config: MiniTFConfig) -> None:
        super().__init__(config)
        self.encoder = MiniTFStack(config, config.source_vocab_size, config.encoder_layers, causal=False, cross=False)
        self.decoder = MiniTFStack(config, config.vocab_size, config.decoder_layers, causal=True, cross=True)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=config.output_bias)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,  # the source, [batch, source time]
        attention_mask: Tensor | None = None,  # 0 at its padding
        decoder_input_ids: Tensor | None = None,  # the target so far, [batch, target time]
        decoder_attention_mask: Tensor | None = None,
        encoder_outputs: ModelOutput | tuple[Tensor, ...] | None = None,  # generating runs the encoder only once
        inputs_embeds: Tensor | None = None,
        decoder_inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,  # the right target, with IGNORE at its padding
        use_cache: bool | None = None,
        cache: Cache | None = None,
        past_key_values: Cache | None = None,  # another name for the cache
        num_items_in_batch: Tensor | int | None = None,
        smoothing: float = 0.0,  # label smoothing
        position_ids: Tensor | None = None,  # in place of the masks, where each row holds several pairs: 0 1 2 0 1
        decoder_position_ids: Tensor | None = None,
        **kwargs: Any,
    ) -> Seq2SeqLMOutput:
        if decoder_input_ids is None and decoder_inputs_embeds is None:
            if labels is None:
                raise ValueError("A translator needs `labels` or `decoder_input_ids`. To translate, call `generate`.")
            decoder_input_ids = self.prepare_decoder_input_ids_from_labels(labels, decoder_position_ids)

        encoded = encoder_outputs or self.encoder(input_ids, attention_mask, position_ids, inputs_embeds, **kwargs)
        memory = encoded[0]  # [batch, source time, hidden]

        cache = self.cache_to_use(cache, past_key_values, use_cache)
        decoded = self.decoder(
            decoder_input_ids,
            decoder_attention_mask,
            decoder_position_ids,
            decoder_inputs_embeds,
            memory=memory,
            memory_mask=attention_mask,
            memory_position_ids=position_ids,
            cache=cache,
            **kwargs,
        )
        logits = self.lm_head(decoded.last_hidden_state)  # [batch, target time, vocab]

        loss = None
        if labels is not None:
            loss = training_loss(self, logits, labels, num_items_in_batch, smoothing)
        return Seq2SeqLMOutput(
            loss=loss,
            logits=logits,
            decoder_hidden_states=decoded.hidden_states,
            decoder_attentions=decoded.attentions,
            cross_attentions=decoded.cross_attentions,
            encoder_last_hidden_state=memory,
            encoder_hidden_states=getattr(encoded, "hidden_states", None),
            encoder_attentions=getattr(encoded, "attentions", None),
            **{CACHE: cache},
        )

    def prepare_decoder_input_ids_from_labels(self, labels: Tensor, position_ids: Tensor | None = None) -> Tensor:
        """Teacher forcing: to predict `a b <eos>`, the decoder is shown `<bos> a b`."""
        shifted = nn.functional.pad(labels[:, :-1], (1, 0), value=self.config.decoder_start_token_id)
        if position_ids is not None:  # each target in a packed row has its own start
            shifted = shifted.masked_fill(position_ids == 0, self.config.decoder_start_token_id)
        return shifted.masked_fill(shifted == IGNORE, self.config.pad_token_id or 0)


class MiniTFForSequenceClassification(Fingerprinted, MiniTFPreTrainedModel):
    """A classifier or a reward model: the language model's stack, and a score for each label from the last token."""

    config: MiniTFLMConfig
    fingerprinted_as = MiniTFForCausalLM
    forward = GenericForSequenceClassification.forward

    def __init__(self, config: MiniTFLMConfig) -> None:
        super().__init__(config)
        self.num_labels = config.num_labels
        self.model = MiniTFStack(config, config.vocab_size, config.num_hidden_layers, causal=True, cross=False)
        self.score = nn.Linear(config.hidden_size, config.num_labels, bias=False)
        self.post_init()


# The rest of this file makes the code travel with the weights. transformers copies the files that are imported here.
MiniTFForCausalLM.register_for_auto_class("AutoModelForCausalLM")
MiniTFForConditionalGeneration.register_for_auto_class("AutoModelForSeq2SeqLM")
MiniTFForSequenceClassification.register_for_auto_class("AutoModelForSequenceClassification")

if TYPE_CHECKING:
    from .attention import Attention  # noqa: F401
    from .blocks import Block  # noqa: F401
    from .kernels import FusedKernel  # noqa: F401
    from .masks import causal_mask  # noqa: F401
    from .norms import make_norm  # noqa: F401
    from .pipeline_minitf import TranslationPipeline  # noqa: F401
    from .positions import Rotation  # noqa: F401
    from .text_alignment import Aligner  # noqa: F401
    from .text_decoding import generate_with  # noqa: F401
    from .text_dictionary import Dictionary  # noqa: F401
    from .text_marks import MARKS  # noqa: F401
    from .text_markup import Element  # noqa: F401
    from .text_numerals import write  # noqa: F401
    from .text_pieces import Piece  # noqa: F401
    from .text_protected import Span  # noqa: F401
    from .text_quality import estimate  # noqa: F401
    from .text_quantities import Quantity  # noqa: F401
    from .text_sentences import split_sentences  # noqa: F401
    from .text_translation import translate  # noqa: F401
    from .tokenization_minitf import MiniTFTokenizer  # noqa: F401
