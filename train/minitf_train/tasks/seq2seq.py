"""Any small task from an input to an output. The model is a translator's, without languages or any work on the text."""

from collections.abc import Iterator, Sequence

from minitf_hub.corpus.pairs import Pair
from minitf_hub.corpus.records import Record, plain, read_records
from minitf_hub.corpus.sources import datasets_of, open_sources, with_roles
from minitf_hub.errors import UserError
from minitf_hub.formats.arrow_rows import ArrowRows
from minitf_hub.formats.drops import Drops
from minitf_hub.formats.registry import RECORD_SUFFIXES
from minitf_hub.inference.torch_engine import TorchEngine
from minitf_hub.inference.translator import Translator
from minitf_hub.store.saved_model import SavedModel
from minitf_train.data.split import share_in, split
from minitf_train.data.vocabulary import train_vocabulary
from minitf_train.recipes.schema import Recipe
from minitf_train.tasks.task import Answer, Data, Scores
from minitf_train.tasks.translation.cleaning import ONE_SIDED
from minitf_train.tasks.translation.translation_task import Pairs, TranslationTask, digest, sample_of, sizes_for
from modeling_minitf import MiniTFTokenizer

COLUMNS = ("input", "output")
TITLES = (*COLUMNS, "source", "target", "src", "tgt", "question", "answer", "prompt", "completion", "输入", "输出")


class Seq2SeqTask(TranslationTask):
    next_step = "minitf explain {} TEXT"
    history_note = "They are greedy, taking the likeliest token each time."
    legend = (
        "An exact match is an output that equals its reference in every character. None of these inputs was trained on."
    )

    def read(self, recipe: Recipe, base: SavedModel | None) -> Data[Pairs]:
        if base and not getattr(base.tokenizer, "verbatim", False):
            raise UserError(f"{base.name} wasn't trained with --recipe seq2seq, so that recipe can't fine-tune it.")
        drops = Drops()
        sources = with_roles(recipe.data, recipe.valid, recipe.test, RECORD_SUFFIXES)
        parts = {
            role: read_examples(names, recipe.columns or (), recipe.encoding, role, drops)
            for role, names in sources.items()
        }
        splits = split(parts["data"], parts.get("valid"), parts.get("test"), input_of, recipe.split, drops)
        settings = {}
        if not base and recipe.tokenizer == "bpe":
            source_size, target_size = sizes_for(recipe.vocabulary, len(splits.train))
            settings = {"vocabulary.source_size": source_size, "vocabulary.target_size": target_size}
        datasets = datasets_of(open_sources(recipe.data, RECORD_SUFFIXES, "data"))
        identity = {role: digest(pairs) for role, pairs in parts.items()}
        return Data(splits, identity, digest(splits.test), datasets, drops, settings)

    def train_tokenizer(self, recipe: Recipe, data: Data[Pairs]) -> MiniTFTokenizer:
        inputs, outputs = sample_of(data.splits.train)
        return MiniTFTokenizer(
            source_object=train_vocabulary(inputs, data.settings.get("vocabulary.source_size"), ""),
            tokenizer_object=train_vocabulary(outputs, data.settings.get("vocabulary.target_size"), ""),
            source_lang="und",  # the code for no particular language
            target_lang="und",
            verbatim=True,
        )

    def score(self, loaded: SavedModel, held_out: Pairs, with_samples: bool = False) -> tuple[Scores, list[Answer]]:
        return score_examples(Translator(loaded, TorchEngine(loaded.model, loaded.tokenizer)), held_out)

    def calibrate(self, loaded: SavedModel, valid: Scores) -> None:
        """An output's score is its own probability, which needs no threshold to be chosen."""

    def describe(self, recipe: Recipe) -> str:
        return "A sequence-to-sequence model"

    def summarise(self, scores: Scores) -> str:
        return "{exact:,} of {pairs:,} exact matches ({exact_match:.1%})".format(**scores)

    def regression(self, before: Scores, after: Scores) -> str | None:
        if after["exact"] >= before["exact"]:
            return None
        return f"the exact matches fell from {before['exact']:,} to {after['exact']:,}"

    def share_trained_on(self, train: Pairs, given: Pairs) -> float:
        return share_in(train, given, input_of)


def input_of(pair: Pair) -> tuple[str]:
    """Many inputs may share an output, as 1+2 and 2+1 do."""
    return (pair.source,)


def read_examples(names: Sequence[str], columns: Sequence[str], encoding: str | None, role: str, drops: Drops) -> Pairs:
    if columns and len(columns) != 2:
        raise UserError("--columns takes two for --recipe seq2seq: the input and the output.")

    def examples() -> Iterator[Pair]:
        titles = [column for column in columns if not column.isdigit()] or TITLES  # a first row with one is a header
        for source in open_sources(names, RECORD_SUFFIXES, role):
            for record in read_records(source, titles, encoding):
                texts = [plain(record.get(column)) for column in columns_of(record, columns)]
                if all(texts):
                    yield Pair(texts[0], texts[1], record.file, record.line)
                else:
                    drops.add(ONE_SIDED, record.file, record.line)

    if not (pairs := ArrowRows(examples())):
        raise UserError(f"{', '.join(names)}: no row has both an input and an output.{drops}")
    return pairs


def columns_of(record: Record, named: Sequence[str]) -> Sequence[str]:
    if all(map(record.has, named or COLUMNS)):
        return named or COLUMNS
    if not named and len(record.fields) == 2:
        return list(record.fields)
    raise record.refusal(f"its fields are {record.titles()}. Name the two to learn from with --columns INPUT OUTPUT.")


def score_examples(model: Translator, examples: Pairs, beams: int | None = None) -> tuple[Scores, list[Answer]]:
    outputs = model.translate((pair.source for pair in examples), beams=beams)
    answers = [
        Answer(pair.source, each.text, not each.finished, pair.target)
        for pair, each in zip(examples, outputs, strict=True)
    ]
    exact = sum(answer.text == answer.reference for answer in answers)
    scores = {"exact_match": round(exact / len(answers), 4), "exact": exact, "pairs": len(answers)}
    return scores | {"unfinished": sum(answer.overran for answer in answers)}, answers
