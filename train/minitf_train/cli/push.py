"""`minitf push`."""

from pathlib import Path

from minitf_hub import load
from minitf_hub.errors import UserError
from minitf_hub.store.push import push
from minitf_train.cli.flags import Push


def run(options: Push) -> None:
    folder = Path(options.model)
    if not folder.is_dir():
        raise UserError(f"{folder}: no such folder.")
    # What doesn't load isn't uploaded.
    loaded = load(folder, base=options.base, device="cpu", trust_remote_code=options.trust_remote_code)
    print(f"Uploaded to {push(loaded.saved, folder, options.repo, options.public, options.base)}")
