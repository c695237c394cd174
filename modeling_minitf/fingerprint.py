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

# What the code gave before folders had a fingerprint, for each kind of model with the default options.
ORIGINAL_LOGITS = {
    "minitf": [1.3007, -0.1991, -0.2333, -0.1161, 0.9342, -0.8977, 1.0909, 0.0778, -1.029, -0.2523, 0.7773, -0.8907],
    "minitf_lm": [0.8149, 1.6679, 0.4725, -0.6892, 1.1182, -0.4673, -1.4321, 0.9283, -1.2334, -0.1263, 1.0525, -0.1513],
}
HUB_OPTIONS = ("cache_dir", "local_files_only", "revision", "subfolder", "token")
SKIPPED = ("dropout", "_token_id", "vocab_size", "hidden_size", "intermediate_size", "head_dim", "use_cache")


class OtherCode(ValueError):
    """The model was saved by code that computes something else."""


def fingerprint(model_class: type[PreTrainedModel], config: PreTrainedConfig) -> dict[str, Any]:
    names = {field.name for field in fields(config)} - {field.name for field in fields(PreTrainedConfig)}
    options = {name: getattr(config, name) for name in sorted(names) if not name.endswith(SKIPPED)}
    options["max_position_embeddings"] = min(64, config.max_position_embeddings)
    return {"options": options} | observe(model_class, options)


def agrees(model_class: type[PreTrainedModel], record: dict[str, Any]) -> bool:
    try:
        found = observe(model_class, record["options"])
    except ValueError:  # an option that this code doesn't have
        return False
    same_formula = record.get("attention") in (None, found["attention"])
    logits = torch.tensor(found["logits"])
    return same_formula and torch.allclose(logits, torch.tensor(record["logits"]), atol=2e-3, equal_nan=True)


@torch.no_grad()
def observe(model_class: type[PreTrainedModel], options: dict[str, Any]) -> dict[str, Any]:
    """A miniature's logits. An edit to attention may show only in a larger model, so that is noted by itself."""
    model_class = getattr(model_class, "fingerprinted_as", model_class)
    sizes = {"vocab_size": 16, "source_vocab_size": 16, "intermediate_size": 24}
    config = model_class.config_class(**options, **sizes, hidden_size=8 * options.get("num_attention_heads", 4))
    with torch.random.fork_rng(devices=[]), torch.device("cpu"), torch.autocast("cpu", enabled=False):
        model = model_class(config).float().eval()
        for name, weight in model.named_parameters():
            weight.copy_(fixed_weight(name, weight))
        ids = torch.arange(min(40, config.max_position_embeddings))[None] ** 2 % 13 + 3
        inputs = {"decoder_input_ids": ids.flip(1)} if config.is_encoder_decoder else {}
        logits = model(input_ids=ids, **inputs).logits[0, -2:, :6].flatten()
    return {
        "logits": [round(logit, 4) for logit in logits.tolist()],
        "attention": "edited" if config._attn_implementation == "eager" else "stock",
    }


def fixed_weight(name: str, like: torch.Tensor) -> torch.Tensor:
    """Noise that is the same on every machine and in every version of torch."""
    places = torch.arange(like.numel()).double()
    noise = (places.square() + zlib.crc32(name.encode())).sin().view_as(like)
    is_norm = like.ndim == 1 and "bias" not in name
    return 1 + noise / 4 if is_norm else 1.5 * noise / like.shape[-1] ** 0.5


class Fingerprinted:
    """Makes a model record its fingerprint when it is saved, and check it when it is loaded."""

    config: PreTrainedConfig

    def save_pretrained(self, *args: Any, **kwargs: Any) -> Any:
        plain = next(kind for kind in type(self).__mro__ if not kind.__name__.startswith("FSDP"))
        self.config.fingerprint = fingerprint(plain, self.config)
        return super().save_pretrained(*args, **kwargs)  # type: ignore[misc]

    @classmethod
    def from_pretrained(cls: type[PreTrainedModel], name: Any, *args: Any, **kwargs: Any) -> Any:
        is_folders_own_code = cls.__module__.startswith("transformers_modules.")
        if name is None or is_folders_own_code:
            return super().from_pretrained(name, *args, **kwargs)  # type: ignore[misc]

        where = {key: kwargs[key] for key in HUB_OPTIONS if key in kwargs}
        stored = PreTrainedConfig.get_config_dict(name, **where)[0]
        model_type = cls.config_class.model_type
        record = stored.get("fingerprint") or {"options": {}, "logits": ORIGINAL_LOGITS[model_type]}
        if stored.get("model_type") != model_type or agrees(cls, record):
            return super().from_pretrained(name, *args, **kwargs)  # type: ignore[misc]

        if not kwargs.get("trust_remote_code") or cls._auto_class not in stored["auto_map"]:
            raise OtherCode(
                f"{name} was saved by code that computes something else than the installed modeling_minitf: "
                "one of them has been edited. To run the folder's own .py files, pass trust_remote_code=True."
            )
        own = get_class_from_dynamic_module(stored["auto_map"][cls._auto_class], name, **where)
        if config := kwargs.get("config"):
            attention = config._attn_implementation
            kwargs["config"] = own.config_class.from_dict(config.to_dict(), attn_implementation=attention)
        return own.from_pretrained(name, *args, **kwargs)
