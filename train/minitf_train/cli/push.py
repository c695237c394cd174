"""`minitf push`."""

from pathlib import Path

from minitf_hub.push import push
from minitf_train.cli.flags import Push


def run(options: Push) -> None:
    print(f"Uploaded to {push(Path(options.model), options.repo, options.public, options.base)}")
