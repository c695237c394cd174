"""`minitf compare`."""

from minitf_hub.console import say, show
from minitf_hub.errors import UserError
from minitf_hub.formats.output import write_new
from minitf_train.cli.flags import Compare
from minitf_train.doctor.examination import read_run
from minitf_train.lab.comparison import Comparison


def run(options: Compare) -> None:
    if len(options.runs) < 2:
        raise UserError("Name two runs or more, the baseline first: minitf compare runs/translate runs/translate-2")
    comparison = Comparison([read_run(folder) for folder in options.runs])
    show(f"{comparison}\n")
    if options.output:
        write_new(options.output, comparison.render().encode())
    else:
        say("For a page with the curves and the samples, add --output FILE.html.")
