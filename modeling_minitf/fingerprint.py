"""A saved model never silently runs on code that computes something else than the code that saved it.

Its config holds a few logits of a miniature of itself, with fixed weights. They depend on the code and not on training,
so they still hold after a fine-tune or quantizing.
"""

import zlib
from dataclasses import fields
from typing import Any

import torch
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.dynamic_module_utils import get_class_from_dynamic_module

# What the code gave before folders had a fingerprint, for a language model with the default options.
ORIGINAL = {
    "options": {},
    "logits": [0.8149, 1.6679, 0.4725, -0.6892, 1.1182, -0.4673, -1.4321, 0.9283, -1.2334, -0.1263, 1.0525, -0.1513],
}
SKIPPED = ("dropout", "_token_id", "vocab_size", "hidden_size", "intermediate_size", "head_dim", "use_cache")


class OtherCode(ValueError):
    """The model was saved by code that computes something else."""


def fingerprint(model_class: type[PreTrainedModel], config: PreTrainedConfig) -> dict[str, Any]:
    names = {field.name for field in fields(config)} - {field.name for field in fields(PreTrainedConfig)}
    options = {name: getattr(config, name) for name in sorted(names) if not name.endswith(SKIPPED)}
    options["max_position_embeddings"] = min(64, config.max_position_embeddings)
    return {"options": options, "logits": miniature_logits(model_class, options), "attention": formula_of(model_class)}


def formula_of(model_class: type[PreTrainedModel]) -> str:
    """An edit to attention may show only at a greater width or length than the miniature's."""
    return "stock" if getattr(model_class, "has_standard_attention", lambda _: True)(None) else "edited"


def agrees(model_class: type[PreTrainedModel], record: dict[str, Any]) -> bool:
    if record.get("attention") not in (None, formula_of(model_class)):
        return False
    try:
        found = miniature_logits(model_class, record["options"])
    except ValueError:  # an option that this code doesn't have
        return False
    return torch.allclose(torch.tensor(found), torch.tensor(record["logits"]), atol=2e-3, equal_nan=True)


@torch.no_grad()
def miniature_logits(model_class: type[PreTrainedModel], options: dict[str, Any]) -> list[float]:
    model_class = getattr(model_class, "fingerprinted_as", model_class)
    sizes = {"vocab_size": 16, "source_vocab_size": 16, "intermediate_size": 24}
    config = model_class.config_class(**options, **sizes, hidden_size=8 * options.get("num_attention_heads", 4))
    with torch.random.fork_rng(devices=[]), torch.device("cpu"), torch.autocast("cpu", enabled=False):
        model = model_class(config).float().eval()
        for name, weight in model.named_parameters():
            noise = (torch.arange(weight.numel()).double().square() + zlib.crc32(name.encode())).sin().view_as(weight)
            weight.copy_(
                1 + noise / 4 if weight.ndim == 1 and "bias" not in name else 1.5 * noise / weight.shape[-1] ** 0.5
            )
        ids = torch.arange(min(40, config.max_position_embeddings))[None] ** 2 % 13 + 3
        inputs = {"decoder_input_ids": ids.flip(1)} if config.is_encoder_decoder else {}
        return [round(logit, 4) for logit in model(input_ids=ids, **inputs).logits[0, -2:, :6].flatten().tolist()]


class Fingerprinted:
    """Makes a model record its fingerprint when it is saved, and check it when it is loaded."""

    config: PreTrainedConfig

    def save_pretrained(self, *args: Any, **kwargs: Any) -> Any:
        plain = next(kind for kind in type(self).__mro__ if not kind.__name__.startswith("FSDP"))
        self.config.fingerprint = fingerprint(plain, self.config)
        return super().save_pretrained(*args, **kwargs)  # type: ignore[misc]

    @classmethod
    def from_pretrained(cls: type[PreTrainedModel], name: Any, *args: Any, **kwargs: Any) -> Any:
        from .modeling_minitf import MiniTFForCausalLM

        if name is not None and not cls.__module__.startswith(
            "transformers_modules."
        ):  # or it is the folder's own code
            where = {
                key: kwargs[key]
                for key in ("cache_dir", "local_files_only", "revision", "subfolder", "token")
                if key in kwargs
            }
            stored = PreTrainedConfig.get_config_dict(name, **where)[0]
            record = stored.get("fingerprint")
            if stored.get("model_type") == cls.config_class.model_type and not (
                agrees(cls, record) if record else agrees(MiniTFForCausalLM, ORIGINAL)
            ):
                if not (kwargs.get("trust_remote_code") and cls._auto_class in stored["auto_map"]):
                    raise OtherCode(
                        f"{name} was saved by code that computes something else than the installed modeling_minitf: "
                        "one of them has been edited. To run the folder's own .py files, pass trust_remote_code=True."
                    )
                own = get_class_from_dynamic_module(stored["auto_map"][cls._auto_class], name, **where)
                if config := kwargs.get("config"):
                    kwargs["config"] = own.config_class.from_dict(
                        config.to_dict(), attn_implementation=config._attn_implementation
                    )
                return own.from_pretrained(name, *args, **kwargs)
        return super().from_pretrained(name, *args, **kwargs)  # type: ignore[misc]
