"""The optimizer and the learning-rate schedule."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from minitf_train.distributed.fsdp import gather_full, shard_like
from minitf_train.recipes.schema import ResolvedOptim

STACKED = 2**24  # the most numbers to orthogonalize at once


def lr_multiplier(budget_fraction: float, warmup: float, decay: str) -> float:
    """The share of the peak learning rate at this point of the run, from 0 to 1.

    It ends at 0, which leaves no noise for an average of the last checkpoints to remove.
    """
    if budget_fraction < warmup:
        return budget_fraction / warmup
    done = min(1.0, (budget_fraction - warmup) / (1 - warmup))
    return 1 - done if decay == "linear" else (1 + math.cos(math.pi * done)) / 2


def orthogonalize(matrices: Tensor, steps: int = 5) -> Tensor:
    """Push every singular value of each wide matrix, [count, rows, columns], towards 1 (Newton-Schulz iteration)."""
    a, b, c = 3.4445, -4.7750, 2.0315  # Keller Jordan's: they trade an exact 1 for lifting small values fast
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(steps):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class MuonAdamW(torch.optim.AdamW):
    """Muon for the groups marked `muon`, and AdamW for the rest.

    A matrix's gradient is dominated by a few directions. Muon steps equally far in all of them, and so learns more
    from each batch. torch.optim.Muon always works in bf16, which is a hundred times slower on a CPU that lacks it.
    """

    muon_dtype = torch.float32

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            if group.get("muon"):
                self.muon_step(group["params"], group["lr"], group["betas"][0], group["weight_decay"])
        return super().step(closure)

    def muon_step(self, weights: list[Tensor], rate: float, momentum: float, weight_decay: float) -> None:
        by_shape = defaultdict(list)  # one batched product for each shape is much faster than one for each matrix
        for weight in weights:
            if weight.grad is None:
                continue
            state = self.state[weight]
            if not state:
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))  # AdamW's loader needs a step
            state["momentum"].lerp_(weight.grad, 1 - momentum)
            update = weight.grad.lerp(state["momentum"], momentum)  # Nesterov's look-ahead
            weight.grad = None  # so AdamW passes over it
            by_shape[min(weight.shape[-2:]), max(weight.shape[-2:])].append((weight, update))

        for (rows, columns), members in by_shape.items():
            size = 0.2 * math.sqrt(columns)  # the size of a typical AdamW update, so one learning rate serves both
            count = max(1, STACKED // (rows * columns))
            for some in (members[start : start + count] for start in range(0, len(members), count)):
                # It takes whole matrices. Where they are split, each process gathers them and keeps its own rows.
                # A weight of more dimensions, such as several experts', is a stack of matrices.
                whole = [gather_full(update) for _, update in some]
                wide = [(each if each.shape[-2] == rows else each.mT).reshape(-1, rows, columns) for each in whole]
                updates = orthogonalize(torch.cat(wide).to(self.muon_dtype)).split([len(each) for each in wide])
                for (weight, _), update in zip(some, updates, strict=True):
                    update = (update if weight.shape[-2] == rows else update.mT).reshape(weight.shape)
                    weight.mul_(1 - rate * weight_decay).add_(shard_like(update, weight), alpha=-rate * size)


def make_optimizer(model: nn.Module, optim: ResolvedOptim, precision: str) -> MuonAdamW:
    """Muon suits the matrices inside the blocks. Embeddings, the output layer and norms always get AdamW."""
    hidden, tables, vectors = list[Tensor](), list[Tensor](), list[Tensor]()
    for path, weight in model.named_parameters():
        if weight.requires_grad:
            (vectors if weight.ndim < 2 else hidden if ".layers." in path else tables).append(weight)
    groups: list[dict[str, Any]] = [
        {"params": hidden, "muon": optim.name == "muon"},
        {"params": tables},
        {"params": vectors, "weight_decay": 0.0},
    ]
    # fp16's loss scaler leaves it to a fused optimizer to skip a step that overflowed, and muon_step wouldn't.
    optimizer = MuonAdamW(
        groups, betas=(optim.momentum, optim.beta2), weight_decay=optim.weight_decay, fused=precision != "fp16"
    )
    optimizer.muon_dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    return optimizer
