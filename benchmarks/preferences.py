"""DPO with LoRA through trl: an instruction's answer is preferred to the same answer padded with another.

The padding varies, or the model would learn only to avoid a few phrases, and not to stop.
"""

import json
import random
import time
from pathlib import Path

import tyro
from datasets import Dataset
from peft import LoraConfig
from trl import DPOConfig, DPOTrainer

from benchmarks.running import print_table
from minitf_hub.inference.loading import load_language_model
from minitf_train.distributed.devices import fastest_precision

JOINS = (" ", "\n\n")
HELD_OUT, REPLIES = 100, 30


def main(model: str, data: Path, output: Path, steps: int = 60) -> None:
    """`data` is a JSON list of `instruction`, `input` and `output`. The adapter is saved in `output`."""
    records, rng = json.loads(data.read_bytes()), random.Random(1)
    rng.shuffle(records)
    questions = [f"{each['instruction']}\n\n{each['input']}".strip() for each in records]
    pairs = [
        {
            "prompt": [{"role": "user", "content": question}],
            "chosen": [{"role": "assistant", "content": each["output"]}],
            "rejected": [
                {"role": "assistant", "content": f"{each['output']}{rng.choice(JOINS)}{rng.choice(records)['output']}"}
            ],
        }
        for question, each in zip(questions, records, strict=True)
    ]
    start = load_language_model(model)
    before = [start.chat(question, max_new_tokens=64) for question in questions[:REPLIES]]

    bf16 = fastest_precision(start.model.device.type == "cpu") == "bf16"
    sizes = {"per_device_train_batch_size": 4, "max_steps": steps, "activation_checkpointing": False}
    trainer = DPOTrainer(
        start.model,
        args=DPOConfig(
            str(output),
            learning_rate=3e-4,
            bf16=bf16,
            use_cpu=start.model.device.type == "cpu",
            save_strategy="no",
            report_to="none",
            **sizes,
        ),
        train_dataset=Dataset.from_list(pairs[HELD_OUT:]),
        eval_dataset=Dataset.from_list(pairs[:HELD_OUT]),
        processing_class=start.tokenizer,
        peft_config=LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear"),
    )
    started = time.perf_counter()
    trainer.train()
    minutes, share = (time.perf_counter() - started) / 60, trainer.evaluate()["eval_rewards/accuracies"]
    trainer.save_model()

    tuned = load_language_model(str(output))
    after = [tuned.chat(question, max_new_tokens=64) for question in questions[:REPLIES]]
    print_table(
        [
            {"question": repr(q), "before": repr(a), "after": repr(b)}
            for q, a, b in zip(questions, before, after, strict=False)
        ]
    )
    words = [
        sum(len(text.split()) for text in texts) / REPLIES
        for texts in (before, after, [each["output"] for each in records[:REPLIES]])
    ]
    print(
        f"\n{minutes:.1f} minutes. The chosen answer has the higher reward in {share:.0%} of {HELD_OUT} held-out pairs."
    )
    print("Words in a reply: {:.1f} before, {:.1f} after, and {:.1f} in the chosen answers.".format(*words))


if __name__ == "__main__":
    tyro.cli(main)
