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
from minitf_train.progress import Progress
from minitf_train.storage import write_atomically

FORMAT = 1


@dataclass
class State:
    """What changes while a model trains."""

    model: nn.Module
    optimizer: torch.optim.Optimizer
    scaler: torch.amp.GradScaler | None  # fp16's loss scale
    identity: dict[str, str]  # hashes of what must not change: the data, and the base model
    progress: Progress = field(default_factory=Progress)
    best: dict[str, Tensor] = field(default_factory=dict)

    def weights(self) -> dict[str, Tensor]:
        """Those being trained. The rest are the base model's."""
        return {name: weight.data for name, weight in self.model.named_parameters() if weight.requires_grad}

    def count_weights(self) -> tuple[int, int]:
        """How many are trained, and how many there are."""
        return sum(w.numel() for w in self.weights().values()), sum(w.numel() for w in self.model.parameters())

    def keep_as_best(self) -> None:
        self.best = {name: weight.to("cpu", copy=True) for name, weight in self.weights().items()}

    def set_weights(self, weights: dict[str, Tensor]) -> None:
        for name, weight in self.weights().items():
            weight.copy_(weights[name])

    def save(self, path: Path) -> None:
        groups = {"weights": self.weights(), "best": self.best}
        groups |= {f"optimizer.{index}": values for index, values in self.optimizer.state_dict()["state"].items()}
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
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in safetensors.torch.load(path.read_bytes()).items():  # Windows can't replace a mapped file
            group, _, name = key.partition("/")
            groups[group][name] = tensor
        weights, self.best = groups.pop("weights"), groups.pop("best", {})
        if {name: w.shape for name, w in weights.items()} != {name: w.shape for name, w in self.weights().items()}:
            raise UserError(f"{path} holds another architecture than the run's recipe describes. Was that edited?")
        self.set_weights(weights)
        moments = {int(group.removeprefix("optimizer.")): values for group, values in groups.items()}
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
        self.progress = Progress(**record["progress"])
        if self.scaler and record["scaler"]:
            self.scaler.load_state_dict(record["scaler"])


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
