"""`minitf generate`."""

import json
from pathlib import Path

from minitf_hub.console import show
from minitf_hub.errors import UserError
from minitf_hub.formats.output import write_new
from minitf_hub.formats.text_files import read_text, split_lines
from minitf_hub.inference.generation import generate_many
from minitf_hub.inference.language_model import LanguageModel, set_seed
from minitf_hub.inference.loading import load_language_model
from minitf_hub.inference.prompts import encode_prompt
from minitf_hub.inference.sampling import Sampling
from minitf_train.cli import from_argument, refuse_file_names
from minitf_train.cli.flags import Generate


def run(options: Generate) -> None:
    if (options.input and options.prompt) or (options.output and not options.input):
        raise UserError("Give either a prompt, or --input with or without --output.")
    refuse_file_names([options.prompt])
    sampling, prompt = options.sampling(), from_argument(options.prompt)
    loaded = load_language_model(options.model, **options.loading())
    if options.input:
        set_seed(options.seed)
        lines = continue_file(loaded, options.input, options.encoding, sampling)
        if options.output:
            write_new(options.output, lines.encode())
        else:
            print(lines, end="")
        return

    encode_prompt(loaded.tokenizer, prompt)  # refuses a character that the model lacks, before anything is shown
    show(prompt)
    loaded.generate(prompt, seed=options.seed, show=show, **vars(sampling))
    print()


def continue_file(loaded: LanguageModel, file: Path, encoding: str | None, sampling: Sampling) -> str:
    """A line of JSON for each line of the file."""
    prompts, context = split_lines(read_text(file, encoding)), loaded.model.config.max_position_embeddings
    encoded = []
    for number, prompt in enumerate(prompts, 1):
        try:
            encoded.append(encode_prompt(loaded.tokenizer, prompt))
            if len(encoded[-1]) >= context:
                raise UserError(f"{len(encoded[-1]):,} tokens leave no room in the model's {context:,}. Shorten it.")
        except UserError as error:
            raise UserError(f"{file}, line {number}: {error}") from None
    generations = zip(prompts, generate_many(loaded.engine, encoded, sampling), strict=True)
    records = ({"prompt": prompt, "text": each.text, "finished": each.finished} for prompt, each in generations)
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
