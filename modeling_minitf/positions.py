"""Three ways to tell attention, which sees a set of tokens, what order they came in."""

import torch
from torch import Tensor, nn

from .configuration_minitf import MiniTFBaseConfig

Rotation = tuple[Tensor, Tensor]  # cosines and sines, each [batch, 1, time, head_dim]


def clock_speeds(size: int, base: float, device: torch.device) -> Tensor:
    """A position is read off size / 2 clocks, from one that turns a radian a token to one `base` times slower."""
    exponents = torch.arange(0, size, 2, device=device, dtype=torch.float32) / size
    return 1.0 / base**exponents


class SinusoidalPositions(nn.Module):
    """Add the clocks' sines and cosines to each token's vector."""

    def __init__(self, config: MiniTFBaseConfig) -> None:
        super().__init__()

    def forward(self, hidden: Tensor, position_ids: Tensor) -> tuple[Tensor, None]:
        speeds = clock_speeds(hidden.shape[-1], 10000.0, position_ids.device)
        angles = position_ids[..., None] * speeds  # [batch, time, hidden / 2]
        readings = torch.cat([angles.sin(), angles.cos()], dim=-1)
        return hidden + readings.to(hidden), None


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
        self.config = config

    def forward(self, hidden: Tensor, position_ids: Tensor) -> tuple[Tensor, Rotation]:
        speeds = clock_speeds(self.config.head_dim, self.config.rope_theta, position_ids.device)
        if self.config.llama3_rope:
            speeds = stretch_context(speeds, self.config.llama3_rope)
        angles = position_ids[:, None, :, None] * speeds  # [batch, 1, time, head_dim / 2]
        cos = angles.cos().to(hidden)
        sin = angles.sin().to(hidden)
        return hidden, (torch.cat([cos, cos], dim=-1), torch.cat([-sin, sin], dim=-1))


def rotate(heads: Tensor, rotation: Rotation) -> Tensor:
    """Turn each point (x, y) to (x cos - y sin, y cos + x sin). As in Llama, the xs come first and then the ys."""
    cos, sin = rotation
    swapped = heads.roll(heads.shape[-1] // 2, dims=-1)  # the ys, and then the xs
    return heads * cos.to(heads.dtype) + swapped * sin.to(heads.dtype)


class NoPositions(nn.Module):
    """To see what the others are for. An encoder then takes its text for a bag of tokens."""

    def __init__(self, config: MiniTFBaseConfig) -> None:
        super().__init__()

    def forward(self, hidden: Tensor, position_ids: Tensor) -> tuple[Tensor, None]:
        return hidden, None


def stretch_context(speeds: Tensor, options: dict[str, float]) -> Tensor:
    """Llama 3's way to a longer context: slow down the clocks that made few turns in the original one."""
    turns = speeds * options["original_max_position_embeddings"] / (2 * torch.pi)
    kept = (turns - options["low_freq_factor"]) / (options["high_freq_factor"] - options["low_freq_factor"])
    return torch.lerp(speeds / options["factor"], speeds, kept.clamp(0, 1))


POSITIONS = {
    "sinusoidal": SinusoidalPositions,
    "learned": LearnedPositions,
    "rotary": RotaryPositions,
    "none": NoPositions,
}
