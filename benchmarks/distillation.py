"""A small student's held-out loss after some sentences: by itself, and with a teacher, through trl."""

import tempfile
from itertools import islice

import torch
import tyro
from datasets import Dataset
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel
from trl import SFTConfig, SFTTrainer
from trl.experimental.gkd import GKDConfig, GKDTrainer

from benchmarks.running import print_table
from minitf_hub.inference.loading import load_language_model
from minitf_hub.inference.prompts import BARE
from minitf_train.tasks.language_model.text import Text

STUDENT = {"hidden_size": 64, "intermediate_size": 192, "num_hidden_layers": 2}
STUDENT |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 32}
HELD_OUT = 1000  # the last sentences, which pretraining held out too


def main(teacher: str, data: str = "tatoeba:en", sentences: int = 10_000, passes: int = 2) -> None:
    """`teacher` was pretrained on `data`. Both students start from the same weights, and get the same batches."""
    loaded = load_language_model(teacher, device="cpu")
    documents = list(Text([data], (), None, "data").documents())
    tokenizer = loaded.tokenizer
    tokenizer.chat_template = BARE  # after an empty question, this gives <eos> sentence <eos>, as in pretraining
    turns = ([{"role": "user", "content": ""}, {"role": "assistant", "content": text}] for text in documents)
    train = Dataset.from_dict({"messages": list(islice(turns, sentences))})
    held_out = [f"{tokenizer.eos_token}{text}{tokenizer.eos_token}" for text in documents[-HELD_OUT:]]

    def student() -> PreTrainedModel:
        torch.manual_seed(0)
        return AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(teacher, **STUDENT))

    @torch.no_grad()
    def row(name: str, model: PreTrainedModel) -> dict[str, object]:
        nats = tokens = 0
        for start in range(0, HELD_OUT, 50):
            batch = tokenizer(held_out[start : start + 50], padding=True, return_tensors="pt")
            labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
            nats += model.eval()(**batch, labels=labels, num_items_in_batch=1).loss.item()
            tokens += int(batch["attention_mask"][:, 1:].sum())
        return {"model": name, "parameters": f"{model.num_parameters():,}", "held-out loss": f"{nats / tokens:.3f}"}

    with tempfile.TemporaryDirectory() as scratch:
        settings = dict(output_dir=scratch, learning_rate=5e-3, per_device_train_batch_size=32, num_train_epochs=passes)
        settings |= dict(
            use_cpu=True,
            bf16=False,
            activation_checkpointing=False,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
        )
        shared = {"train_dataset": train, "processing_class": tokenizer}
        alone = SFTTrainer(student(), SFTConfig(assistant_only_loss=True, **settings), **shared)
        alone.train()
        taught = GKDTrainer(
            student(), loaded.model, GKDConfig(lmbda=0.0, beta=0.0, temperature=1.0, **settings), **shared
        )
        taught.train()
    print_table(
        [
            row("The teacher", loaded.model),
            row("The student alone", alone.model),
            row("The student, distilled", taught.model),
        ]
    )


if __name__ == "__main__":
    tyro.cli(main)
