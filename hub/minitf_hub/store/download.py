"""Finding a model's folder, on the disk or on the Hub."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import constants, snapshot_download
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, LocalEntryNotFoundError

from minitf_hub.errors import UserError, in_full
from minitf_hub.remote import reachable, unreachable
from minitf_hub.store.layout import check_model_name


def find_folder(
    name: str, revision: str | None = None, weights: bool = True, code: bool = False, more: Sequence[str] = ()
) -> tuple[Path, str | None]:
    """The folder that holds a model and, if `name` is a Hub id, the commit that was fetched."""
    path = Path(name).expanduser()
    if path.is_dir():
        return path.resolve(), None
    check_model_name(name)

    online = reachable()
    try:
        patterns = ["*.json", "*.jinja", "README.md", *more]
        if weights:
            patterns += ["*.safetensors", "model.bin"]  # the latter is CTranslate2's
        if code:
            patterns.append("*.py")
        twins = ["consolidated*", "original/*"]  # the same weights again, in their maker's own format
        choice: dict[str, Any] = {"allow_patterns": patterns, "ignore_patterns": twins, "local_files_only": not online}
        folder = Path(snapshot_download(name, revision=revision, **choice))
    except GatedRepoError:
        raise UserError(
            f"{name} is gated. Accept its terms at {constants.ENDPOINT}/{name}, with the account of `hf auth login`."
        ) from None
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        if not online:
            raise unreachable(f"{name} isn't a folder here") from None
        raise UserError(
            f"{name} is neither a folder nor a Hub model that you can read ({in_full(error)}). "
            "For a private one, log in first: hf auth login"
        ) from None
    return folder, folder.name
