"""Everything that a run needs to go on, in one safetensors file that is replaced atomically. Nothing is pickled."""

import json
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from minitf_hub.console import is_main_process
from minitf_hub.errors import UserError, first_line
from minitf_hub.formats.output import write_atomically
from minitf_train.distributed.state import State, check_weights
from minitf_train.progress import Progress

FORMAT = 1


def save_checkpoint(state: State, path: Path) -> None:
    """Every process helps to gather the state, and the main one writes it."""
    groups = {"weights": state.weights(), "best": state.best}
    for number, values in state.optimizer_state().items():
        groups[f"optimizer.{number}"] = values
    if not is_main_process():
        return
    tensors: dict[str, Tensor] = {}
    for group, values in groups.items():
        tensors |= {f"{group}/{name}": tensor.contiguous() for name, tensor in values.items()}
    record = {
        "format": FORMAT,
        "progress": asdict(state.progress),
        "identity": state.identity,
        "fingerprint": state.fingerprint,
        "scaler": state.scaler.state_dict() if state.scaler else None,
    }
    write_atomically(path, safetensors.torch.save(tensors, metadata={"minitf": json.dumps(record)}))


def load_checkpoint(state: State, path: Path) -> None:
    record = read_record(path)
    groups = read_groups(path)
    weights = groups.pop("weights")
    check_weights(weights, state.trained)
    state.set_weights(weights)
    state.best = groups.pop("best", {})
    state.load_optimizer_state({int(group.removeprefix("optimizer.")): values for group, values in groups.items()})
    state.progress = Progress(**record["progress"])
    if state.scaler and record["scaler"]:
        state.scaler.load_state_dict(record["scaler"])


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
