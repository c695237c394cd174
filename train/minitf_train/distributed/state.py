"""What changes while a model trains. It may be split among the processes, so all of them call each method."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from minitf_hub.errors import UserError
from minitf_train.distributed.fsdp import gather_full, shard_like
from minitf_train.progress import Progress

OptimizerState = dict[int, dict[str, Tensor]]  # by the number of the weight


@dataclass
class State:
    model: PreTrainedModel
    wrapped: Any  # the model as Accelerate runs it
    trained: dict[str, Tensor]  # the weights that change, by name
    optimizer: torch.optim.Optimizer
    scaler: torch.amp.GradScaler | None  # fp16's loss scale
    identity: dict[str, str] = field(default_factory=dict)  # hashes of what must not change: the data and the base
    fingerprint: dict[str, Any] | None = None  # of the model's code
    progress: Progress = field(default_factory=Progress)
    best: dict[str, Tensor] = field(default_factory=dict)

    def count_parameters(self) -> tuple[int, int]:
        """How many are trained, and how many there are."""
        trained = sum(weight.numel() for weight in self.trained.values())
        return trained, sum(weight.numel() for weight in self.model.parameters())

    def weights(self) -> dict[str, Tensor]:
        """A copy of those being trained, on the CPU. The rest are the base model's."""
        return {name: gather_full(weight.data).to("cpu", copy=True) for name, weight in self.trained.items()}

    def set_weights(self, weights: dict[str, Tensor]) -> None:
        for name, weight in self.trained.items():
            weight.data.copy_(shard_like(weights[name], weight))

    def optimizer_state(self) -> OptimizerState:
        local = self.optimizer.state_dict()["state"]
        whole = {}
        for number in sorted(local):
            whole[number] = {key: gather_full(tensor).cpu() for key, tensor in sorted(local[number].items())}
        return whole

    def load_optimizer_state(self, state: OptimizerState) -> None:
        weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        local = {}
        for number, tensors in state.items():
            local[number] = {key: shard_like(tensor, weights[number]) for key, tensor in tensors.items()}
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": local})


def trained_parameters(model: nn.Module) -> dict[str, Tensor]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def check_weights(weights: dict[str, Tensor], parameters: dict[str, Tensor]) -> None:
    """A checkpoint holds exactly the parameters that are trained. The rest are the base model's."""
    stored = {(name, tensor.shape) for name, tensor in weights.items()}
    wanted = {(name, tensor.shape) for name, tensor in parameters.items()}
    if wrong := stored ^ wanted:
        raise UserError(
            f"The checkpoint holds another architecture than the run's recipe describes, starting with "
            f"{min(wrong)[0]}. Was the recipe or the model's code edited?"
        )
