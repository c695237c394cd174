"""`minitf data`."""

import json

import numpy as np

from minitf_hub.errors import UserError
from minitf_hub.files.output import check_output, write_tsv
from minitf_hub.files.pairs import Hints, read_corpus
from minitf_train.cli.flags import Data
from minitf_train.data.clean import clean

PERCENTILES = (50, 90, 99, 100)
SAMPLES = 5


def run(options: Data) -> None:
    if not options.sources:
        raise UserError("Name a source, as in: minitf data pairs.tsv")
    check_output(options.output)
    hints = Hints((options.source_lang, options.target_lang), options.columns or (), options.encoding)
    corpus = read_corpus(options.sources, hints)
    pairs = [(pair.source, pair.target) for pair in clean(corpus)]
    if not pairs:
        raise UserError(f"No usable pairs in {corpus}")
    lengths = {
        side: {f"p{rank}": round(np.percentile(list(map(len, texts)), rank)) for rank in PERCENTILES}
        for side, texts in zip(("source", "target"), zip(*pairs, strict=True), strict=True)
    }
    samples = pairs[:: (len(pairs) - 1) // SAMPLES + 1]
    if options.output:
        write_tsv(options.output, [corpus.languages, *pairs])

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
