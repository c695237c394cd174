"""A language model's vocabulary: byte-level BPE, or single characters."""

from collections.abc import Iterable

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from modeling_minitf.tokenization_minitf import BOS, EOS, PAD, SPECIAL_TOKENS


def train_bpe(documents: Iterable[str], size: int) -> PreTrainedTokenizerFast:
    """GPT-2's scheme: split into words, start from their bytes, and keep merging the commonest pair."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=2,
        special_tokens=list(SPECIAL_TOKENS),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(documents, trainer)
    return wrap(tokenizer)


def character_vocabulary(alphabet: Iterable[str]) -> PreTrainedTokenizerFast:
    """It has no token for the unknown, so a character that it lacks is an error and never a silent gap."""
    tokens = [*SPECIAL_TOKENS, *sorted(alphabet)]
    tokenizer = Tokenizer(models.WordLevel({token: index for index, token in enumerate(tokens)}))
    tokenizer.add_special_tokens(list(SPECIAL_TOKENS))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), behavior="isolated")
    tokenizer.decoder = decoders.Fuse()
    return wrap(tokenizer)


def wrap(tokenizer: Tokenizer) -> PreTrainedTokenizerFast:
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token=PAD, bos_token=BOS, eos_token=EOS)
