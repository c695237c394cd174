"""Learning a tokenizer: a translator's two vocabularies, or a language model's one."""

import json
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence

import numpy as np
import regex
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

from minitf_train.data.scripts import folding_for
from modeling_minitf.text_marks import MARKS, SIGNS
from modeling_minitf.tokenization_minitf import BOS, EOS, PAD, SPECIAL_TOKENS, MiniTFTokenizer

# A character outside the vocabulary is spelled in UTF-8 bytes, so nothing is ever unknown. Starting from characters
# and not from bytes saves the two merges that each Chinese character would cost.
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
RESERVED = [*SPECIAL_TOKENS, *BYTE_TOKENS]

# Tokens never cross these pieces: a word with the space before it, one digit, or punctuation. That also means that
# no learned token can spell a reserved one.
PIECES = r"['’]\p{Latin}{1,2}\b| ?[\p{L}\p{M}]{1,32}| ?\p{N}| ?[^\s\p{L}\p{M}\p{N}]{1,8}|\s"
ROOM_FOR_CHINESE_WORDS = 8000  # tokens. The characters alone take about 4,000.
PHRASE = regex.compile(r" ?\p{Han}.")
TOO_LONG = regex.compile(
    r"[\p{Han}\p{Hiragana}]{5}|[\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{11}|[\p{L}\p{N}]{21}"
)


def train_vocabulary(texts: Sequence[str], size: int | None, marks: str, words: Container[str] = ()) -> Tokenizer:
    """Learn at most `size` tokens, of which each of the `marks` is one. Decoding gives back exactly any text.

    Without a size, each character is a token.

    BPE would also join Chinese words into phrases such as 我们明天, each of which then has to be learned by itself. So
    where the language's `words` are known, a token of several characters has to be one of them.
    """
    blanks = str.maketrans(dict.fromkeys(marks, "\n"))
    texts = [text.translate(blanks) for text in texts] if marks else texts
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(text)
    # Characters seen once are left to the byte tokens, which would otherwise never be trained.
    common = sorted((char for char in counts if counts[char] > 1), key=lambda char: (-counts[char], char))
    size = size or len(RESERVED) + len(marks) + len(common)
    alphabet = [*marks, *common][: size - len(RESERVED)]

    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Split(Regex(PIECES), behavior="isolated")
    trainer = trainers.BpeTrainer(
        vocab_size=2 * size if words else size,
        min_frequency=2,
        special_tokens=RESERVED,
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        show_progress=False,
    )
    learner.train_from_iterator(texts, trainer)

    def is_wanted(token: str) -> bool:
        return not words or token in words or not PHRASE.match(token)

    # Built afresh, so that the byte tokens are ordinary tokens: decoding skips special ones.
    tokenizer = Tokenizer(models.BPE(*words_only(learner, str, is_wanted, size), byte_fallback=True))
    tokenizer.add_special_tokens(list(SPECIAL_TOKENS))
    tokenizer.pre_tokenizer = learner.pre_tokenizer
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"$A {EOS}", special_tokens=[(EOS, SPECIAL_TOKENS.index(EOS))]
    )
    tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    return tokenizer


def words_only(
    learner: Tokenizer, text_of: Callable[[str], str], is_wanted: Callable[[str], bool] = bool, most: int | None = None
) -> tuple[dict[str, int], list[tuple[str, str]]]:
    """What BPE has learned, less any token longer than a word. It would publish a sentence of the training data."""
    learned = json.loads(learner.to_str())["model"]
    in_order = sorted(learned["vocab"], key=learned["vocab"].get)
    tokens = [token for token in in_order if is_wanted(token) and not TOO_LONG.search(text_of(token))]
    vocabulary = {token: index for index, token in enumerate(tokens[:most])}
    return vocabulary, [(a, b) for a, b in learned["merges"] if {a, b, a + b} <= vocabulary.keys()]


def train_tokenizer(
    sources: Sequence[str],
    targets: Sequence[str],
    languages: tuple[str, str],
    sizes: tuple[int, int],
    marks: bool = False,
    source_words: Container[str] = (),
) -> MiniTFTokenizer:
    folding, signs = folding_for(languages[0]), "".join(dict.fromkeys(SIGNS.values()))
    table = str.maketrans(folding)
    folded = [text.translate(table) for text in sources]
    source = train_vocabulary(folded, sizes[0], MARKS + signs if marks else "", source_words)
    lengths = [len(each) for each in source.encode_batch_fast(folded[:: len(folded) // 20_000 + 1])]
    return MiniTFTokenizer(
        source_object=source,
        tokenizer_object=train_vocabulary(targets, sizes[1], MARKS if marks else ""),
        source_lang=languages[0],
        target_lang=languages[1],
        fold_from="".join(folding),
        fold_to="".join(folding.values()),
        marks=marks,
        usual_length=int(np.quantile(lengths, 0.9)),
    )


def train_bpe(documents: Iterable[str], size: int) -> PreTrainedTokenizerFast:
    """GPT-2's scheme: split into words, start from their bytes, and keep merging the commonest pair.

    That split takes a Chinese clause for a word. So while a small vocabulary is learned, each character is one. No
    merge then joins two of them, and the finished tokenizer can keep GPT-2's split, which llama.cpp knows by name.
    """
    tokenizer = Tokenizer(models.BPE())
    words = pre_tokenizers.ByteLevel(add_prefix_space=False)
    characters = pre_tokenizers.Split(Regex(r"\p{Han}"), behavior="isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([characters, words]) if size < ROOM_FOR_CHINESE_WORDS else words
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=2,
        special_tokens=list(SPECIAL_TOKENS),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(documents, trainer)
    tokenizer.pre_tokenizer = words
    tokenizer.model = models.BPE(*words_only(tokenizer, lambda token: tokenizer.decoder.decode([token])))
    return as_transformers_tokenizer(tokenizer)


def character_vocabulary(alphabet: Iterable[str]) -> PreTrainedTokenizerFast:
    """It has no token for the unknown, so a character that it lacks is an error and never a silent gap."""
    tokens = [*SPECIAL_TOKENS, *sorted(alphabet)]
    tokenizer = Tokenizer(models.WordLevel({token: index for index, token in enumerate(tokens)}))
    tokenizer.add_special_tokens(list(SPECIAL_TOKENS))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), behavior="isolated")
    tokenizer.decoder = decoders.Fuse()
    return as_transformers_tokenizer(tokenizer)


def as_transformers_tokenizer(tokenizer: Tokenizer) -> PreTrainedTokenizerFast:
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token=PAD, bos_token=BOS, eos_token=EOS)
