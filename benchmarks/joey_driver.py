"""Runs in JoeyNMT's own environment: train for a fixed time, then translate. See joey.py, which writes its input."""

import json
import sys
import time
from pathlib import Path

import torch
from joeynmt.config import parse_global_args
from joeynmt.prediction import predict, prepare
from joeynmt.training import TrainManager


class ByTheClock:
    """JoeyNMT has no budget in minutes. This gives it one, and the same warm-up and linear decay as the others."""

    def __init__(self, trainer: TrainManager, peak: float, seconds: float) -> None:
        self.trainer, self.peak, self.seconds, self.started = trainer, peak, seconds, time.perf_counter()
        self.step(0)

    def step(self, _: int) -> None:
        spent = (time.perf_counter() - self.started) / self.seconds
        self.trainer.stats.is_max_update = spent >= 1
        for group in self.trainer.optimizer.param_groups:
            group["lr"] = self.peak * max(1e-3, min(spent / 0.1, (1 - spent) / 0.9))

    def state_dict(self) -> dict[str, float]:
        return {}


def main(folder: Path, seconds: float, precision: str) -> None:
    args = parse_global_args(json.loads((folder / "config.json").read_bytes()), rank=0, mode="train")
    model, train, valid, test = prepare(args, rank=0, mode="train")
    shared = {"device": args.device, "n_gpu": args.n_gpu, "num_workers": 0}
    autocast = args.autocast | {"enabled": precision == "bf16", "dtype": torch.bfloat16}  # its config has no bf16
    trainer = TrainManager(
        model=model,
        model_dir=folder,
        rank=0,
        seed=0,
        train_args=args.train,
        dev_args=args.test,
        autocast=autocast,
        **shared,
    )
    trainer.scheduler, trainer.scheduler_step_at = ByTheClock(trainer, args.train.learning_rate, seconds), "step"
    trainer.train_and_validate(train, valid)
    written = {
        name: predict(model, data, args=args.test, autocast=args.autocast, **shared)[3]
        for name, data in (("valid", valid), ("test", test))
    }
    (folder / "result.json").write_text(json.dumps({**written, "tokens": trainer.stats.total_tokens}), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3])
