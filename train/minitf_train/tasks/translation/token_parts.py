"""The parts of a translator's composed embeddings. A source token also has those of its translations."""

from itertools import islice

from minitf_train.speedups.composed_embeddings import Parts, TokenParts, meaning_parts, spelling_parts
from minitf_train.tasks.translation.alignment import align
from minitf_train.tasks.translation.pair_dataset import SOURCE, TARGET, PairDataset
from modeling_minitf import MiniTFTokenizer

ALIGNED_PAIRS = 100_000
TRANSLATIONS = 4  # of each source token
MEANINGS = 3  # of each source token that is in the dictionary


def token_parts(train: PairDataset, tokenizer: MiniTFTokenizer) -> TokenParts:
    source_tokens = tokenizer.source.convert_ids_to_tokens(list(range(len(tokenizer.source))))
    target_tokens = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
    plain = train.sample(ALIGNED_PAIRS).forms[:, 0]
    table = align(train.sentences(plain, SOURCE), train.sentences(plain, TARGET))

    def with_translations(number: int) -> Parts:
        token = source_tokens[number]
        aligned = islice(table.get(number, {}).items(), TRANSLATIONS)
        translations = [(target_tokens[target], probability) for target, probability in aligned]
        meanings = tokenizer.dictionary.meanings(token)[:MEANINGS] if tokenizer.dictionary else []
        words = [word for meaning in meanings for word in meaning.text.split()]
        translations += [(word, 1 / len(words)) for word in words]

        parts = spelling_parts(token)
        for word, share in translations:
            for name, weight in meaning_parts(word).items():
                parts[name] = parts.get(name, 0) + share * weight
        return parts

    return {
        "encoder.embed_tokens.weight": [with_translations(number) for number in range(len(source_tokens))],
        "decoder.embed_tokens.weight": [spelling_parts(token) for token in target_tokens],
    }
