"""One layer of a Transformer: attention mixes tokens, then a feed-forward network works on each token alone."""

from collections.abc import Callable

from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from .attention import Attention, Context
from .configuration_minitf import MiniTFBaseConfig
from .norms import make_norm

# A name that ends in "glu" is gated. One that is added here is also a value of the config and of --model.activation.
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "gelu_tanh": lambda: nn.GELU(approximate="tanh"),  # GPT-2's
    "silu": nn.SiLU,
    "swiglu": nn.SiLU,
}


class FeedForward(nn.Module):
    """Widen, bend, and narrow again. In SwiGLU a second, bent widening gates the first."""

    def __init__(self, config: MiniTFBaseConfig) -> None:
        super().__init__()
        narrow = config.hidden_size
        wide = config.intermediate_size
        is_gated = config.activation.endswith("glu")
        self.gate_proj = nn.Linear(narrow, wide, bias=config.bias) if is_gated else None
        self.up_proj = nn.Linear(narrow, wide, bias=config.bias)
        self.down_proj = nn.Linear(wide, narrow, bias=config.bias)
        self.activation = ACTIVATIONS[config.activation]()

    def forward(self, hidden: Tensor) -> Tensor:
        widened = self.up_proj(hidden)
        if self.gate_proj is None:
            return self.down_proj(self.activation(widened))
        gate = self.activation(self.gate_proj(hidden))
        return self.down_proj(gate * widened)


class Block(GradientCheckpointingLayer):
    """An encoder's block is neither causal nor `cross`, a language model's is causal, a translator's is both."""

    def __init__(self, config: MiniTFBaseConfig, layer_idx: int, causal: bool, cross: bool) -> None:
        super().__init__()
        self.pre_norm = config.norm_placement == "pre"
        self.dropout = nn.Dropout(config.dropout)
        self.self_attn = Attention(config, layer_idx, causal)
        self.input_layernorm = make_norm(config)  # Llama's name for the norm of self-attention
        self.cross_attn = Attention(config, layer_idx, False, config.cross_query_norm) if cross else None
        self.cross_attn_layernorm = make_norm(config) if cross else nn.Identity()
        self.mlp = FeedForward(config)
        self.post_attention_layernorm = make_norm(config)  # and for the norm of the feed-forward network

    def forward(
        self, hidden: Tensor, self_context: Context, memory: Tensor | None, cross_context: Context | None
    ) -> Tensor:
        hidden = self.residual(hidden, self.input_layernorm, lambda x: self.self_attn(x, self_context)[0])
        cross_attn = self.cross_attn
        if cross_attn is not None:
            hidden = self.residual(hidden, self.cross_attn_layernorm, lambda x: cross_attn(x, cross_context, memory)[0])
        return self.residual(hidden, self.post_attention_layernorm, self.mlp)

    def residual(self, hidden: Tensor, norm: nn.Module, sublayer: Callable[[Tensor], Tensor]) -> Tensor:
        """Add the sublayer's result to its input. Pre-norm leaves that path bare, so gradients reach every layer."""
        if self.pre_norm:
            return hidden + self.dropout(sublayer(norm(hidden)))
        return norm(hidden + self.dropout(sublayer(hidden)))
