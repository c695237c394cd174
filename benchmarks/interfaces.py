"""Each thing that a user calls, on a small and a large input, beside its floor: the least that the same work takes.

All run in this process, after their imports. benchmarks/startup.py times those.
"""

import csv
import io
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from html import escape
from pathlib import Path

import openpyxl
import torch
import transformers
import tyro

from benchmarks.running import beside_floor, print_table, take_turns
from minitf_hub import load
from minitf_hub.corpus.pairs import Hints, Pair, read_corpus
from minitf_hub.formats.output import write_tsv
from minitf_train import cli

Job = Callable[[], object]
Case = tuple[str, Job, str, Job]  # what is called, and its floor

SIZES = {"small": 5, "large": 500}  # sentences
SMALL_ROUNDS = 5  # one pause of the garbage collector takes as long as a small job
XLIFF = (
    '<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">'
    '<file source-language="zh" target-language="en">'
)
LAYOUTS = {  # a beginning, each sentence, and an end
    "txt": ("", "{text}\n", ""),
    "md": ("", "{text}\n\n", ""),
    "html": ("<html><body>", "<p>{escaped}</p>\n", "</body></html>"),
    "po": ('msgid ""\nmsgstr "Language: en\\n"\n\n', 'msgctxt "{number}"\nmsgid {quoted}\nmsgstr ""\n\n', ""),
    "xlf": (
        f"{XLIFF}<body>",
        '<trans-unit id="{number}"><source>{escaped}</source></trans-unit>',
        "</body></file></xliff>",
    ),
    "srt": ("", "{number}\n00:00:01,000 --> 00:00:02,000\n{text}\n\n", ""),
    "vtt": ("WEBVTT\n\n", "00:00:01.000 --> 00:00:02.000\n{escaped}\n\n", ""),
    "csv": ("zh,en\n", "{cell},\n", ""),
}


def main(model: str, test: Path, original: str, rounds: int = 1, only: str = "") -> None:
    """`model` translates Chinese to English. `original` is a checkpoint to import, such as openai-community/gpt2."""
    pairs = list(read_corpus([str(test)], Hints(), "test").pairs)
    rows: dict[str, dict[str, object]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        minitf("import", original, folder / "lm")
        for size, count in SIZES.items():
            cases = [*translating(model, pairs[:count], folder), *writing(folder / "lm", original, count)]
            is_small = size == "small"
            cases += () if is_small else converting(model, original, folder)
            for name, job, floor_name, floor in cases:
                if only in name:
                    seconds, least = take_turns([job, floor], SMALL_ROUNDS if is_small else rounds, warm_up=is_small)
                    row = rows.setdefault(name, {"what": name, "floor": floor_name, **dict.fromkeys(SIZES, "")})
                    row[size] = beside_floor(seconds, least)
    print_table(list(rows.values()))


def minitf(*arguments: object) -> None:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as errors:
        status = cli.main(list(map(str, arguments)))
    if status:
        raise SystemExit(errors.getvalue())


def into_new(output: Path, *arguments: object) -> Job:
    """Commands never overwrite, so what one has written is removed."""

    def job() -> None:
        minitf(*arguments)
        shutil.rmtree(output) if output.is_dir() else output.unlink()

    return job


def translating(model: str, pairs: list[Pair], folder: Path) -> Iterator[Case]:
    sources = [pair.source for pair in pairs]
    translator = load(model)
    pipeline = transformers.pipeline("translation", model=model, trust_remote_code=True)
    in_memory = partial(translator.translate, sources)

    def plain_generate() -> None:
        ordered = sorted(sources, key=len)
        for at in range(0, len(ordered), 64):
            translator.model.generate(**translator.tokenizer(ordered[at : at + 64], padding=True, return_tensors="pt"))

    yield "`load().translate`", in_memory, "a plain `generate` of sorted batches", plain_generate
    yield "The pipeline", partial(pipeline, sources), "`load().translate`", in_memory
    terms = {f"术语{number}": f"term {number}" for number in range(50_000)}
    yield "With 50,000 terms", partial(in_memory, glossary=terms), "the same without them", in_memory
    for suffix in (*LAYOUTS, "xlsx"):
        given, output = write_document(folder / f"in.{suffix}", sources), folder / f"out.{suffix}"
        job = into_new(output, "translate", model, "--input", given, "--output", output)
        yield f"`translate`, {suffix}", job, "loading and `translate`", lambda: load(model).translate(sources)

    text = sources[0] if len(sources) == SIZES["small"] else "".join(sources[:20])
    yield (
        "`explain`, as a page",
        lambda: translator.explain(text).as_html(),
        "`translate`",
        partial(translator.translate, text),
    )

    file = folder / f"{len(pairs)}.tsv"
    write_tsv(file, [(f"{pair.source}{copy}", f"{pair.target} {copy}") for copy in range(200) for pair in pairs])
    yield (
        "`data`",
        partial(minitf, "data", file),
        "`csv.reader`",
        lambda: list(csv.reader(io.StringIO(file.read_text("utf-8")), "excel-tab")),
    )


def write_document(path: Path, sources: list[str]) -> Path:
    if path.suffix == ".xlsx":
        workbook = openpyxl.Workbook()
        for row in [("zh", "en"), *zip(sources)]:
            workbook.active.append(row)
        workbook.save(path)
        return path
    beginning, each, end = LAYOUTS[path.suffix[1:]]
    body = (
        each.format(
            number=number,
            text=text,
            escaped=escape(text, quote=False),
            quoted=json.dumps(text, ensure_ascii=False),
            cell='"' + text.replace('"', '""') + '"',
        )
        for number, text in enumerate(sources, 1)
    )
    path.write_text(beginning + "".join(body) + end, encoding="utf-8")
    return path


def writing(folder: Path, original: str, count: int) -> Iterator[Case]:
    ours, theirs = load(folder), transformers.AutoModelForCausalLM.from_pretrained(original, dtype=torch.float32)
    ours.add_chat_template()
    ours.model.generation_config.min_new_tokens = most = min(count, 100)
    text = "Tell me about the history of Rome."
    chat = ours.tokenizer.apply_chat_template(
        [{"role": "user", "content": text}], add_generation_prompt=True, return_tensors="pt"
    )
    for name, call, inputs in (
        ("generate", ours.generate, ours.tokenizer(text, return_tensors="pt")),
        ("chat", ours.chat, chat),
    ):
        floor = partial(theirs.generate, **inputs, do_sample=False, min_new_tokens=most, max_new_tokens=most)
        yield f"`{name}`", partial(call, text, temperature=0, max_new_tokens=most), "the original's `generate`", floor


def converting(model: str, original: str, folder: Path) -> Iterator[Case]:
    def load_and_save(name: str) -> None:
        transformers.AutoModel.from_pretrained(name, dtype=torch.float32).save_pretrained(folder / "copy")

    output = folder / "converted"
    floor = "loading and saving"
    yield "`import`", into_new(output, "import", original, output), floor, partial(load_and_save, original)
    export = into_new(output, "export", model, output, "--format", "ctranslate2")
    yield "`export`, to CTranslate2", export, floor, partial(load_and_save, model)


if __name__ == "__main__":
    tyro.cli(main)
