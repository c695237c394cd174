"""Norms keep each token's vector at a steady size, however many layers have added to it."""

from collections.abc import Callable

from torch import Tensor, nn

from .configuration_minitf import MiniTFBaseConfig


class RMSNorm(nn.RMSNorm):
    """x / √mean(x²), times a trained weight. LayerNorm also subtracts the mean first."""

    def forward(self, hidden: Tensor) -> Tensor:
        # In mixed precision the weight is fp32 and the input may not be, which torch's fused kernel refuses.
        return nn.functional.rms_norm(hidden, self.normalized_shape, self.weight.to(hidden.dtype), self.eps)


NORMS: dict[str, Callable[[MiniTFBaseConfig], nn.Module]] = {
    "layernorm": lambda config: nn.LayerNorm(config.hidden_size, config.norm_eps, bias=config.bias),
    "rmsnorm": lambda config: RMSNorm(config.hidden_size, config.norm_eps),
}


def make_norm(config: MiniTFBaseConfig) -> nn.Module:
    return NORMS[config.norm](config)
