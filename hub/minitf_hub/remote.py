"""Reaching the Hugging Face Hub, or finding out quickly that it can't be reached."""

from huggingface_hub import HfApi, constants, get_session

from minitf_hub.errors import UserError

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
