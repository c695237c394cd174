"""`minitf explain`."""

import io

from minitf_hub import load
from minitf_hub.apps.drawing import draw_attention
from minitf_hub.errors import UserError
from minitf_hub.formats.output import write_new
from minitf_train.cli import from_argument
from minitf_train.cli.flags import Explain

FORMATS = (".png", ".svg", ".pdf")


def run(options: Explain) -> None:
    if options.output.suffix.lower() not in FORMATS:
        raise UserError(f"--output {options.output} should end in one of {' '.join(FORMATS)}.")
    trace = load(options.model, **options.loading()).explain(from_argument(options.text))
    chosen = [each for each in trace.maps if options.kind in (None, each.kind)]
    chosen = [each for each in chosen if not options.layers or each.layer in options.layers]
    if not chosen:
        raise UserError(f"The model has no such layer. It has: {', '.join(each.title for each in trace.maps)}.")
    picture = io.BytesIO()
    draw_attention(chosen).savefig(picture, format=options.output.suffix[1:].lower())
    write_new(options.output, picture.getvalue())
    print(
        f"Drew {len(chosen)} layer(s) in {options.output}. Each row of a square is a token, and shows where it looks."
    )
