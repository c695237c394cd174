"""Plain peft and the stock trainers, with none of our training code."""

import numpy as np
import pytest
import torch
from peft import AutoPeftModelForCausalLM, AutoPeftModelForSeq2SeqLM, LoraConfig, PeftModel, get_peft_model
from torch.testing import assert_close
from transformers import (
    AutoModel,
    DataCollatorForSeq2Seq,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    Trainer,
    TrainingArguments,
)

from toy import tiny_model, tokens, toy_pairs

QUIET = {"output_dir": "out", "report_to": [], "disable_tqdm": True, "use_cpu": True, "save_strategy": "no"}


@pytest.mark.parametrize("tied", [True, False])
def test_lora_trains_generates_saves_loads_and_merges(form, tied, tmp_path):
    tiny_model(form, tie_word_embeddings=tied).save_pretrained(tmp_path / "base")
    task, auto = (
        ("CAUSAL_LM", AutoPeftModelForCausalLM) if form == "lm" else ("SEQ_2_SEQ_LM", AutoPeftModelForSeq2SeqLM)
    )
    model = get_peft_model(
        AutoModel.from_pretrained(tmp_path / "base"), LoraConfig(task_type=task, target_modules="all-linear")
    )
    batch = {"input_ids": tokens(4, 6), "labels": tokens(4, 6)}
    optimizer, losses = torch.optim.Adam([w for w in model.parameters() if w.requires_grad], lr=0.01), []
    for _ in range(10):
        optimizer.zero_grad()
        losses.append(model.train()(**batch).loss)
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.8 * losses[0]

    model.eval().save_pretrained(tmp_path / "adapter")
    decoding = {"input_ids": tokens(2, 6), "max_new_tokens": 5, "num_beams": 2}
    logits, generated = model(**batch).logits, model.generate(**decoding)
    model.merge_and_unload().save_pretrained(tmp_path / "merged")
    for loaded in (
        PeftModel.from_pretrained(AutoModel.from_pretrained(tmp_path / "base"), tmp_path / "adapter"),
        auto.from_pretrained(tmp_path / "adapter"),
        AutoModel.from_pretrained(tmp_path / "merged"),
    ):
        assert_close(loaded(**batch).logits, logits, atol=1e-4, rtol=0)
        assert torch.equal(loaded.generate(**decoding), generated)


def test_seq2seq_trainer_trains_and_scores_with_generate(tokenizer):
    examples = [dict(tokenizer(source, text_target=target)) for source, target in toy_pairs()[:8]]
    sizes = {"vocab_size": len(tokenizer), "source_vocab_size": len(tokenizer.source)}
    model = tiny_model("translator", encoder_layers=1, decoder_layers=1, **sizes)

    def exact(output):
        texts = [
            tokenizer.batch_decode(np.maximum(ids, 0), skip_special_tokens=True)
            for ids in (output.predictions, output.label_ids)
        ]
        return {"exact": np.mean([a == b for a, b in zip(*texts, strict=True)])}

    options = {"max_steps": 80, "learning_rate": 0.02, "predict_with_generate": True, "generation_max_length": 16}
    trainer = Seq2SeqTrainer(
        model,
        Seq2SeqTrainingArguments(**QUIET, **options, label_smoothing_factor=0.1),
        data_collator=DataCollatorForSeq2Seq(tokenizer, model),
        train_dataset=examples,
        eval_dataset=examples,
        processing_class=tokenizer,
        compute_metrics=exact,
    )
    trainer.train()
    assert trainer.evaluate()["eval_exact"] == 1


def test_trainer_trains_either_form_the_same_with_and_without_accumulation(form):
    rows = tokens(8, 6)
    examples = [
        {"input_ids": ids, "labels": ids.masked_fill(torch.arange(6) > 1 + n % 5, -100)} for n, ids in enumerate(rows)
    ]
    trained = []
    for size in (8, 2):
        options = {"per_device_train_batch_size": size, "gradient_accumulation_steps": 8 // size, "max_grad_norm": 0}
        arguments = TrainingArguments(**QUIET, **options, max_steps=4, optim="sgd", learning_rate=0.05)
        trainer = Trainer(tiny_model(form), arguments, train_dataset=examples, eval_dataset=examples)
        before = trainer.evaluate()["eval_loss"]
        trainer.train()
        assert trainer.evaluate()["eval_loss"] < before
        predicted = trainer.predict(examples).predictions
        expected = trainer.model(rows, labels=torch.stack([example["labels"] for example in examples])).logits
        assert_close(torch.from_numpy(predicted if form == "lm" else predicted[0]), expected, atol=1e-4, rtol=0)
        trained.append(trainer.model.state_dict())
    assert_close(*trained, atol=1e-4, rtol=1e-4)
