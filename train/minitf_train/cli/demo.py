"""`minitf demo`."""

from minitf_hub import load
from minitf_hub.errors import UserError, require
from minitf_train.cli.flags import Demo


def run(options: Demo) -> None:
    if options.port is not None and not 0 < options.port < 2**16:
        raise UserError(f"--port is {options.port}, but must be from 1 to 65535.")
    require("gradio", "demo")
    from minitf_hub.apps.demo import serve

    loaded = load(options.model, **options.loading())
    loaded.saved.refuse_if_exported("demo")
    page, address = serve(loaded, options.port)
    print(f"Open {address} in a browser. Only this machine can reach it. Ctrl-C stops it.", flush=True)
    page.block_thread()
