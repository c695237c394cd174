"""A checkpoint as opus-mt's are made: Marian with their options, two SentencePiece models and one vocabulary."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sentencepiece
import torch
import tyro
from transformers import MarianConfig, MarianMTModel, MarianTokenizer

from minitf_hub.convert.importing import import_model
from minitf_hub.corpus.pairs import Hints, read_corpus
from minitf_hub.store.weights import load_model


def save_marian(
    folder: Path,
    pairs: Sequence[tuple[str, str]],
    pieces: int,
    width: int,
    steps: int,
    languages: tuple[str, str] = ("zho", "eng"),
    prefixes: Sequence[str] = (),
    **options: Any,
) -> MarianMTModel:
    folder.mkdir(parents=True)
    vocabulary = dict.fromkeys(("</s>", "<unk>", *prefixes))
    for side, texts in zip(("source", "target"), zip(*pairs, strict=True), strict=True):
        with (folder / f"{side}.spm").open("wb") as file:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(texts),
                model_writer=file,
                vocab_size=pieces,
                hard_vocab_limit=False,
                minloglevel=2,
            )
        learned = sentencepiece.SentencePieceProcessor(str(folder / f"{side}.spm"))
        vocabulary |= dict.fromkeys(map(learned.id_to_piece, range(3, len(learned))))
    ids = {token: number for number, token in enumerate([*vocabulary, "<pad>"])}
    (folder / "vocab.json").write_text(json.dumps(ids), encoding="utf-8")
    files = (str(folder / name) for name in ("source.spm", "target.spm", "vocab.json"))
    tokenizer, pad = MarianTokenizer(*files, source_lang=languages[0], target_lang=languages[1]), ids["<pad>"]

    torch.manual_seed(0)
    shape = {"layers": 2, "attention_heads": 4, "ffn_dim": 2 * width}
    settings = {f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in shape.items()}
    settings |= dict(activation_function="swish", scale_embedding=True, max_position_embeddings=128, dropout=0.0)
    settings |= dict(
        pad_token_id=pad, decoder_start_token_id=pad, eos_token_id=0, bos_token_id=0, forced_eos_token_id=0
    )
    model = MarianMTModel(
        MarianConfig(vocab_size=len(ids), decoder_vocab_size=len(ids), d_model=width, **settings | options)
    )
    model.final_logits_bias.normal_(std=0.3)
    model.generation_config.update(bad_words_ids=[[pad]], num_beams=4, max_length=64, renormalize_logits=True)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    for step in range(steps):
        sources, targets = map(list, zip(*(pairs[at] for at in torch.randint(len(pairs), (48,))), strict=True))
        batch = tokenizer(
            sources, text_target=targets, padding=True, truncation=True, max_length=24, return_tensors="pt"
        )
        optimizer.param_groups[0]["lr"] = 3e-3 * min(10 * (step + 1) / steps, 1 - step / steps)
        model(**batch | {"labels": batch["labels"].masked_fill(batch["labels"] == pad, -100)}).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    return model.eval()


def count_same(original: Path, imported: Path, sentences: Sequence[str]) -> tuple[int, int]:
    """For how many sentences the two give the same token ids, and the same output of beam search."""
    sides = []
    for model, tokenizer in (
        (MarianMTModel.from_pretrained(original), MarianTokenizer.from_pretrained(original)),
        ((ours := load_model(str(imported))).model, ours.tokenizer),
    ):
        batches = [
            tokenizer(sentences[at : at + 50], padding=True, return_tensors="pt") for at in range(0, len(sentences), 50)
        ]
        outputs = [row for batch in batches for row in model.generate(**batch).tolist()]
        sides.append((tokenizer(list(sentences))["input_ids"], outputs))
    same_ids, same_outputs = (sum(map(list.__eq__, *both)) for both in zip(*sides, strict=True))
    return same_ids, same_outputs


def main(test: Path, folder: Path = Path("runs/marian"), steps: int = 600) -> None:
    """Train one on Tatoeba, import it, and hold the two against each other on 500 test sentences."""
    save_marian(folder / "original", [pair[:2] for pair in read_corpus(["tatoeba"], Hints()).pairs], 6000, 64, steps)
    difference = import_model(str(folder / "original"), folder / "imported")[1]
    sentences = [pair.source for pair in read_corpus([str(test)], Hints()).pairs[:500]]
    same_ids, same_outputs = count_same(folder / "original", folder / "imported", sentences)
    print(f"Logits within {difference:.0e}. Of {len(sentences)}, the same ids: {same_ids}; output: {same_outputs}.")


if __name__ == "__main__":
    tyro.cli(main)
