"""`minitf generate`."""

import json
from dataclasses import replace
from pathlib import Path

from minitf_hub.batching import write_many
from minitf_hub.errors import UserError
from minitf_hub.load import Loaded, load_language_model
from minitf_hub.writing import Sampling, encode_prompt, write
from minitf_train.console import say
from minitf_train.data.files import decode, read_bytes, split_lines
from minitf_train.options import Generate
from minitf_train.storage import check_output, write_atomically
from minitf_train.terminal import from_argument, sampling_from, show


def run(options: Generate) -> None:
    if (options.input and options.prompt) or (options.output and not options.input):
        raise UserError("Give either a prompt, or --input with or without --output.")
    check_output(options.output)
    sampling, prompt = sampling_from(options), from_argument(options.prompt)
    loaded = load_language_model(options.model, options.base)
    if options.input:
        lines = continue_file(loaded, options.input, options.encoding, sampling)
        return write_atomically(options.output, lines.encode()) if options.output else print(lines, end="")

    ids, context = encode_prompt(loaded.tokenizer, prompt), loaded.model.config.max_position_embeddings
    if len(ids) >= context:
        say(f"The prompt has {len(ids):,} tokens and the model's context {context:,}, so it sees only the end.")
    show(prompt)
    write(loaded.model, loaded.tokenizer, ids, sampling, show)
    print()


def continue_file(loaded: Loaded, file: Path, encoding: str | None, sampling: Sampling) -> str:
    """A line of JSON for each line of the file."""
    prompts, context = (
        split_lines(decode(read_bytes(file), file, encoding)[0]),
        loaded.model.config.max_position_embeddings,
    )
    encoded = []
    for number, prompt in enumerate(prompts, 1):
        try:
            encoded.append(encode_prompt(loaded.tokenizer, prompt))
            if len(encoded[-1]) >= context:
                raise UserError(f"{len(encoded[-1]):,} tokens leave no room in the model's {context:,}. Shorten it.")
        except UserError as error:
            raise UserError(f"{file}, line {number}: {error}") from None
    if (room := context - max(map(len, encoded), default=0)) < sampling.max_new_tokens:
        say(f"The longest prompt leaves room for {room:,} new tokens, so that is the most that any text gets.")
        sampling = replace(sampling, max_new_tokens=room)
    written = zip(prompts, write_many(loaded.model, loaded.tokenizer, encoded, sampling), strict=True)
    records = ({"prompt": prompt, "text": each.text, "finished": each.finished} for prompt, each in written)
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
