"""SRT and WebVTT. A library finds the text, and only that text is replaced."""

import re

from minitf_hub.errors import UserError, first_line
from minitf_hub.formats.document import Document, note_on, splice, unwrap


def translate_subtitles(document: Document) -> bytes:
    import srt
    import webvtt

    text, is_vtt = document.text, document.suffix == ".vtt"
    try:
        cues = (
            [cue.raw_text for cue in webvtt.from_string(text).captions]
            if is_vtt
            else [cue.content for cue in srt.parse(text)]
        )
    except (srt.SRTParseError, webvtt.errors.MalformedFileError, webvtt.errors.MalformedCaptionError) as error:
        raise UserError(f"{document.name} isn't a valid subtitle file: {first_line(error)}.") from None
    if is_vtt and (declared := re.search(r"^Language: *(\S+)", text.partition("\n\n")[0], re.MULTILINE)):
        document.check_languages(declared[1], None, cues)

    places, sources, at = [], [], 0
    for cue in filter(str.strip, cues):
        start = text.index(cue.strip(), text.index("\n", text.index("-->", at)))
        at = start + len(cue.strip())
        places.append((start, at))
        sources.append("\n".join(map(unwrap, turns_in(cue, document))))
    translations = document.translate(sources)
    texts = [
        None
        if each.text == source or not each.text.strip()
        else re.sub(r"\n\s*\n", "\n", each.text.strip()).replace("-->", "→")
        for source, each in zip(sources, translations, strict=False)
    ]
    if is_vtt:  # it has comments, which SRT hasn't
        texts = [new and f"{new}\n\nNOTE {note_on(each)}" for new, each in zip(texts, translations, strict=True)]
    result = splice(text, places, texts)
    if is_vtt and declared and result != text and len(translations) == len(sources):
        result = result.replace(declared[0], f"Language: {document.languages[1]}", 1)
    return document.encode(result)


def turns_in(cue: str, document: Document) -> list[list[str]]:
    """A dash starts another speaker's line, and a line in another script is no part of its neighbour's sentence.

    Any other line break is only there to fit the screen.
    """
    turns: list[list[str]] = []
    was_source = False
    for line in cue.strip().split("\n"):
        is_source = bool(document.letters.search(re.sub(r"<[^<>]*>|\{\\[^{}]*\}", "", line)))
        if is_source and was_source and not re.match(r"[-–—]|<v", line):
            turns[-1].append(line)
        else:
            turns.append([line])
        was_source = is_source
    return turns
