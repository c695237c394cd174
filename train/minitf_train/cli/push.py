"""`minitf push`."""

from pathlib import Path

from minitf_hub.push import push
from minitf_train.cli.flags import Push


def run(options: Push) -> None:
    address = push(Path(options.model), options.repo, options.public, options.base, options.trust_remote_code)
    print(f"Uploaded to {address}")
