"""What a translator keeps: numbers, printf placeholders and a glossary's terms. And what `generate` alone scores."""

import random
import re
import time
from collections import Counter
from pathlib import Path

import tyro
from sacrebleu.metrics import CHRF

from benchmarks.running import print_table
from minitf_hub.corpus.pairs import Hints, read_corpus
from minitf_hub.inference.loading import load_translator
from minitf_hub.inference.translator import Translator
from minitf_train.tasks.translation.scoring import score_translations
from modeling_minitf.text_translation import Translation, batches

NUMBER = re.compile(r"(?<![\d.,])(?:\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d+\.\d+|\d{3,})(?![.,]?\d|[万亿千百多]| [万亿])")
PRINTF = re.compile(r"%(?:\d+\$)?[-+0#]*(?:\d+|\*)?(?:\.(?:\d+|\*))?(?:hh|ll|[hlLzjt])?[a-zA-Z%]")
COUNT = re.compile(
    r"(?<![\d.,:第期周週几幾一二两兩三四五六七八九十百千万])(?:\d+|[二两兩三四五六七八九十百千]+)"
    r"(?=[个個本只张張名天年岁歲人次页頁米元]|美元|公里|分[钟鐘]|小[时時])"
)
TERMS = 50


def main(model: str, test: tuple[Path, ...]) -> None:
    """Numbers and placeholders are counted by patterns of this file's own, and not by the code under test."""
    translator, rows = load_translator(model), []
    for file in test:
        pairs = read_corpus([str(file)], Hints(translator.languages), "test").pairs
        sources, started = [pair.source for pair in pairs], time.perf_counter()
        translations = translator.translate(sources)
        seconds, scores = time.perf_counter() - started, score_translations(pairs, translations, translator.tokenizer)
        plain = score_translations(pairs, plain_generate(translator, sources), translator.tokenizer)
        numbered = [(numbers(a), b) for a, b in zip(sources, translations, strict=True) if numbers(a)]
        printed = [(PRINTF.findall(a), b) for a, b in zip(sources, translations, strict=True) if PRINTF.search(a)]
        rows.append(
            {
                "test": file.name,
                "BLEU / chrF": "{bleu:.1f} / {chrf:.1f}".format(**scores),
                "plain generate": "{bleu:.1f} / {chrf:.1f}".format(**plain),
                "lines a second": f"{len(pairs) / seconds:.0f}",
                "lines with their numbers": f"{sum(a <= numbers(b.text) for a, b in numbered)} of {len(numbered)}",
                "of those, in parts": sum(b.in_parts for _, b in numbered),
                "printf sequences right": f"{sum(a == PRINTF.findall(b.text) for a, b in printed)} of {len(printed)}",
                "terms used": terms_used(translator, sources),
                "numbers that plain generate copies": numbers_copied(translator, sources),
                **lines_to_check(translations, [pair.target for pair in pairs]),
            }
        )
    print_table(rows)


def numbers(text: str) -> Counter[str]:
    """Decimals, and numbers of three digits or more."""
    return Counter(number.replace(",", "") for number in NUMBER.findall(text))


def plain_generate(translator: Translator, sources: list[str]) -> list[Translation]:
    tokenizer, texts = translator.tokenizer, {}
    for batch in batches({source: tokenizer.encode(source, truncation=True) for source in sources}):
        ids = translator.model.generate(**tokenizer(batch, padding=True, truncation=True, return_tensors="pt"))
        texts |= zip(batch, tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True)
    return [Translation(texts[source].strip()) for source in sources]


def numbers_copied(translator: Translator, sources: list[str]) -> str:
    """Sentences that count something get a random number of one to five digits in place of their own."""
    rng = random.Random(0)
    counting = [source for source in sources if len(source) <= 25 and len(COUNT.findall(source)) == 1]
    wanted = [str(rng.randrange(max(2, 10 ** (at % 5)), 10 ** (at % 5 + 1))) for at in range(5 * len(counting))]
    swapped = [COUNT.sub(number, counting[at // 5]) for at, number in enumerate(wanted)]
    outputs = plain_generate(translator, swapped)
    words = dict(zip("23456789", ("two", "three", "four", "five", "six", "seven", "eight", "nine"), strict=True))
    found = [re.findall(r"\d+|[a-z]+", each.text.lower().replace(",", "")) for each in outputs]
    kept = sum(number in own or words.get(number) in own for number, own in zip(wanted, found, strict=True))
    return f"{kept} of {len(wanted)}"


def lines_to_check(translations: list[Translation], references: list[str]) -> dict[str, str]:
    chrf = CHRF()
    pairs = zip(translations, references, strict=True)
    bad = [each for each, reference in pairs if chrf.sentence_score(each.text, [reference]).score < 25]
    return {
        "to check": f"{sum(each.to_check for each in translations)} of {len(translations)}",
        "bad ones among them": f"{sum(each.to_check for each in bad)} of {len(bad)}",
    }


def terms_used(translator: Translator, sources: list[str]) -> str:
    """The sources' commonest two-character runs or long words get made-up translations."""
    pattern = re.compile(r"[一-鿿]{2}|(?<![^ ])[a-z]{6,}(?![^ ])")
    common = Counter(
        term for source in sources for term in pattern.findall(source) if source.isascii() == term.isascii()
    )
    terms: list[str] = []
    for term, _ in common.most_common():
        if len(terms) < TERMS and (term.isascii() or not set(term) & set("".join(terms))):  # so that none overlap
            terms.append(term)
    glossary = {term: f"Term{chr(65 + at // 26)}{chr(97 + at % 26)}" for at, term in enumerate(terms)}
    cases = [(source, {glossary[term] for term in pattern.findall(source) if term in glossary}) for source in sources]
    cases = [case for case in cases if case[1]][:500]
    translations = translator.translate([source for source, _ in cases], glossary=glossary)
    used = sum(term in each.text for (_, wanted), each in zip(cases, translations, strict=True) for term in wanted)
    return f"{used} of {sum(len(wanted) for _, wanted in cases)}"


if __name__ == "__main__":
    tyro.cli(main)
