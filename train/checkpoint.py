"""Everything that a run needs to go on, in one safetensors file that is replaced atomically. Nothing is pickled."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from minitf_hub.errors import UserError, first_line
from minitf_train.console import is_main_process
from minitf_train.progress import Progress
from minitf_train.shards import split_like, whole
from minitf_train.storage import write_atomically

FORMAT = 1


@dataclass
class State:
    """What changes while a model trains. It may be split among the processes, so all of them call each method."""

    model: nn.Module
    wrapped: Any  # the model as Accelerate runs it
    trained: dict[str, Tensor]  # the weights that change, by name
    optimizer: torch.optim.Optimizer
    scaler: torch.amp.GradScaler | None  # fp16's loss scale
    identity: dict[str, str]  # hashes of what must not change: the data, and the base model
    progress: Progress = field(default_factory=Progress)
    best: dict[str, Tensor] = field(default_factory=dict)

    def count_weights(self) -> tuple[int, int]:
        """How many are trained, and how many there are."""
        return sum(w.numel() for w in self.trained.values()), sum(w.numel() for w in self.model.parameters())

    def weights(self) -> dict[str, Tensor]:
        """A copy of those being trained, on the CPU. The rest are the base model's."""
        return {name: whole(weight.data).to("cpu", copy=True) for name, weight in self.trained.items()}

    def set_weights(self, weights: dict[str, Tensor]) -> None:
        for name, weight in self.trained.items():
            weight.data.copy_(split_like(weights[name], weight))

    def moments(self) -> dict[int, dict[str, Tensor]]:
        """The optimizer's state for each weight, by the weight's number."""
        states = self.optimizer.state_dict()["state"]
        return {index: {key: whole(t).cpu() for key, t in sorted(states[index].items())} for index in sorted(states)}

    def set_moments(self, moments: dict[int, dict[str, Tensor]]) -> None:
        weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        own = {at: {key: split_like(t, weights[at]) for key, t in values.items()} for at, values in moments.items()}
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": own})

    def save(self, path: Path) -> None:
        groups = {"weights": self.weights(), "best": self.best}
        groups |= {f"optimizer.{index}": values for index, values in self.moments().items()}
        if not is_main_process():
            return
        tensors = {f"{group}/{name}": t.contiguous() for group, values in groups.items() for name, t in values.items()}
        record = {
            "format": FORMAT,
            "progress": asdict(self.progress),
            "identity": self.identity,
            "scaler": self.scaler.state_dict() if self.scaler else None,
        }
        write_atomically(path, safetensors.torch.save(tensors, metadata={"minitf": json.dumps(record)}))

    def load(self, path: Path) -> None:
        record = read_record(path)
        groups = read_groups(path)
        weights, self.best = groups.pop("weights"), groups.pop("best", {})
        if {name: w.shape for name, w in weights.items()} != {name: w.shape for name, w in self.trained.items()}:
            raise UserError(f"{path} holds another architecture than the run's recipe describes. Was that edited?")
        self.set_weights(weights)
        self.set_moments({int(group.removeprefix("optimizer.")): values for group, values in groups.items()})
        self.progress = Progress(**record["progress"])
        if self.scaler and record["scaler"]:
            self.scaler.load_state_dict(record["scaler"])


def read_groups(path: Path) -> dict[str, dict[str, Tensor]]:
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in safetensors.torch.load(path.read_bytes()).items():  # Windows can't replace a mapped file
        group, _, name = key.partition("/")
        groups[group][name] = tensor
    return groups


def read_weights(path: Path) -> dict[str, Tensor]:
    """The best so far, or else the latest."""
    read_record(path)
    groups = read_groups(path)
    return groups["best"] or groups["weights"]


def read_record(path: Path) -> dict[str, Any]:
    """The part of a checkpoint that isn't tensors."""
    try:
        with safe_open(path, "pt") as file:
            record = json.loads((file.metadata() or {})["minitf"])
    except (SafetensorError, KeyError, ValueError) as error:
        raise UserError(f"{path} is damaged ({first_line(error)}), so the run can't go on from it.") from None
    if record["format"] != FORMAT:
        raise UserError(f"{path} has format {record['format']}, and this MiniTF reads format {FORMAT}. Upgrade it.")
    return record
