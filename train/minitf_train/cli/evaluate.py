"""`minitf evaluate`."""

import json
import tempfile
from pathlib import Path
from typing import Any

from minitf_hub import load
from minitf_hub.console import say
from minitf_hub.corpus.pairs import Hints, read_corpus
from minitf_hub.errors import UserError
from minitf_hub.formats.drops import Drops
from minitf_hub.formats.output import write_tsv
from minitf_hub.inference.prompts import add_chat_template
from minitf_hub.inference.translator import Translator
from minitf_hub.store.saved_model import SavedModel
from minitf_train.cli.flags import Evaluate
from minitf_train.doctor.contamination import contamination_note
from minitf_train.tasks.causal import LONGEST_EXAMPLE
from minitf_train.tasks.instruction.dialogues import holds_instructions, read_instructions
from minitf_train.tasks.instruction.instruction_dataset import InstructionDataset
from minitf_train.tasks.instruction.instruction_task import InstructionTask
from minitf_train.tasks.language_model.lm_task import LanguageModelTask, Stretch, hold_out
from minitf_train.tasks.language_model.text import Text
from minitf_train.tasks.seq2seq import Seq2SeqTask, read_examples, score_examples
from minitf_train.tasks.translation.cleaning import scorable
from minitf_train.tasks.translation.scoring import bleu_for, score_translations
from minitf_train.tasks.translation.translation_task import TranslationTask

Scored = tuple[dict[str, Any], str]  # the scores, and the same in words


def run(options: Evaluate) -> None:
    if not options.data:
        raise UserError("--data needs at least one source.")
    loaded = load(options.model, **options.loading())
    if isinstance(loaded, Translator) and loaded.tokenizer.verbatim:
        scores, summary = score_seq2seq(loaded, options)
    elif isinstance(loaded, Translator):
        scores, summary = score_translator(loaded, options)
    else:
        scores, summary = score_language_model(loaded.saved, options)
    print(json.dumps(scores, indent=2) if options.json else summary)


def score_translator(loaded: Translator, options: Evaluate) -> Scored:
    bleu_for(loaded.languages[1])  # fail now, and not after translating
    corpus = read_corpus(options.data, Hints(loaded.languages, options.columns or (), options.encoding), "test")
    pairs = scorable(corpus)
    say(corpus)
    warn_if_trained_on(loaded.saved, "translate", options, pairs)
    translations = loaded.translate((pair.source for pair in pairs), beams=options.beams)
    scores = score_translations(pairs, translations, loaded.tokenizer) | {"left_out": len(corpus.pairs) - len(pairs)}
    if options.output:
        rows = ((pair.source, pair.target, each.text) for pair, each in zip(pairs, translations, strict=True))
        write_tsv(options.output, [("source", "reference", "translation"), *rows])

    lines = [TranslationTask().summarise(scores)]
    if scores["placeholders_kept"] is not None:
        lines.append(f"Numbers, URLs, tags and placeholders kept: {scores['placeholders_kept']:.0%}")
    if scores["in_parts"]:
        lines.append(f"Translated in parts, to keep those: {scores['in_parts']:,}")
    if scores["unfinished"]:
        lines.append(f"Reached the length limit before they ended: {scores['unfinished']:,}")
    return scores, "\n".join([*lines, f"BLEU {scores['bleu_signature']}", f"chrF {scores['chrf_signature']}"])


def score_seq2seq(loaded: Translator, options: Evaluate) -> Scored:
    drops = Drops()
    examples = read_examples(options.data, options.columns or (), options.encoding, "test", drops)
    say(f"{len(examples):,} examples.{drops}")
    warn_if_trained_on(loaded.saved, "seq2seq", options, examples)
    scores, answers = score_examples(loaded, examples, options.beams)
    if options.output:
        rows = ((each.question, each.reference, each.text) for each in answers)
        write_tsv(options.output, [("input", "reference", "output"), *rows])
    return scores, Seq2SeqTask().summarise(scores)


def score_language_model(loaded: SavedModel, options: Evaluate) -> Scored:
    if options.output or options.beams:
        raise UserError(f"--output and --beams are for translators, and {options.model} is a language model.")
    model, tokenizer, columns = loaded.model, loaded.tokenizer, options.columns or ()
    context = min(model.config.max_position_embeddings, LONGEST_EXAMPLE)
    if len(columns) == 2 or (not columns and holds_instructions(options.data[0], options.encoding)):
        add_chat_template(tokenizer)
        data = read_instructions(options.data, columns, options.encoding, "test")
        answers = InstructionDataset(data.conversations, tokenizer, context, data.drops)
        if not len(answers):
            raise UserError(f"No record can be scored.{data.drops}")
        say(f"{len(answers.conversations):,} records.{data.drops}")
        warn_if_trained_on(loaded, "instruct", options, answers.conversations)
        scores = InstructionTask().score(loaded, answers)[0]
        return scores, InstructionTask().summarise(scores)
    with tempfile.TemporaryDirectory() as scratch:
        text = Stretch(Text(options.data, columns, options.encoding, "test"))
        warn_if_trained_on(loaded, "lm", options, text)
        scores = LanguageModelTask().score(loaded, hold_out(text, tokenizer, Path(scratch, "test.tokens"), context))[0]
    return scores, LanguageModelTask().summarise(scores)


def warn_if_trained_on(loaded: SavedModel, task: str, options: Evaluate, given: object) -> None:
    if note := contamination_note(loaded, task, options.data, given):
        say(note)
