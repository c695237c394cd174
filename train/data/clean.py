"""Dropping the pairs that would teach the model nothing, or something wrong."""

from statistics import median

from minitf_hub.errors import UserError
from minitf_train.data.folding import folding_for
from minitf_train.data.pairs import BLANK, HELD_OUT, Corpus, Pair

MAX_CHARACTERS = 3000
MAX_LENGTH_RATIO = 3.0
SLACK = 12  # bytes added to both lengths, so that a word may be translated by a phrase


def clean(corpus: Corpus) -> list[Pair]:
    """The pairs worth training on. The others are counted in `corpus.drops`."""
    folding = str.maketrans(folding_for(corpus.languages[0]))
    usual_ratio = median(length_ratio(pair) for pair in corpus.pairs[:: max(1, len(corpus.pairs) // 10_000)])
    seen = set()

    def fault(pair: Pair) -> str | None:
        if not pair.source or not pair.target:
            return "one side is empty"
        if max(len(pair.source), len(pair.target)) > MAX_CHARACTERS:
            return f"longer than {MAX_CHARACTERS:,} characters"
        if not 1 / MAX_LENGTH_RATIO <= length_ratio(pair) / usual_ratio <= MAX_LENGTH_RATIO:
            return "one side is far longer than the other"
        key = (pair.source.translate(folding), pair.target)
        if key in seen:
            return "duplicate"
        seen.add(key)
        return None

    return corpus.drops.sift(corpus.pairs, fault)


def length_ratio(pair: Pair) -> float:
    # In UTF-8 bytes, which vary far less between scripts than characters do.
    return (len(pair.target.encode()) + SLACK) / (len(pair.source.encode()) + SLACK)


def refuse_if_mostly_dropped(corpus: Corpus, kept: int) -> None:
    dropped = sum(count for reason, count in corpus.drops.counts.items() if reason not in (BLANK, HELD_OUT))
    if dropped > kept:
        raise UserError(
            f"Only {kept:,} pairs are usable, and {dropped:,} rows were dropped, which points to a fault in the data:"
            f"{corpus.drops}\nCheck the columns and the alignment with `minitf data`. If the rest is right, save it "
            "with that command's --output, and train on the saved file."
        )
