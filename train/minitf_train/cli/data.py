"""`minitf data`."""

import json
from collections.abc import Iterable
from itertools import chain

import numpy as np

from minitf_hub.console import say, show
from minitf_hub.corpus.pairs import Hints, read_corpus
from minitf_hub.errors import UserError
from minitf_hub.formats.drops import Drops
from minitf_hub.formats.output import write_new, write_tsv
from minitf_train.cli.flags import Data
from minitf_train.tasks.translation.cleaning import clean

PERCENTILES = (50, 90, 99, 100)
SAMPLES = 5


def run(options: Data) -> None:
    if not options.sources:
        raise UserError("Name a source, as in: minitf data pairs.tsv")
    by_task = {"translate": show_pairs, "lm": show_text, "instruct": show_instructions, "seq2seq": show_examples}
    by_task[options.recipe](options)


def show_pairs(options: Data) -> None:
    hints = Hints((options.source_lang, options.target_lang), options.columns or (), options.encoding, flagged=True)
    corpus = read_corpus(options.sources, hints)
    pairs = clean(corpus)
    if not pairs:
        raise UserError(f"No usable pairs in {corpus}")
    sizes = np.fromiter(((len(pair.source), len(pair.target)) for pair in pairs), (np.int32, 2))
    lengths = {
        side: {f"p{rank}": round(np.percentile(sizes[:, at], rank)) for rank in PERCENTILES}
        for at, side in enumerate(("source", "target"))
    }
    samples = [pair[:2] for pair in pairs[:: (len(pairs) - 1) // SAMPLES + 1]]
    if options.output:
        write_tsv(options.output, chain([corpus.languages], (pair[:2] for pair in pairs)))

    if options.json:
        report = {
            "source_lang": corpus.languages[0],
            "target_lang": corpus.languages[1],
            "sources": [origin._asdict() for origin in corpus.origins],
            "pairs": len(pairs),
            "dropped": corpus.drops.as_json(),
            "characters": lengths,
            "samples": samples,
        }
        print(json.dumps(report, ensure_ascii=False, indent=2))
        return
    print(f"{corpus}\n{len(pairs):,} pairs kept, {' to '.join(corpus.languages)}.\n")
    print(f"{'Characters':<12}{'median':>8}{'90%':>8}{'99%':>8}{'longest':>8}")
    for language, ranks in zip(corpus.languages, lengths.values(), strict=True):
        print(f"{language:<12}" + "".join(f"{length:>8}" for length in ranks.values()))
    print("", *(f"{source}  →  {target}" for source, target in samples), sep="\n")


def show_text(options: Data) -> None:
    from minitf_train.tasks.language_model.text import Text

    text = Text(options.sources, options.columns or (), options.encoding, "data")
    facts = {"documents": len(text.stored), "characters": text.characters, "bytes": text.bytes}
    samples = text.stored[:: (facts["documents"] - 1) // SAMPLES + 1]
    show_records(
        options, facts, Drops(), ({"text": each} for each in text.documents()), [each[:200] for each in samples]
    )


def show_instructions(options: Data) -> None:
    from minitf_train.tasks.instruction.dialogues import read_instructions

    data = read_instructions(options.sources, options.columns or (), options.encoding, "data")
    conversations, drops = data.conversations, data.drops
    if reasoned := data.count_reasoning():
        say(f"{reasoned:,} answers have a reasoning_content. It is left out, unless the model's chat template uses it.")
    chosen = conversations[:: (len(conversations) - 1) // SAMPLES + 1]
    samples = ["\n".join(map(turn_as_line, each.messages)) for each in chosen]
    show_records(
        options,
        {"conversations": len(conversations)},
        drops,
        ({"messages": each.messages} for each in conversations),
        samples,
    )


def show_examples(options: Data) -> None:
    from minitf_train.tasks.seq2seq import read_examples

    drops = Drops()
    examples = read_examples(options.sources, options.columns or (), options.encoding, "data", drops)
    samples = [f"{each.source}  →  {each.target}" for each in examples[:: (len(examples) - 1) // SAMPLES + 1]]
    records = ({"input": each.source, "output": each.target} for each in examples)
    show_records(options, {"examples": len(examples)}, drops, records, samples)


def turn_as_line(turn: dict[str, str]) -> str:
    note = " (not learned)" if "weight" in turn else ""
    return f"{turn['role']}{note}: {turn['content'][:200]}"


def show_records(
    options: Data, facts: dict[str, int], drops: Drops, records: Iterable[object], samples: list[str]
) -> None:
    if options.output:
        write_new(options.output, ((json.dumps(each, ensure_ascii=False) + "\n").encode() for each in records))
    if options.json:
        print(json.dumps(facts | {"dropped": drops.as_json(), "samples": samples}, ensure_ascii=False, indent=2))
    else:
        show(
            "\n\n".join([f"{', '.join(f'{count:,} {name}' for name, count in facts.items())}.{drops}", *samples]) + "\n"
        )
