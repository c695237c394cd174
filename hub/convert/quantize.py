"""The blocks' matrices in 8 or 4 bits, through transformers' quantizers. Embeddings and norms stay in fp32."""

import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import BitsAndBytesConfig, TorchAoConfig

from minitf_hub.errors import require


def write_quantized(model: Any, folder: Path, bits: int) -> None:
    if bits == 8:
        config = TorchAoConfig(require("torchao.quantization", "export").Int8WeightOnlyConfig(version=2))
    else:
        require("bitsandbytes", "export")  # its nf4 is the only 4-bit format that saves on a CPU
        config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.float32)
    with tempfile.TemporaryDirectory(dir=folder.parent) as plain:  # they quantize while loading
        model.save_pretrained(plain)
        options = {"quantization_config": config, "dtype": torch.float32, "device_map": "cpu"}
        type(model).from_pretrained(plain, **options).save_pretrained(folder)
