"""The optimizer and the learning-rate schedule."""

import math
from collections import defaultdict
from collections.abc import Iterator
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
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)  # b·G + c·G²
        x = torch.baddbmm(x, polynomial, x, beta=a)  # a·X + (b·G + c·G²)·X
    return x


def orthogonalize_alike(updates: list[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """Matrices of one shape, either way up, in one batched product. That is much faster than one by one."""
    rows, columns = sorted(updates[0].shape[-2:])
    wide = [update if update.shape[-2] == rows else update.mT for update in updates]
    stacks = [each.reshape(-1, rows, columns) for each in wide]  # a weight may hold several experts' matrices
    results = orthogonalize(torch.cat(stacks).to(dtype)).split([len(stack) for stack in stacks])
    return [
        (result if update.shape[-2] == rows else result.mT).reshape(update.shape)
        for update, result in zip(updates, results, strict=True)
    ]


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
                self.muon_step(group)
        return super().step(closure)

    def muon_step(self, group: dict[str, Any]) -> None:
        for weights in group_by_shape(group["params"]):
            # Where a matrix is split among processes, each gathers the whole of it, and keeps its own rows.
            directions = [gather_full(self.with_momentum(weight, group["betas"][0])) for weight in weights]
            for weight, update in zip(weights, orthogonalize_alike(directions, self.muon_dtype), strict=True):
                size = 0.2 * math.sqrt(max(weight.shape[-2:]))  # of a typical AdamW update, so one rate serves both
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(shard_like(update, weight), alpha=-group["lr"] * size)
                weight.grad = None  # so AdamW passes over it

    def with_momentum(self, weight: Tensor, momentum: float) -> Tensor:
        """A moving average of the weight's gradients, with Nesterov's look-ahead."""
        assert weight.grad is not None
        state = self.state[weight]
        if not state:
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))  # AdamW's loader needs a step
        state["momentum"].lerp_(weight.grad, 1 - momentum)
        return weight.grad.lerp(state["momentum"], momentum)


def group_by_shape(weights: list[Tensor]) -> Iterator[list[Tensor]]:
    by_shape = defaultdict(list)
    for weight in weights:
        if weight.grad is not None:
            by_shape[tuple(sorted(weight.shape[-2:]))].append(weight)
    for (rows, columns), alike in by_shape.items():
        count = max(1, STACKED // (rows * columns))
        for start in range(0, len(alike), count):
            yield alike[start : start + count]


def make_optimizer(model: nn.Module, optim: ResolvedOptim, precision: str) -> MuonAdamW:
    """Muon suits the matrices inside the blocks. Embeddings, the output layer and norms always get AdamW."""
    trained = [(name, weight) for name, weight in model.named_parameters() if weight.requires_grad]
    vectors = [weight for _, weight in trained if weight.ndim < 2]
    hidden = [weight for name, weight in trained if weight.ndim >= 2 and ".layers." in name]
    tables = [weight for name, weight in trained if weight.ndim >= 2 and ".layers." not in name]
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
