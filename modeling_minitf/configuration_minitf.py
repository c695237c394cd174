"""The model's options.

Saved folders rely on these defaults, so they never change. Tuned values live in the training recipes.
"""

from typing import Any, ClassVar

from transformers import PreTrainedConfig

DERIVED: Any = None  # an option that is worked out from the others, unless it is given
ATTENTION_PLAN = {
    **dict.fromkeys(("q_proj", "k_proj", "v_proj"), "colwise"),
    **dict.fromkeys(("q_norm", "k_norm"), "replicated_with_grad_allreduce"),
    "o_proj": "rowwise",
}


class MiniTFBaseConfig(PreTrainedConfig):
    """The options that the translator and the language model share."""

    auto_models: ClassVar[dict[str, str]]
    sizes: ClassVar[tuple[str, ...]] = (
        "vocab_size",
        "hidden_size",
        "intermediate_size",
        "num_attention_heads",
        "num_key_value_heads",
        "head_dim",
        "max_position_embeddings",
    )
    keys_to_ignore_at_inference = ["cache", "past_key_values"]
    # Tensor parallelism gives each process some of the heads and of the feed-forward width, and adds up the results.
    base_model_tp_plan = {
        **{
            f"layers.*.{kind}_attn.{name}": split
            for kind in ("self", "cross")
            for name, split in ATTENTION_PLAN.items()
        },
        **{"layers.*.mlp.gate_proj": "colwise", "layers.*.mlp.up_proj": "colwise", "layers.*.mlp.down_proj": "rowwise"},
    }

    vocab_size: int = 4000
    hidden_size: int = 256
    intermediate_size: int = 1024
    num_attention_heads: int = 4
    num_key_value_heads: int = DERIVED  # by default num_attention_heads, and fewer is grouped-query attention
    head_dim: int = DERIVED  # by default hidden_size / num_attention_heads
    max_position_embeddings: int = 128
    positions: str = "rotary"
    rope_theta: float = 10000.0
    llama3_rope: dict[str, float] | None = None  # the `rope_parameters` by which Llama 3 stretches its context
    norm: str = "rmsnorm"
    norm_placement: str = "pre"
    norm_eps: float = 1e-5
    activation: str = "swiglu"
    bias: bool = False
    qk_norm: bool = False
    sliding_window: int | None = None  # how many tokens the decoder sees, the current one included
    scale_embedding: bool = False
    tie_word_embeddings: bool = True
    dropout: float = 0.0
    attention_dropout: float = 0.0
    initializer_range: float = 0.02
    use_cache: bool = True
    pad_token_id: int | None = 0
    bos_token_id: int | None = 1
    eos_token_id: int | list[int] | None = 2

    def __post_init__(self, **kwargs: Any) -> None:
        if self.num_key_value_heads is None:
            self.num_key_value_heads = self.num_attention_heads
        if self.head_dim is None and isinstance(self.num_attention_heads, int) and self.num_attention_heads > 0:
            self.check_multiple("hidden_size", "num_attention_heads", "the heads share the width equally")
            self.head_dim = self.hidden_size // self.num_attention_heads
        super().__post_init__(**kwargs)
        self.check()
        # AutoModel gets the class with the output layer, so that what it loads can generate.
        self.auto_map = {"AutoConfig": f"configuration_minitf.{type(self).__name__}", **self.auto_models}

    @property
    def attention_window(self) -> int:
        """How far back a causal stack sees: never further than in training, so that it meets no new distance."""
        return min(self.sliding_window or self.max_position_embeddings, self.max_position_embeddings)

    @property
    def takes_any_length(self) -> bool:
        return False

    def check_multiple(self, whole: str, part: str, reason: str) -> None:
        if getattr(self, whole) % getattr(self, part):
            raise ValueError(
                f"{whole} ({getattr(self, whole)}) must be a multiple of {part} ({getattr(self, part)}): {reason}."
            )

    def check(self) -> None:
        """Raise a ValueError with the reason if no model can be built from these options."""
        if self.norm_placement not in ("pre", "post"):
            raise ValueError(f"norm_placement is {self.norm_placement!r}, but must be one of: pre, post.")
        for name in self.sizes + (() if self.sliding_window is None else ("sliding_window",)):
            if not isinstance(getattr(self, name), int) or getattr(self, name) < 1:
                raise ValueError(f"{name} is {getattr(self, name)!r}, but must be a whole number of at least 1.")
        for name in ("dropout", "attention_dropout"):
            if not 0 <= getattr(self, name) < 1:
                raise ValueError(f"{name} is {getattr(self, name)}, but must be at least 0 and below 1.")
        for name in ("rope_theta", "norm_eps", "initializer_range"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} is {getattr(self, name)}, but must be above 0.")
        self.check_multiple(
            "num_attention_heads", "num_key_value_heads", "each key and value serves an equal group of queries"
        )
        if self.positions == "rotary" and self.head_dim % 2:
            raise ValueError(
                f"Rotary positions turn pairs of numbers, so head_dim ({self.head_dim}), which by default is "
                "hidden_size / num_attention_heads, must be even."
            )
        if self.positions == "sinusoidal" and self.hidden_size % 2:
            raise ValueError(f"Sines and cosines come in pairs, so hidden_size ({self.hidden_size}) must be even.")


class MiniTFConfig(MiniTFBaseConfig):
    """The encoder-decoder translator. `vocab_size` is the size of the target vocabulary."""

    model_type = "minitf"
    auto_models = dict.fromkeys(
        ("AutoModel", "AutoModelForSeq2SeqLM"), "modeling_minitf.MiniTFForConditionalGeneration"
    )
    sizes = (*MiniTFBaseConfig.sizes, "source_vocab_size", "encoder_layers", "decoder_layers")
    attribute_map = {"num_hidden_layers": "decoder_layers"}

    source_vocab_size: int = 5500
    encoder_layers: int = 3
    decoder_layers: int = 3
    cross_query_norm: bool = True  # whether qk_norm also covers the queries of cross-attention
    output_bias: bool = False  # a trained offset for each token's logit, as Marian has
    decoder_start_token_id: int = 1
    is_encoder_decoder: bool = True

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        self.custom_pipelines = {
            "translation": {"impl": "pipeline_minitf.TranslationPipeline", "pt": ["AutoModelForSeq2SeqLM"]}
        }


class MiniTFLMConfig(MiniTFBaseConfig):
    """The decoder-only language model. With the default options it has Llama's layout."""

    model_type = "minitf_lm"
    auto_models = dict.fromkeys(("AutoModel", "AutoModelForCausalLM"), "modeling_minitf.MiniTFForCausalLM")
    auto_models["AutoModelForSequenceClassification"] = "modeling_minitf.MiniTFForSequenceClassification"
    sizes = (*MiniTFBaseConfig.sizes, "num_hidden_layers")
    base_model_pp_plan = {  # for pipeline parallelism: what each part takes and gives
        "embed_tokens": (["input_ids"], ["inputs_embeds"]),
        "layers": (["hidden_states", "attention_mask"], ["hidden_states"]),
        "norm": (["hidden_states"], ["hidden_states"]),
    }

    num_hidden_layers: int = 4

    @property
    def takes_any_length(self) -> bool:
        """Rotary scores depend only on distance, so the window can slide on and on."""
        return self.positions == "rotary"

    @property
    def n_positions(self) -> int:
        """The longest input, by GPT-2's name for it, which lm-eval reads. With rotary positions there is no limit."""
        return max(self.max_position_embeddings, 2048 if self.takes_any_length else 0)


# This makes save_pretrained copy the code next to the weights.
MiniTFConfig.register_for_auto_class()
MiniTFLMConfig.register_for_auto_class()
