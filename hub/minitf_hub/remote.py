"""Reaching the Hugging Face Hub, or finding out quickly that it can't be reached."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, constants, get_session, snapshot_download
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, LocalEntryNotFoundError

from minitf_hub.errors import UserError, in_full
from minitf_hub.layout import check_model_name

PROBE_SECONDS = 5


def reachable() -> bool:
    """Where the Hub is blocked, packets vanish, and the client's own retries would take minutes."""
    try:
        get_session().head(constants.ENDPOINT, timeout=PROBE_SECONDS, follow_redirects=False)
    except Exception:  # the HTTP library, and so its errors, differ between versions of huggingface_hub
        return False
    return True


def unreachable(context: str) -> UserError:
    why = "HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else f"{constants.ENDPOINT} doesn't answer"
    return UserError(
        f"{context}, and the Hub can't be reached: {why}. Check the network, or set HF_ENDPOINT to a mirror of the Hub."
    )


def is_public(repo: str, kind: str) -> bool:
    """A private repo's name is private too. So is one that can't be checked."""
    try:
        return reachable() and HfApi().repo_info(repo, repo_type=kind).private is False
    except Exception:
        return False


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
        patterns = ["*.json", "*.jinja", "README.md", *["*.safetensors", "model.bin"] * weights]  # .bin: CTranslate2's
        patterns += [*more, *["*.py"] * code]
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
