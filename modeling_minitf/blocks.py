"""One layer of a Transformer: attention mixes tokens, then a feed-forward network works on each token alone."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from .attention import Attention, Context
from .configuration_minitf import MiniTFBaseConfig
from .norms import make_norm

# A name that ends in "glu" is gated. One that is added here is also a value of the config and of --model.activation.
ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "silu": nn.SiLU, "swiglu": nn.SiLU}


class FeedForward(nn.Module):
    """Widen, bend, and narrow again. In SwiGLU a second, bent widening gates the first."""

    def __init__(self, config: MiniTFBaseConfig) -> None:
        super().__init__()
        narrow, wide = config.hidden_size, config.intermediate_size
        self.gate_proj = nn.Linear(narrow, wide, bias=config.bias) if config.activation.endswith("glu") else None
        self.up_proj = nn.Linear(narrow, wide, bias=config.bias)
        self.down_proj = nn.Linear(wide, narrow, bias=config.bias)
        self.activation = ACTIVATIONS[config.activation]()

    def forward(self, hidden: Tensor) -> Tensor:
        if self.gate_proj is None:
            return self.down_proj(self.activation(self.up_proj(hidden)))
        return self.down_proj(self.activation(self.gate_proj(hidden)) * self.up_proj(hidden))


class Block(GradientCheckpointingLayer):
    """An encoder's block is neither causal nor `cross`, a language model's is causal, a translator's is both."""

    def __init__(self, config: MiniTFBaseConfig, layer_idx: int, causal: bool, cross: bool) -> None:
        super().__init__()
        self.pre_norm = config.norm_placement == "pre"
        self.dropout = nn.Dropout(config.dropout)
        # The norms of self-attention and of the feed-forward network carry Llama's names.
        self.self_attn, self.input_layernorm = Attention(config, layer_idx, causal), make_norm(config)
        self.cross_attn = Attention(config, layer_idx, False, config.cross_query_norm) if cross else None
        self.cross_attn_layernorm = make_norm(config) if cross else nn.Identity()
        self.mlp, self.post_attention_layernorm = FeedForward(config), make_norm(config)

    def forward(
        self, hidden: Tensor, self_context: Context, memory: Tensor | None, cross_context: Context | None
    ) -> Tensor:
        if self.gradient_checkpointing and self.training and torch.is_grad_enabled():
            # The block will run again in the backward pass, and must not find its own keys in a cache.
            self_context = self_context._replace(cache=None)
            cross_context = cross_context and cross_context._replace(cache=None)
        hidden = self.residual(hidden, self.input_layernorm, lambda x: self.self_attn(x, self_context)[0])
        if (cross_attn := self.cross_attn) is not None:
            hidden = self.residual(hidden, self.cross_attn_layernorm, lambda x: cross_attn(x, cross_context, memory)[0])
        return self.residual(hidden, self.post_attention_layernorm, self.mlp)

    def residual(self, hidden: Tensor, norm: nn.Module, sublayer: Callable[[Tensor], Tensor]) -> Tensor:
        """Add the sublayer's result to its input. Pre-norm leaves that path bare, so gradients reach every layer."""
        if self.pre_norm:
            return hidden + self.dropout(sublayer(norm(hidden)))
        return norm(hidden + self.dropout(sublayer(hidden)))
