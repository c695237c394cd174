"""SRT and WebVTT. A library finds the text, and only that text is replaced."""

import re

from minitf_hub.errors import UserError, first_line
from minitf_hub.formats.document import Document, Hidden, note_on, splice, unwrap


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
        document.check_languages(declared[1], None)

    places, sources, at = [], [], 0
    for cue in filter(str.strip, cues):
        start = text.index(cue.strip(), text.index("\n", text.index("-->", at)))
        at = start + len(cue.strip())
        places.append((start, at))
        # A dash starts another speaker's line. Any other line break is only there to fit the screen.
        sources.append("\n".join(unwrap(turn.split("\n")) for turn in re.split(r"\n(?=[-–—]|<v)", cue.strip())))
    hidden = Hidden()
    masked = [re.sub(r"<\d[\d:.]+>", lambda time: hidden.hide(time[0]), source) for source in sources]
    translations = document.translate(masked)
    texts = [
        None
        if each.text == source or not each.text.strip()
        else re.sub(r"\n\s*\n", "\n", hidden.restore(each.text.strip())).replace("-->", "→")
        for source, each in zip(masked, translations, strict=False)
    ]
    if is_vtt:  # it has comments, which SRT hasn't
        texts = [new and f"{new}\n\nNOTE {note_on(each)}" for new, each in zip(texts, translations, strict=True)]
    result = splice(text, places, texts)
    if is_vtt and declared and result != text and len(translations) == len(masked):
        result = result.replace(declared[0], f"Language: {document.languages[1]}", 1)
    return document.encode(result)
