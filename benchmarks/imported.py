"""An imported checkpoint in MiniTF's code, beside the original in transformers' own: logits, tokens and speed."""

import torch
import tyro
from transformers import AutoModelForCausalLM

from benchmarks.running import print_table, take_turns
from minitf_hub.inference.prompts import encode_chat
from minitf_hub.store.weights import load_model

QUESTION = "Tell me a long story about a lighthouse keeper who learns to bake bread."
TOKENS = 50


@torch.no_grad()
def main(imported: str, original: str = "HuggingFaceTB/SmolLM2-135M-Instruct", rounds: int = 5) -> None:
    """`imported` is the folder that `minitf import` made of `original`. Both run in fp32, and take turns."""
    ours = load_model(imported)
    models = [ours.model, AutoModelForCausalLM.from_pretrained(original, dtype=torch.float32)]
    prompt = torch.tensor([encode_chat(ours.tokenizer, [{"role": "user", "content": QUESTION}], to_answer=True)])
    options = dict(
        attention_mask=torch.ones_like(prompt), do_sample=False, min_new_tokens=TOKENS, max_new_tokens=TOKENS
    )
    written = [model.generate(prompt, **options) for model in models]
    logits = [model(written[1]).logits for model in models]

    @torch.inference_mode()
    def as_minitf_does() -> None:
        ours.model.generate(prompt, **options)

    seconds = take_turns([as_minitf_does, lambda: models[1].generate(prompt, **options)], rounds)
    row = {
        "largest logit difference": f"{(logits[0] - logits[1]).abs().max():.1e}",
        "same greedy tokens": f"{(written[0] == written[1])[0, -TOKENS:].sum()} of {TOKENS}",
        "MiniTF, tokens a second": f"{TOKENS / seconds[0]:.1f}",
        "transformers": f"{TOKENS / seconds[1]:.1f}",
        "ratio": f"{seconds[1] / seconds[0]:.2f}",
    }
    print_table([row])


if __name__ == "__main__":
    tyro.cli(main)
