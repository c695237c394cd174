"""DeepSpeed's ZeRO keeps AdamW's state in flat buffers, cut among the processes. A checkpoint has it whole."""

from dataclasses import dataclass
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor

from minitf_hub.errors import UserError
from minitf_train.distributed.state import OptimizerState, State

MOMENTS = ("exp_avg", "exp_avg_sq")


def configure(accelerator: Accelerator, optimizer: torch.optim.Optimizer, clip_norm: float) -> None:
    """DeepSpeed clips and steps inside `backward`. Our batches have no fixed number of rows, so it is told 1."""
    plugin = accelerator.state.deepspeed_plugin
    if plugin.zero_stage not in (1, 2):
        raise UserError(
            f"ZeRO stage {plugin.zero_stage} isn't supported. Use stage 2, or FSDP2 to split the weights too."
        )
    plugin.deepspeed_config.update(train_micro_batch_size_per_gpu=1, gradient_clipping=clip_norm)
    optimizer.param_groups = [group for group in optimizer.param_groups if group["params"]]  # it can't flatten nothing


@dataclass
class ZeroState(State):
    def __post_init__(self) -> None:
        """DeepSpeed links weights to their moments once, when only the first group has any. So all get them now."""
        for flat in (flat for group in self.adam().param_groups for flat in group["params"]):
            self.adam().state[flat] = {"step": flat.new_zeros(()), **{key: torch.zeros_like(flat) for key in MOMENTS}}
        self.zero()._lazy_init_hp_params_optimizer_state()

    def weights(self) -> dict[str, Tensor]:
        from deepspeed.utils import safe_get_full_fp32_param

        return {name: safe_get_full_fp32_param(weight).cpu() for name, weight in self.trained.items()}

    def set_weights(self, weights: dict[str, Tensor]) -> None:
        from deepspeed.utils import safe_set_full_fp32_param

        super().set_weights(weights)
        for name, weight in self.trained.items():
            safe_set_full_fp32_param(weight, weights[name].to(weight.device))

    def optimizer_state(self) -> OptimizerState:
        from deepspeed.utils import safe_get_full_optimizer_state

        step = next(iter(self.adam().state.values()))["step"].cpu()
        return {
            index: {"step": step.clone(), **{key: safe_get_full_optimizer_state(weight, key).cpu() for key in MOMENTS}}
            for index, weight in enumerate(self.in_order())
        }

    def load_optimizer_state(self, state: OptimizerState) -> None:
        from deepspeed.utils import safe_set_full_optimizer_state

        if not state:
            return
        for flat in self.adam().state.values():
            flat["step"].copy_(state[0]["step"])
        for index, weight in enumerate(self.in_order()):
            for key in MOMENTS:
                safe_set_full_optimizer_state(weight, state[index][key].to(weight.device), key)

    def zero(self) -> Any:
        return self.wrapped.optimizer

    def adam(self) -> Any:
        return self.zero().optimizer

    def in_order(self) -> list[Tensor]:
        """As a plain optimizer numbers them."""
        return [weight for group in self.zero().bit16_groups for weight in group]
