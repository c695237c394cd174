"""A Marian translator, such as Helsinki-NLP's opus-mt models, as our model and tokenizer."""

import re
import warnings
from copy import deepcopy
from functools import reduce
from pathlib import Path
from typing import Any

import transformers
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import PreTrainedModel

from minitf_hub.errors import UserError, require
from minitf_hub.languages import SIDES, from_flag, language_declared, same_language
from minitf_hub.store.download import find_folder
from minitf_hub.store.saved_model import SavedModel
from minitf_hub.store.weights import load_weights
from modeling_minitf import MiniTFConfig, MiniTFForConditionalGeneration, MiniTFTokenizer
from modeling_minitf.text_protected import script_of

ACTIVATIONS = {"swish": "silu", "silu": "silu", "relu": "relu", "gelu": "gelu"}
NAMES = {  # Marian's, and ours
    "model.": "",
    "out_proj": "o_proj",
    "self_attn_layer_norm": "input_layernorm",
    "encoder_attn_layer_norm": "cross_attn_layernorm",
    "encoder_attn": "cross_attn",
    "final_layer_norm": "post_attention_layernorm",
    "fc1": "mlp.up_proj",
    "fc2": "mlp.down_proj",
}
FOREIGN = -1e4  # for each character of the other language's tokens, which are in the same vocabulary


def lacking_for_marian(folder: Path, stored: dict[str, Any]) -> dict[str, bool]:
    return {
        f"activation_function {stored.get('activation_function')!r}": stored.get("activation_function", "gelu")
        not in ACTIVATIONS,
        **{
            f"a different {name} in the encoder and the decoder": stored.get(f"encoder_{name}")
            != stored.get(f"decoder_{name}")
            for name in ("attention_heads", "ffn_dim")
        },
        **{
            name: bool(stored.get(name)) for name in ("normalize_before", "normalize_embedding", "add_final_layer_norm")
        },
        "separate_vocabs": (folder / "target_vocab.json").exists(),
    }


def convert_marian(name: str, target_lang: str | None = None) -> tuple[SavedModel, PreTrainedModel]:
    """The original with our tokenizer, and the same as our model."""
    source, revision = find_folder(name, more=["*.spm"])
    if pickled := not any(source.glob("*.safetensors")):
        source, revision = find_folder(name, revision, more=["*.spm", "pytorch_model.bin"])
    tokenizer, theirs = (
        convert_tokenizer(name, source, target_lang),
        load_weights(transformers.MarianMTModel, name, source, pickled),
    )
    original = theirs.config
    config = MiniTFConfig(
        vocab_size=theirs.lm_head.out_features,
        source_vocab_size=original.vocab_size,
        hidden_size=original.d_model,
        intermediate_size=original.encoder_ffn_dim,
        num_attention_heads=original.encoder_attention_heads,
        activation=ACTIVATIONS[original.activation_function],
        **dict(positions="sinusoidal", norm="layernorm", norm_placement="post", bias=True, output_bias=True),
        **{key: getattr(original, key) for key in ("encoder_layers", "decoder_layers", "max_position_embeddings")},
        **{key: getattr(original, key) for key in ("scale_embedding", "tie_word_embeddings", "dropout")},
        **{key: getattr(original, key) for key in ("pad_token_id", "eos_token_id", "decoder_start_token_id")},
        bos_token_id=original.decoder_start_token_id,
    )
    weights = {"lm_head.bias": theirs.final_logits_bias[0]}
    for key, weight in theirs.state_dict().items():
        if not re.search("embed_positions|shared|final_logits_bias", key):
            weights[reduce(lambda key, names: key.replace(*names), NAMES.items(), key)] = weight
    ours = MiniTFForConditionalGeneration(config).eval()
    ours.load_state_dict(weights)
    ours.generation_config = deepcopy(theirs.generation_config)
    ours.generation_config._from_model_config = False
    ours.generation_config.max_length = ours.generation_config.max_length or config.max_position_embeddings
    tokenizer.model_max_length = config.max_position_embeddings
    tokenizer.bos_token = tokenizer.convert_ids_to_tokens(config.decoder_start_token_id)
    return SavedModel(theirs, tokenizer, name, source, revision), ours


def convert_tokenizer(name: str, folder: Path, wanted: str | None) -> MiniTFTokenizer:
    for library in ("sentencepiece", "google.protobuf"):
        require(library, "marian")
    from transformers.convert_slow_tokenizer import import_protobuf

    for file in ("source.spm", "target.spm", "vocab.json", "tokenizer_config.json"):
        if not (folder / file).exists():
            raise UserError(f"{name} has no {file}, which a Marian tokenizer needs.")
    with warnings.catch_warnings(action="ignore"):  # it recommends sacremoses, and then doesn't use it
        theirs = transformers.MarianTokenizer.from_pretrained(folder)
    sides = [import_protobuf().ModelProto.FromString((folder / f"{side}.spm").read_bytes()) for side in SIDES]
    if any(side.trainer_spec.model_type != 1 for side in sides):
        raise UserError(f"{name} uses what MiniTF doesn't implement: a SentencePiece model other than unigram.")
    source_lang = language_declared(theirs.source_lang or "") or "und"
    target_lang, prefix = choose_target(name, theirs, wanted)
    ours = MiniTFTokenizer(
        source_object=unigram(sides[0], theirs, prefix),
        tokenizer_object=unigram(sides[1], theirs, ""),
        source_lang=source_lang,
        target_lang=target_lang,
        script=script_of(piece.piece for piece in sides[0].pieces),
        **{f"{role}_token": getattr(theirs, f"{role}_token") for role in ("pad", "eos", "unk")},
        bos_token=theirs.pad_token,
    )
    for side, key in zip(sides, ("text", "text_target"), strict=True):
        pieces = [piece.piece for piece in side.pieces if piece.type == 1 and piece.piece in theirs.encoder]
        texts = [" ".join(pieces[start::997][:12]).replace("▁", "") + " Ａ１  2." for start in range(200)]
        prefixed = [f"{prefix} {text}" for text in texts] if prefix and key == "text" else texts
        if ours(**{key: texts})["input_ids"] != theirs(**{key: prefixed})["input_ids"]:
            raise UserError(f"{name}: the converted tokenizer gives other ids than Marian's, so nothing was written.")
    return ours


def choose_target(name: str, theirs: Any, wanted: str | None) -> tuple[str, str]:
    """The target language, and the token that asks for it, such as >>cmn_Hans<<, if the model takes one."""
    codes = [token[2:-2] for token in theirs.encoder if re.fullmatch(">>.+<<", token)]
    own = language_declared(theirs.target_lang or "") or "und"
    language = from_flag("--target-lang", wanted) or own
    if not codes:
        if own != "und" and not same_language(language, own):
            raise UserError(f"{name} translates into {own} only, so --target-lang can't be {wanted}.")
        return language, ""
    if wanted in codes:
        return language, f">>{wanted}<<"
    if len(codes) == 1 and not wanted:
        return language_declared(codes[0]) or own, f">>{codes[0]}<<"

    fitting = [code for code in codes if same_language(language_declared(code) or "mul", language)]
    if not fitting or language in ("und", "mul"):
        raise UserError(
            f"{name} has several target languages. Choose one with --target-lang: {', '.join(sorted(codes))}."
        )
    best = max(fitting, key=lambda code: (language_declared(code) == language and "-" in language, "_" in code))
    return language, f">>{best}<<"


def unigram(side: Any, theirs: Any, prefix: str) -> Tokenizer:
    """One side's SentencePiece model, numbered as in Marian's vocabulary. It begins each text with the `prefix`."""
    scores = {piece.piece: piece.score for piece in side.pieces if piece.type in (1, 4)}
    tokens = [
        (token, scores.get(token, FOREIGN * len(token) + 1)) for token in sorted(theirs.encoder, key=theirs.encoder.get)
    ]
    tokenizer = Tokenizer(models.Unigram(tokens, theirs.unk_token_id))
    table = side.normalizer_spec.precompiled_charsmap
    folding = [normalizers.Precompiled(table)] if table else []
    # SentencePiece makes one piece of a run of unknown characters. Marian looks that up, and else has one <unk> for it.
    known = {piece for piece in scores if len(piece) == 1} | {" "}
    unknown, foreign = f"[^{re.escape(''.join(sorted(known)))}]", filter(known.isdisjoint, theirs.encoder)
    run = f"(?<!{unknown})(?={unknown}{{2}})(?!(?:{'|'.join(map(re.escape, foreign))})(?!{unknown})){unknown}+"
    spaces = [normalizers.Strip(), normalizers.Replace(Regex(" {2,}"), " ")]
    tokenizer.normalizer = normalizers.Sequence([*folding, *spaces, normalizers.Replace(Regex(run), "\ufdd0")])
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    template = f"{prefix} $A {theirs.eos_token}".split()
    special = [(token, theirs.encoder[token]) for token in template if token != "$A"]
    tokenizer.post_processor = processors.TemplateProcessing(single=template, special_tokens=special)
    return tokenizer
