"""`minitf demo`."""

from minitf_hub import load
from minitf_hub.errors import UserError, require
from minitf_hub.loading import refuse_exports
from minitf_train.cli.flags import Demo


def run(options: Demo) -> None:
    if options.port is not None and not 0 < options.port < 2**16:
        raise UserError(f"--port is {options.port}, but must be from 1 to 65535.")
    require("gradio", "demo")
    from minitf_hub.web.demo import serve

    page, address = serve(refuse_exports(load(options.model, **options.loading()), "demo"), options.port)
    print(f"Open {address} in a browser. Only this machine can reach it. Ctrl-C stops it.", flush=True)
    page.block_thread()
