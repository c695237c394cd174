"""NorMuon (Li and others, 2025): Muon, with each neuron's update brought to the same size.

An orthogonal update is even in every direction, but some of its rows stay larger than others for many steps, and so
some neurons learn far more than the rest. As Adam does for each weight, NorMuon divides each row by its recent size.
"""

import torch
from torch import Tensor

from minitf_train.optim import MuonAdamW

MEMORY = 0.95  # of the moving average


class NorMuon(MuonAdamW):
    def adjusted(self, weight: Tensor, update: Tensor) -> Tensor:
        update = update.float()
        power = update.square().mean(dim=-1, keepdim=True)  # [neurons, 1]
        state = self.state[weight]
        if "power" not in state:
            state["power"] = torch.zeros_like(power)
        scales = state["power"].lerp_(power, 1 - MEMORY).clamp(min=1e-12).rsqrt()
        # The whole update gets the size that an orthogonal one has.
        size = (power * scales.square()).mean().sqrt().clamp(min=1e-12)
        return update * (scales / (size * max(update.shape[-2:]) ** 0.5))
