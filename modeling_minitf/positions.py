"""Three ways to tell attention, which sees a set of tokens, what order they came in."""

import torch
from torch import Tensor, nn

from .configuration_minitf import MiniTFBaseConfig

Rotation = tuple[Tensor, Tensor]  # cosines and sines, each [batch, 1, time, head_dim]


def angles(position_ids: Tensor, size: int, base: float, llama3: dict[str, float] | None = None) -> Tensor:
    """Read each position off size / 2 clocks, from one that turns a radian a token to one `base` times slower."""
    speeds = 1.0 / base ** (torch.arange(0, size, 2, device=position_ids.device, dtype=torch.float32) / size)
    if llama3:  # for a longer context, slow down the clocks that made few turns in the original one
        turns = speeds * llama3["original_max_position_embeddings"] / (2 * torch.pi)
        kept = (turns - llama3["low_freq_factor"]) / (llama3["high_freq_factor"] - llama3["low_freq_factor"])
        speeds = torch.lerp(speeds / llama3["factor"], speeds, kept.clamp(0, 1))
    return position_ids[..., None] * speeds  # [batch, time, size / 2]


class SinusoidalPositions(nn.Module):
    """Add the clocks' sines and cosines to each token's vector."""

    def __init__(self, config: MiniTFBaseConfig) -> None:
        super().__init__()

    def forward(self, hidden: Tensor, position_ids: Tensor) -> tuple[Tensor, None]:
        angle = angles(position_ids, hidden.shape[-1], base=10000.0)
        return hidden + torch.cat([angle.sin(), angle.cos()], dim=-1).to(hidden), None


class LearnedPositions(nn.Module):
    """Add a trained vector for each position."""

    def __init__(self, config: MiniTFBaseConfig) -> None:
        super().__init__()
        self.table = nn.Embedding(config.max_position_embeddings, config.hidden_size)

    def forward(self, hidden: Tensor, position_ids: Tensor) -> tuple[Tensor, None]:
        return hidden + self.table(position_ids).to(hidden.device), None


class RotaryPositions(nn.Module):
    """Add nothing. Attention turns queries and keys by the clocks' angles, so a score depends only on distance."""

    def __init__(self, config: MiniTFBaseConfig) -> None:
        super().__init__()
        self.head_dim, self.base, self.llama3 = config.head_dim or 0, config.rope_theta, config.llama3_rope

    def forward(self, hidden: Tensor, position_ids: Tensor) -> tuple[Tensor, Rotation]:
        angle = angles(position_ids, self.head_dim, self.base, self.llama3)[:, None]
        cos, sin = angle.cos().to(hidden), angle.sin().to(hidden)
        return hidden, (torch.cat([cos, cos], dim=-1), torch.cat([-sin, sin], dim=-1))


def rotate(heads: Tensor, rotation: Rotation) -> Tensor:
    """Turn each point (x, y) to (x cos - y sin, y cos + x sin). As in Llama, the xs come first and then the ys."""
    cos, sin = (each.to(heads.dtype) for each in rotation)  # in mixed precision, the far larger heads stay as they are
    swapped = heads.roll(heads.shape[-1] // 2, dims=-1)
    return torch.addcmul(heads * cos, swapped, sin)


POSITIONS = {"sinusoidal": SinusoidalPositions, "learned": LearnedPositions, "rotary": RotaryPositions}
