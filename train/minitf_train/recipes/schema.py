"""The one typed description of a run. Each field is a flag and a TOML key; its comment is the flag's help.

Nothing here imports torch, so that --help and a mistyped flag answer at once.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field
from tyro.conf import Suppress, arg

TaskName = Literal["translate", "lm", "instruct", "seq2seq"]
Count = Annotated[int, Field(gt=0)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, lt=1)]
Sources = Annotated[tuple[str, ...], arg(metavar="SOURCE...")]
Columns = Annotated[
    tuple[str, ...] | None,
    arg(metavar="A [B]", help="By title or number from 1: source and target, prompt and answer, or text."),
]
VocabularySize = Annotated[int, Field(ge=300)]  # the bytes and the special tokens take 259


class Settings:
    __pydantic_config__ = ConfigDict(extra="forbid")


@dataclass(frozen=True)
class Model(Settings):
    """The architecture: the config's options. What is None is fitted to the run, or is the config's default."""

    hidden_size: Count | None = None
    intermediate_size: Count | None = None  # The feed-forward network's width.
    encoder_layers: Count | None = None
    decoder_layers: Count | None = None
    num_hidden_layers: Count | None = None  # A language model's depth.
    num_attention_heads: Count | None = None
    num_key_value_heads: Count | None = None  # Fewer than the attention heads gives grouped-query attention.
    max_position_embeddings: Count | None = None  # The longest sentence, or a language model's context, in tokens.
    positions: str | None = None  # sinusoidal, learned, rotary, none, or your own in positions.py.
    rope_theta: Positive | None = None
    norm: str | None = None  # layernorm, rmsnorm, or your own in norms.py.
    norm_placement: Literal["pre", "post"] | None = None
    norm_eps: Positive | None = None
    activation: str | None = None  # relu, gelu, gelu_tanh, silu, swiglu, or your own in blocks.py.
    bias: bool | None = None
    qk_norm: bool | None = None  # Normalise each head's queries and keys.
    cross_query_norm: bool | None = None  # With QK-norm: also cross-attention's queries, which CTranslate2 can't do.
    output_bias: bool | None = None  # A trained offset for each logit of a translator.
    sliding_window: Count | None = None  # How many target tokens the decoder's self-attention sees.
    scale_embedding: bool | None = None  # Multiply embeddings by the square root of the width.
    tie_word_embeddings: bool | None = None  # Use the target embeddings as the output layer.
    dropout: Share | None = None
    attention_dropout: Share | None = None
    initializer_range: Positive | None = None


@dataclass(frozen=True)
class Vocabulary(Settings):
    """The most tokens to learn for each language. What is None is fitted to the data."""

    source_size: VocabularySize | None = None
    target_size: VocabularySize | None = None
    size: VocabularySize | None = None  # A language model's.


@dataclass(frozen=True)
class Split(Settings):
    """What is held out when --valid or --test isn't given."""

    valid_pairs: Count = 500  # Or instructions. This and the test each take at most 5% of the data.
    test_pairs: Count = 1000
    max_words: Count | None = None  # Train only on pairs whose target has at most this many words.
    tail: Annotated[float, Field(gt=0, lt=1)] = 0.1  # A language model is validated on this last share of the text,
    tail_characters: Count = 200_000  # or on this many characters if that is less.


@dataclass(frozen=True)
class Batch(Settings):
    """The examples behind one update, over all processes."""

    tokens: Count | None = None  # Source and target tokens, padding included. By default it follows the width.
    pairs: Count | None = None  # Instead of tokens: this many pairs, drawn at random.
    micro_tokens: Count = 16384  # The most tokens in memory at once. A larger batch is accumulated in parts.
    context: Count | None = None  # A language model's longest example. By default its positions, up to 1,024.


@dataclass(frozen=True)
class Optim(Settings):
    """How the weights are updated."""

    name: Literal["muon", "adamw"] = "muon"
    learning_rate: Positive | None = None  # The peak, reached after the warm-up. By default it follows the width.
    warmup: Share = 0.05  # As a share of the budget.
    decay: Literal["linear", "cosine"] = "linear"  # To zero at the end of the budget.
    weight_decay: Annotated[float, Field(ge=0)] | None = None  # By default it follows the size of the corpus.
    momentum: Share = 0.9  # Muon's, and AdamW's first beta.
    beta2: Share = 0.98
    clip_norm: Positive = 1.0
    label_smoothing: Share = 0.1
    word_dropout: Share = 0.0  # The share of input tokens that are blanked, so that none can be relied on.
    embedding_dropout: Share | None = None  # Dropout on the embeddings alone. It is fitted with --model.dropout.
    sampled_softmax: bool = False  # For most of the run, score only a sample of the vocabulary in each step.
    composed_embeddings: bool = False  # Let a new model's tokens learn from others that are spelled or used alike.


@dataclass(frozen=True)
class Adapter(Settings):
    """The adapter that --lora trains."""

    rank: Count = 16
    alpha: Positive = 32.0
    targets: tuple[str, ...] = ("all-linear",)  # Names of layers, such as q_proj v_proj.


@dataclass(frozen=True)
class Checks(Settings):
    """Validating and saving along the way."""

    validations: Count | None = None  # At equal fractions of the budget. By default 10, or fewer in a very short run.
    validation_tokens: Count | None = None  # The most that each covers. By default, what 5% of the budget allows.
    patience: Annotated[int, Field(ge=0)] = 3  # Stop after this many overfitted validations in a row; 0 never stops.
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 30.0


@dataclass(frozen=True)
class Decoding(Settings):
    """How the saved model translates by default."""

    beams: Count = 4
    length_penalty: float = 1.0  # Above 1 favours longer translations.


@dataclass(frozen=True)
class Recipe(Settings):
    """What the user asks for."""

    task: Suppress[TaskName] = "translate"  # No flag: it comes with the named recipe.
    data: Sources = ("tatoeba",)  # Files, folders, Hub data sets (owner/name:config:split) or tatoeba.
    # How often each source's pairs are shown. The run ends on those with the highest weight.
    weights: Annotated[tuple[Positive, ...], arg(metavar="N...")] = ()
    valid: Sources = ()  # Validation data. It is removed from training.
    test: Sources = ()  # Test data, which is scored whole. It is removed from training.
    source_lang: str | None = None  # A code such as zh, en or pt_BR. By default it is read from the data.
    target_lang: str | None = None
    columns: Columns = None
    encoding: str | None = None  # Such as cp1252. Needed only if it can't be detected.
    tokenizer: Literal["bpe", "char"] = "bpe"  # For lm and seq2seq: tokens learned by BPE, or characters.
    marks: bool = False  # Teach a new translator to place numbers, names, tags and terms.
    dictionary: Literal["auto", "cedict", "none"] = "none"  # For rare Chinese words. auto is CC-CEDICT with tatoeba.
    one_script: bool = False  # Convert Chinese targets, and tatoeba:zh, to one script: by default simplified.
    minutes: Positive | None = None  # The budget is one of --minutes, --epochs and --steps.
    epochs: Positive | None = None
    steps: Count | None = None
    max_epochs: Positive | None = None  # A budget in minutes also ends after this many epochs, as a fine-tune's does.
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    from_: Annotated[str | None, arg(name="from", metavar="MODEL")] = None  # Fine-tune this folder or Hub model.
    lora: bool = False  # With --from: train a small adapter, and leave the weights as they are.
    rehearsal: Annotated[float, Field(ge=0, le=100)] = 0.0  # With --from: old pairs for each new one. 0 is off.
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"  # auto is the fastest that the hardware has.
    workers: Count | None = None  # The CPU threads that share each step. By default, and with 1, one for each core.
    compile: bool | None = None  # Use torch.compile. By default, in CPU runs of 30 minutes or more.
    gradient_checkpointing: bool = False  # Use less memory by running each block twice.
    model: Model = field(default_factory=Model)
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    split: Split = field(default_factory=Split)
    batch: Batch = field(default_factory=Batch)
    optim: Optim = field(default_factory=Optim)
    adapter: Adapter = field(default_factory=Adapter)
    checks: Checks = field(default_factory=Checks)
    decoding: Decoding = field(default_factory=Decoding)


@dataclass(frozen=True, kw_only=True)
class ResolvedBatch(Batch):
    tokens: int = field()


@dataclass(frozen=True, kw_only=True)
class ResolvedOptim(Optim):
    learning_rate: float = field()
    weight_decay: float = field()


@dataclass(frozen=True, kw_only=True)
class ResolvedRecipe(Recipe):
    """What a run uses. Nothing that it needs is left open."""

    batch: ResolvedBatch = field()
    optim: ResolvedOptim = field()

    @classmethod
    def of(cls, recipe: Recipe) -> Self:
        narrowed: dict[str, Any] = {
            "batch": ResolvedBatch(**vars(recipe.batch)),
            "optim": ResolvedOptim(**vars(recipe.optim)),
        }
        return cls(**vars(recipe) | narrowed)

    @property
    def budget(self) -> tuple[float, str]:
        return next((amount, unit) for unit in BUDGETS if (amount := getattr(self, unit)))


BUDGETS = ("minutes", "epochs", "steps")

# The settings that only some tasks have, by the start of their key.
TASKS_WITH = {
    ("source_lang", "target_lang", "split.max_words", "marks", "dictionary", "rehearsal", "weights"): ("translate",),
    ("model.encoder_layers", "model.decoder_layers", "batch.pairs", "decoding."): ("translate", "seq2seq"),
    ("vocabulary.source_size", "vocabulary.target_size"): ("translate", "seq2seq"),
    ("model.cross_query_norm", "model.output_bias"): ("translate", "seq2seq"),
    ("split.valid_pairs", "split.test_pairs"): ("translate", "instruct", "seq2seq"),
    ("one_script", "optim.composed_embeddings"): ("translate", "lm"),
    ("model.num_hidden_layers", "batch.context"): ("lm", "instruct"),
    ("vocabulary.size", "split.tail"): ("lm",),
    ("tokenizer",): ("lm", "seq2seq"),
}


def applies(key: str, task: str) -> bool:
    return all(task in tasks for keys, tasks in TASKS_WITH.items() if key.startswith(keys))
