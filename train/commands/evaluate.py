"""`minitf evaluate`."""

import json

from minitf_hub.errors import UserError
from minitf_hub.load import beam_options, load_translator
from minitf_train.console import say
from minitf_train.data.read import Hints, read_corpus
from minitf_train.options import Evaluate
from minitf_train.scoring import bleu_for, score, summarise
from minitf_train.storage import check_output, write_tsv


def run(options: Evaluate) -> None:
    if not options.data:
        raise UserError("--data needs at least one source.")
    check_output(options.output)
    decoding = beam_options(options.beams)
    loaded = load_translator(options.model, options.base)
    bleu_for(loaded.languages[1])  # fail now, and not after translating
    corpus = read_corpus(options.data, Hints(loaded.languages, options.columns or (), options.encoding), "test")
    say(corpus)
    scores, translations = score(loaded.model, loaded.tokenizer, corpus.pairs, **decoding)

    if options.output:
        rows = ((pair.source, pair.target, text) for pair, text in zip(corpus.pairs, translations, strict=True))
        write_tsv(options.output, [("source", "reference", "translation"), *rows])
    if options.json:
        print(json.dumps(scores, indent=2))
        return
    print(summarise(scores))
    if scores["placeholders_kept"] is not None:
        print(f"Numbers, URLs, tags and placeholders kept: {scores['placeholders_kept']:.0%}")
    if scores["unfinished"]:
        print(f"Reached the length limit before they ended: {scores['unfinished']:,}")
    print(f"BLEU {scores['bleu_signature']}\nchrF {scores['chrf_signature']}")
