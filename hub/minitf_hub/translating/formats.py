"""Which files are translated as what. A structured format that we can't write is never run through as lines."""

import re
from collections.abc import Callable
from pathlib import Path

from minitf_hub.errors import UserError
from minitf_hub.files.formats import JSON, OTHER_FORMATS, unpacked_name
from minitf_hub.translating.catalogs import translate_po, translate_xliff
from minitf_hub.translating.document import Document
from minitf_hub.translating.prose import translate_markdown, translate_subtitles
from minitf_hub.translating.sheets import translate_delimited, translate_xlsx

TRANSLATORS: dict[tuple[str, ...], Callable[[Document], bytes]] = {
    (".po", ".pot"): translate_po,
    (".xlf", ".xliff", ".sdlxliff", ".mqxliff"): translate_xliff,
    (".srt",): translate_subtitles,
    (".vtt",): translate_subtitles,
    (".md", ".markdown"): translate_markdown,
    (".csv",): translate_delimited,
    (".tsv",): translate_delimited,
    (".xlsx",): translate_xlsx,
}
STRUCTURED = (
    *OTHER_FORMATS,
    *(".htm", ".html", ".xhtml", ".xml", ".json", ".jsonl", ".ndjson", ".yaml", ".yml", ".toml", ".ini", ".parquet"),
    *(".tmx", ".tbx", ".ts", ".resx", ".properties", ".strings", ".arb", ".ass", ".ssa", ".ttml", ".tex", ".rst"),
    *(".rtf", ".odt", ".odp", ".ppt", ".pptx", ".xlsm", ".epub", ".ipynb"),
)
# How such formats begin, for a pipe or a file of another name.
SIGNATURE = re.compile(
    r"""\s*(?:<\?xml|<!doctype|<html|<xliff|<tmx|WEBVTT|\{\\rtf|\[?\s*\{\s*"[^"\n]*"\s*:"""
    r"""|\d+\s*\n[\d:,]+ --> |(?:\#.*\n\s*)*msgid ")""",
    re.IGNORECASE,
)
KNOWN = (
    "MiniTF translates plain text, and through --input also PO, XLIFF, SRT, WebVTT, Markdown, CSV, TSV and xlsx files."
)


def translator_for(source: Path | None, output: Path | None) -> Callable[[Document], bytes] | None:
    """None for plain lines. The output has the input's format."""
    suffixes = [unpacked_name(path).suffix.lower() if path else "" for path in (source, output)]
    for path, suffix in zip((source, output), suffixes, strict=True):
        if suffix in STRUCTURED and not (path is output and suffix in JSON):
            raise UserError(f"{path}: {suffix} files can't be translated without breaking them. {KNOWN}")
    kind, wanted = (next((group for group in TRANSLATORS if suffix in group), None) for suffix in suffixes)
    if (output and kind != wanted) or (kind == (".xlsx",) and not output):
        raise UserError(
            f"The output has the input's format. Give --output a name that ends in {kind[0] if kind else '.txt'}."
        )
    return TRANSLATORS[kind] if kind else None


def refuse_structure(text: str, name: object) -> None:
    if SIGNATURE.match(text[:4000]):
        raise UserError(f"{name} isn't plain text, and translating it line by line would break it. {KNOWN}")
