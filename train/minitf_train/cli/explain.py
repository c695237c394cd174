"""`minitf explain`."""

import io
from collections.abc import Sequence

from minitf_hub import load
from minitf_hub.console import show
from minitf_hub.errors import UserError
from minitf_hub.formats.output import write_new
from minitf_hub.trace.records import AttentionMap
from minitf_train.cli import from_argument
from minitf_train.cli.flags import Explain

FORMATS = (".html", ".png", ".svg", ".pdf")


def run(options: Explain) -> None:
    suffix = options.output.suffix.lower() if options.output else ""
    if options.output and suffix not in FORMATS:
        raise UserError(f"--output {options.output} should end in one of {' '.join(FORMATS)}.")
    trace = load(options.model, **options.loading()).explain(from_argument(options.text))
    chosen = trace.maps_in(options.layers, options.kind)
    if not chosen:
        raise UserError(f"The model has no such layer. It has: {', '.join(each.title for each in trace.maps)}.")

    if not options.output:
        show(f"{trace.as_text(options.layers, options.kind)}\n")
    elif suffix == ".html":
        print(f"Open {write_new(options.output, trace.as_html().encode())} in a browser. It needs no other file.")
    else:
        written = write_new(options.output, picture_of(chosen, suffix))
        print(f"Drew {len(chosen)} layer(s) in {written}. Each row of a square is a token, and shows where it looks.")


def picture_of(maps: Sequence[AttentionMap], suffix: str) -> bytes:
    from minitf_hub.trace.picture import draw_attention

    picture = io.BytesIO()
    draw_attention(maps).savefig(picture, format=suffix[1:])
    return picture.getvalue()
