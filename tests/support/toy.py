"""A toy corpus, and tiny random models."""

import itertools
import random

import torch

from modeling_minitf import MiniTFConfig, MiniTFForCausalLM, MiniTFForConditionalGeneration, MiniTFLMConfig

SUBJECTS = {"我": "I", "你": "You", "我们": "We", "他们": "They", "学生": "The students", "老师": "The teachers"}
VERBS = {"买": "buy", "卖": "sell", "看": "see", "画": "draw", "找": "seek"}
OBJECTS = {"书": "the book", "鱼": "the fish", "马": "the horse", "花": "the flower", "车": "the car", "茶": "tea"}
TIMES = {"": "", "今天": " today", "明天": " tomorrow", "每年": " every year"}


def toy_pairs():
    """720 sentences whose words change order in translation."""
    parts = itertools.product(SUBJECTS, TIMES, VERBS, OBJECTS)
    pairs = [(f"{s}{t}{v}{o}。", f"{SUBJECTS[s]} {VERBS[v]} {OBJECTS[o]}{TIMES[t]}.") for s, t, v, o in parts]
    random.Random(0).shuffle(pairs)
    return pairs


def counted_pairs():
    rng = random.Random(0)
    parts = [(s, v, rng.randrange(2, 999)) for s in SUBJECTS for v in VERBS for _ in range(5)]
    return [(f"{s}{v}{count}本书。", f"{SUBJECTS[s]} {VERBS[v]} {count} books.") for s, v, count in parts]


def tagged_pairs():
    """Some objects are in italics. No sentence has both "you" and "see", so that a test can ask for one."""
    parts = [(s, v, o) for s, v, o in itertools.product(SUBJECTS, VERBS, OBJECTS) if s + v != "你看"]
    return [(f"{s}{v}<i>{o}</i>。", f"{SUBJECTS[s]} {VERBS[v]} <i>{OBJECTS[o]}</i>.") for s, v, o in parts]


def toy_text():
    """The toy language's English side, a sentence a paragraph."""
    return "".join(f"{english}\n\n" for _, english in toy_pairs())


def toy_instructions():
    """The answer is the question's first word."""
    return [(english, f"{english.split()[0]}.") for _, english in toy_pairs()]


def write_pairs(path, pairs):
    path.write_text("".join(f"{source}\t{target}\n" for source, target in pairs), encoding="utf-8")
    return path


# Each value of each option appears at least once, beside different values of the others.
OPTIONS = {
    "llama": {},
    "textbook": dict(
        positions="learned",
        norm="layernorm",
        norm_placement="post",
        activation="relu",
        bias=True,
        tie_word_embeddings=False,
    ),
    "sinusoidal-gqa": dict(
        positions="sinusoidal", norm="layernorm", activation="gelu", num_key_value_heads=2, scale_embedding=True
    ),
    "window-mqa": dict(sliding_window=3, num_key_value_heads=1, qk_norm=True, norm_placement="post"),
    "window-learned": dict(sliding_window=4, positions="learned", bias=True, dropout=0.2, attention_dropout=0.2),
}
VOCAB = 40


def shake_norms_and_biases(model):
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.data += 0.2 * torch.randn_like(weight)


def tiny_model(form, **options):
    """Weights large enough, and norms and biases random enough, that any mistake shows in the logits."""
    torch.manual_seed(0)
    shared = dict(
        vocab_size=VOCAB, hidden_size=32, intermediate_size=48, max_position_embeddings=32, initializer_range=0.2
    )
    if form == "lm":
        model = MiniTFForCausalLM(MiniTFLMConfig(**{**shared, "num_hidden_layers": 2, **options}))
    else:
        depths = dict(source_vocab_size=VOCAB + 10, encoder_layers=3, decoder_layers=2)
        model = MiniTFForConditionalGeneration(MiniTFConfig(**{**shared, **depths, **options}))
    shake_norms_and_biases(model)
    return model.eval()


def tokens(*shape, seed=0):
    return torch.randint(3, VOCAB, shape, generator=torch.Generator().manual_seed(seed))


def inputs_for(model, written):
    """The arguments that make either form read `written` in its causal stack."""
    if model.config.is_encoder_decoder:
        return {"input_ids": tokens(len(written), 9, seed=1), "decoder_input_ids": written}
    return {"input_ids": written}


def save_llama(folder, kind, **options):
    """A tiny random checkpoint of transformers' own, with a tokenizer."""
    from transformers import AutoConfig, AutoModelForCausalLM

    from minitf_train.data.vocabulary import train_bpe

    torch.manual_seed(0)
    tokenizer = train_bpe([toy_text()], 300)
    shape = dict(
        hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=2
    )
    rest = dict(max_position_embeddings=64, initializer_range=0.2, bos_token_id=1, eos_token_id=2, pad_token_id=0)
    config = AutoConfig.for_model(kind, vocab_size=len(tokenizer), **shape, **rest, **options)
    model = AutoModelForCausalLM.from_config(config).eval()
    shake_norms_and_biases(model)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model


def save_gpt2(folder, **options):
    """The same for GPT-2."""
    from transformers import GPT2Config, GPT2LMHeadModel

    from minitf_train.data.vocabulary import train_bpe

    torch.manual_seed(0)
    tokenizer = train_bpe([toy_text()], 300)
    shape = dict(n_embd=32, n_layer=2, n_head=4, n_positions=64, initializer_range=0.2, bos_token_id=2, eos_token_id=2)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=len(tokenizer), **shape, **options)).eval()
    shake_norms_and_biases(model)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model
