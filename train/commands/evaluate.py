"""`minitf evaluate`."""

import json
import tempfile
from pathlib import Path
from typing import Any

from minitf_hub.errors import UserError
from minitf_hub.load import Loaded, beam_options, load, on_best_device
from minitf_hub.prompts import add_chat_template
from minitf_train.console import say
from minitf_train.data.answers import Answers
from minitf_train.data.instructions import holds_instructions, read_instructions
from minitf_train.data.read import Hints, read_corpus
from minitf_train.data.text import Text
from minitf_train.options import Evaluate
from minitf_train.scoring import bleu_for, score
from minitf_train.sizing import LONGEST_EXAMPLE
from minitf_train.storage import check_output, write_tsv
from minitf_train.tasks import instruction, language_model, translation

Scored = tuple[dict[str, Any], str]  # the scores, and the same in words


def run(options: Evaluate) -> None:
    if not options.data:
        raise UserError("--data needs at least one source.")
    check_output(options.output)
    decoding = beam_options(options.beams)
    loaded = on_best_device(load(options.model, options.base))
    if loaded.model.config.is_encoder_decoder:
        scores, summary = score_translator(loaded, options, decoding)
    else:
        scores, summary = score_language_model(loaded, options)
    print(json.dumps(scores, indent=2) if options.json else summary)


def score_translator(loaded: Loaded, options: Evaluate, decoding: dict[str, Any]) -> Scored:
    bleu_for(loaded.languages[1])  # fail now, and not after translating
    corpus = read_corpus(options.data, Hints(loaded.languages, options.columns or (), options.encoding), "test")
    say(corpus)
    scores, translations = score(loaded.model, loaded.tokenizer, corpus.pairs, **decoding)
    if options.output:
        rows = ((pair.source, pair.target, text) for pair, text in zip(corpus.pairs, translations, strict=True))
        write_tsv(options.output, [("source", "reference", "translation"), *rows])

    lines = [translation.summarise(scores)]
    if scores["placeholders_kept"] is not None:
        lines.append(f"Numbers, URLs, tags and placeholders kept: {scores['placeholders_kept']:.0%}")
    if scores["unfinished"]:
        lines.append(f"Reached the length limit before they ended: {scores['unfinished']:,}")
    return scores, "\n".join([*lines, f"BLEU {scores['bleu_signature']}", f"chrF {scores['chrf_signature']}"])


def score_language_model(loaded: Loaded, options: Evaluate) -> Scored:
    if options.output or options.beams:
        raise UserError(f"--output and --beams are for translators, and {options.model} is a language model.")
    model, tokenizer, columns = loaded.model, loaded.tokenizer, options.columns or ()
    context = min(model.config.max_position_embeddings, LONGEST_EXAMPLE)
    if len(columns) == 2 or (not columns and holds_instructions(options.data[0], options.encoding)):
        add_chat_template(tokenizer)
        data = read_instructions(options.data, columns, options.encoding, "test")
        answers = Answers(data.conversations, tokenizer, context, data.drops)
        if not len(answers):
            raise UserError(f"No record can be scored.{data.drops}")
        say(f"{len(answers):,} records.{data.drops}")
        scores = instruction.measure(model, tokenizer, answers)
        return scores, instruction.summarise(scores)
    with tempfile.TemporaryDirectory() as scratch:
        documents = Text(options.data, columns, options.encoding, "test").documents()
        held_out = language_model.hold_out(documents, tokenizer, Path(scratch, "test.tokens"), context)
        scores = language_model.measure(model, tokenizer, held_out)
    return scores, language_model.summarise(scores)
