"""A few pairs with the things that trip readers up, and writers for each format."""

import csv
import io
import json
from pathlib import Path
from xml.sax.saxutils import escape

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from minitf_hub.corpus.pairs import Hints, read_corpus

PAIRS = [
    ("你好，朋友。", "Hello, my friend."),
    ("他说“好”。", '"Fine," he said.'),
    ("这是什么意思？", "What does this mean; do you know?"),
    ("没有", "NA"),
    ("空", "null"),
    ("007", "007"),
    ("我有三本书和一支笔。", "I have three books & a <b>pen</b>."),
    ("今天的天气很好。", "The weather is fine today."),
]
ROWS = [("zh", "en"), *PAIRS]
RECORDS = [{"zh": source, "en": target} for source, target in PAIRS]


def save(name, content, encoding="utf-8"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content.encode(encoding) if isinstance(content, str) else content)
    return name


def read(*sources, **hints):
    return read_corpus(sources, Hints(**hints))


def pairs_of(corpus):
    return [(pair.source, pair.target) for pair in corpus.pairs]


def tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def quoted(rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue()


def json_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def xlsx(*sheets):
    book, data = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(data)
    return data.getvalue()


def parquet(records):
    data = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records), data, compression="zstd")
    return data.getvalue()


def tmx(pairs):
    units = "".join(
        f'<tu><tuv xml:lang="EN-US"><seg>{escape(target)}</seg></tuv>'
        f'<tuv xml:lang="zh-CN"><seg>{escape(source)}</seg></tuv></tu>\n'
        for source, target in pairs
    )
    return f'<?xml version="1.0"?>\n<tmx version="1.4"><header srclang="zh-CN"/><body>\n{units}</body></tmx>'


def xliff(pairs, extra=""):
    units = "".join(
        f'<trans-unit id="{n}"><source>{escape(source)}</source><target>{escape(target)}</target></trans-unit>\n'
        for n, (source, target) in enumerate(pairs)
    )
    return (
        '<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">\n'
        f'<file original="a" source-language="zh" target-language="en"><body>\n{units}{extra}</body></file></xliff>'
    )


def xliff2(pairs):
    units = "".join(
        f'<unit id="{n}"><segment><source>{escape(source)}</source><target>{escape(target)}</target></segment></unit>'
        for n, (source, target) in enumerate(pairs)
    )
    root = '<xliff version="2.0" xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="zh" trgLang="en">'
    return f'{root}<file id="f">{units}</file></xliff>'


def po(pairs, language="en"):
    header = f'msgid ""\nmsgstr ""\n"Content-Type: text/plain; charset=UTF-8\\n"\n"Language: {language}\\n"\n'
    return header + "".join(
        f"\nmsgid {json.dumps(source, ensure_ascii=False)}\nmsgstr {json.dumps(target, ensure_ascii=False)}\n"
        for source, target in pairs
    )
