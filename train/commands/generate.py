"""`minitf generate`."""

from minitf_hub.load import load_language_model
from minitf_hub.writing import encode_prompt, write
from minitf_train.console import say
from minitf_train.options import Generate
from minitf_train.terminal import from_argument, sampling_from, show


def run(options: Generate) -> None:
    sampling, prompt = sampling_from(options), from_argument(options.prompt)
    loaded = load_language_model(options.model, options.base)
    ids, context = encode_prompt(loaded.tokenizer, prompt), loaded.model.config.max_position_embeddings
    if len(ids) >= context:
        say(f"The prompt has {len(ids):,} tokens and the model's context {context:,}, so it sees only the end.")
    show(prompt)
    write(loaded.model, loaded.tokenizer, ids, sampling, show)
    print()
