"""Everything that a run needs to go on, in one safetensors file that is replaced atomically. Nothing is pickled."""

import json
import math
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from transformers import PreTrainedModel

from minitf_hub.console import is_main_process
from minitf_hub.errors import UserError, first_line
from minitf_hub.files.output import write_atomically
from minitf_train.distributed.fsdp import gather_full, shard_like
from minitf_train.model import check_weights
from minitf_train.recipes.schema import ResolvedRecipe

OVERFIT_MARGIN = 1.02  # a validation loss within 2% of the best may be noise
MIN_STEPS_BETWEEN_VALIDATIONS = 50
# Tokens validated for each one trained on. Validating costs a third as much, so the planned validations and the
# overdue ones each take about 2% of a run.
VALIDATION_RATIO = 0.06
COOLDOWN = 0.2  # of the steps taken
FORMAT = 1


@dataclass
class Progress:
    """With the seed, this is also the schedule, the random state and the place in the data."""

    step: int = 0
    epoch: int = 0
    batch: int = 0  # the next one of this epoch
    seconds: float = 0.0
    examples_seen: int = 0
    train_loss: float | None = None  # a moving average
    validated_step: int = 0
    best_step: int = 0
    best_valid_loss: float | None = None
    best_train_loss: float | None = None
    overfitted: int = 0  # validations in a row
    stop_step: int = 0  # where the run will end early, once it has overfitted

    def budget_fraction(self, recipe: ResolvedRecipe, batches: int, ahead: float = 0.0) -> float:
        """The share of the budget that is gone, `ahead` steps from now, in an epoch of so many `batches`."""
        amount, unit = recipe.budget
        if unit == "steps":
            return (self.step + ahead) / amount
        if unit == "epochs":
            return (self.epoch + (self.batch + ahead) / batches) / amount
        return (self.seconds + ahead * self.seconds / max(1, self.step)) / (60 * amount)

    def advance(self, examples: int, loss: float, seconds: float, batches: int) -> None:
        self.step += 1
        self.examples_seen += examples
        self.seconds += seconds
        self.train_loss = loss if self.train_loss is None else 0.95 * self.train_loss + 0.05 * loss
        self.epoch, self.batch = (self.epoch + 1, 0) if self.batch + 1 >= batches else (self.epoch, self.batch + 1)

    def validation_due(self, fraction_before: float, fraction: float, recipe: ResolvedRecipe, batches: int) -> bool:
        """At fixed fractions of the budget. A small corpus could overfit between those, so at least once an epoch."""
        validations, tokens = recipe.checks.validations or 1, recipe.checks.validation_tokens or 0
        at_fraction = math.floor(fraction * validations + 1e-9) > math.floor(fraction_before * validations + 1e-9)
        gap = max(batches, MIN_STEPS_BETWEEN_VALIDATIONS, tokens / VALIDATION_RATIO / recipe.batch.tokens)
        return at_fraction or self.step - self.validated_step >= gap or fraction >= 1 or self.stopped_early

    def plan_stop(self, patience: int) -> None:
        """Weights at a high learning rate are noisy, so even a run that overfits first lets the rate decay to 0."""
        if 0 < patience <= self.overfitted and not self.stop_step:
            self.stop_step = math.ceil((1 + COOLDOWN) * self.step)

    def cooldown_multiplier(self) -> float:
        return min(1.0, (1 - self.step / self.stop_step) * (1 + 1 / COOLDOWN)) if self.stop_step else 1.0

    @property
    def stopped_early(self) -> bool:
        return 0 < self.stop_step <= self.step

    def record_validation(self, loss: float) -> bool:
        """Whether these are the best weights so far. Overfitting is doing better in training and worse here."""
        self.validated_step = self.step
        if self.best_valid_loss is None or loss < self.best_valid_loss:
            self.best_step, self.best_valid_loss, self.best_train_loss = self.step, loss, self.train_loss
            self.overfitted = 0
            return True
        memorising = (self.train_loss or 0) < (self.best_train_loss or 0)
        self.overfitted = self.overfitted + 1 if memorising and loss > OVERFIT_MARGIN * self.best_valid_loss else 0
        return False


@dataclass
class State:
    """What changes while a model trains. It may be split among the processes, so all of them call each method."""

    model: PreTrainedModel
    wrapped: Any  # the model as Accelerate runs it
    trained: dict[str, Tensor]  # the weights that change, by name
    optimizer: torch.optim.Optimizer
    scaler: torch.amp.GradScaler | None  # fp16's loss scale
    identity: dict[str, str]  # hashes of what must not change: the data, and the base model
    fingerprint: dict[str, Any] | None = None  # of the model's code
    progress: Progress = field(default_factory=Progress)
    best: dict[str, Tensor] = field(default_factory=dict)

    def count_parameters(self) -> tuple[int, int]:
        """How many are trained, and how many there are."""
        return sum(w.numel() for w in self.trained.values()), sum(w.numel() for w in self.model.parameters())

    def weights(self) -> dict[str, Tensor]:
        """A copy of those being trained, on the CPU. The rest are the base model's."""
        return {name: gather_full(weight.data).to("cpu", copy=True) for name, weight in self.trained.items()}

    def set_weights(self, weights: dict[str, Tensor]) -> None:
        for name, weight in self.trained.items():
            weight.data.copy_(shard_like(weights[name], weight))

    def optimizer_state(self) -> dict[int, dict[str, Tensor]]:
        """The optimizer's state for each weight, by the weight's number."""
        states = self.optimizer.state_dict()["state"]
        return {
            index: {key: gather_full(t).cpu() for key, t in sorted(states[index].items())} for index in sorted(states)
        }

    def load_optimizer_state(self, state: dict[int, dict[str, Tensor]]) -> None:
        weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        local = {at: {key: shard_like(t, weights[at]) for key, t in values.items()} for at, values in state.items()}
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": local})

    def save(self, path: Path) -> None:
        groups = {"weights": self.weights(), "best": self.best}
        groups |= {f"optimizer.{index}": values for index, values in self.optimizer_state().items()}
        if not is_main_process():
            return
        tensors = {f"{group}/{name}": t.contiguous() for group, values in groups.items() for name, t in values.items()}
        record = {
            "format": FORMAT,
            "progress": asdict(self.progress),
            "identity": self.identity,
            "fingerprint": self.fingerprint,
            "scaler": self.scaler.state_dict() if self.scaler else None,
        }
        write_atomically(path, safetensors.torch.save(tensors, metadata={"minitf": json.dumps(record)}))

    def load(self, path: Path) -> None:
        record = read_record(path)
        groups = read_groups(path)
        weights, self.best = groups.pop("weights"), groups.pop("best", {})
        check_weights(weights, self.trained)
        self.set_weights(weights)
        self.load_optimizer_state({int(group.removeprefix("optimizer.")): values for group, values in groups.items()})
        self.progress = Progress(**record["progress"])
        if self.scaler and record["scaler"]:
            self.scaler.load_state_dict(record["scaler"])


def read_groups(path: Path) -> dict[str, dict[str, Tensor]]:
    read_record(path)  # refuses a damaged file
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in safetensors.torch.load(path.read_bytes()).items():  # Windows can't replace a mapped file
        group, _, name = key.partition("/")
        groups[group][name] = tensor
    return groups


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
