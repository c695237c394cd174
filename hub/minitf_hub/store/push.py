"""Uploading a model or an adapter to the Hub, in one commit."""

import json
from fnmatch import fnmatch
from itertools import starmap
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, RepositoryNotFoundError
from huggingface_hub.utils import validate_repo_id
from transformers.dynamic_module_utils import get_relative_import_files

import modeling_minitf
from minitf_hub.errors import UserError, command, in_full
from minitf_hub.formats.text_files import read_json
from minitf_hub.remote import reachable, unreachable
from minitf_hub.store.card import THIS_FOLDER, make_card, read_card
from minitf_hub.store.layout import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    BASE_RECORD,
    CARD_FILE,
    CHAT_TEMPLATE,
    CTRANSLATE2_CONFIG,
)
from minitf_hub.store.saved_model import SavedModel
from modeling_minitf.text_dictionary import DICTIONARY_FILE, Dictionary

# Only what is listed leaves the machine. Checkpoints, logs, the recipe and anything else in the folder stay.
SHARED = (
    *("config.json", "generation_config.json", "model.safetensors", "model-*-of-*.safetensors"),
    *("model.safetensors.index.json", ADAPTER_WEIGHTS, BASE_RECORD),
    *("tokenizer.json", "source_tokenizer.json", "tokenizer_config.json", CHAT_TEMPLATE, DICTIONARY_FILE),
    *(CTRANSLATE2_CONFIG, "model.bin", "vocabulary.json", "s*_vocabulary.json", "target_vocabulary.json"),
    *(path.name for path in Path(modeling_minitf.__file__).parent.glob("[!_]*.py")),
)


def check_destination(repo: str, public: bool) -> str:
    """Check the name, the login and who would see the model, and create nothing. Returns the repo's full id."""
    try:
        validate_repo_id(repo)
    except HFValidationError:
        raise UserError(
            f"{repo!r} isn't a repo name. Write name or owner/name, in letters, digits, '-', '_' and '.'."
        ) from None
    if not get_token():
        raise UserError("You aren't logged in to the Hub. Run `hf auth login`, or set HF_TOKEN.")
    if not reachable():
        raise unreachable("Nothing was uploaded")
    try:
        account = HfApi().whoami()
    except HfHubHTTPError as error:
        if error.response.status_code not in (401, 403):
            raise UserError(f"The Hub can't check your login: {in_full(error)}. Check HF_ENDPOINT.") from None
        raise UserError("The Hub refused your token. Run `hf auth login` with a token that may write.") from None
    owners = [account["name"], *(organisation["name"] for organisation in account.get("orgs", []))]
    owner, _, name = repo.rpartition("/")
    if owner and owner.casefold() not in map(str.casefold, owners):
        raise UserError(f"You can't write to {owner} on the Hub. Your login covers: {', '.join(owners)}.")
    owner = owner or account["name"]
    token = account.get("auth", {}).get("accessToken", {})
    scopes = token.get("fineGrained", {}).get("scoped", [])
    writable = {each["entity"].get("name", "").casefold() for each in scopes if "repo.write" in each["permissions"]}
    in_scope = not writable.isdisjoint([owner.casefold(), f"{owner}/{name}".casefold()])
    if token.get("role") == "read" or (token.get("role") == "fineGrained" and not in_scope):
        raise UserError(f"Your Hub token may only read {owner}/{name}. Run `hf auth login` with one that may write.")
    refuse_to_publish(f"{owner}/{name}", public)
    return f"{owner}/{name}"


def refuse_to_publish(repo: str, public: bool) -> None:
    """Only --public lets a model into a public repo."""
    if public:
        return
    try:
        private = HfApi().model_info(repo).private
    except RepositoryNotFoundError:
        return
    except HfHubHTTPError as error:
        raise UserError(f"The Hub doesn't say whether {repo} is private: {in_full(error)}.") from None
    if not private:
        raise UserError(
            f"{repo} exists and is public, so nothing was uploaded. To publish the model, add --public. To keep it "
            "private, name another repo."
        )


def local_base_error(base: str, flag: str) -> UserError:
    return UserError(
        f"The adapter's base model, {base}, is only on this machine, so nobody else could load the adapter. "
        f"Push it first ({command('minitf', 'push', base, 'OWNER/BASE')}) and name it with {flag} OWNER/BASE. "
        "Or merge the two with `minitf export --format merged`, and push the merged model."
    )


def push(loaded: SavedModel, folder: Path, repo: str, public: bool = False, base: str | None = None) -> str:
    """Returns the repo's address. `folder` and `base` are as the user named them. A private repo stays private."""
    if loaded.base and not loaded.base.revision:
        raise local_base_error(loaded.base.name, "--base")

    flags = ["--public"] if public else []
    if base:
        flags += ["--base", base]
    again = command("minitf", "push", folder, repo, *flags)
    safe = f"The model is safe in {folder}. To try again:\n  {again}"
    try:
        repo = check_destination(repo, public)
        api = HfApi()
        url = api.create_repo(repo, private=not public, exist_ok=True)
        other_kind = "config.json" if loaded.base else ADAPTER_CONFIG
        if other_kind in (present := api.list_repo_files(repo)):
            raise UserError(f"{repo} has a {other_kind}, and a repo can't hold both a model and an adapter.")
        files = contents(loaded, repo)
        ours = [name for name in present if "/" not in name and any(fnmatch(name, pattern) for pattern in SHARED)]
        stale = [CommitOperationDelete(name) for name in ours if name not in files]
        api.create_commit(
            repo, [*stale, *starmap(CommitOperationAdd, files.items())], commit_message="Upload with MiniTF"
        )
        private = api.model_info(repo).private
    except UserError as error:
        raise UserError(f"{error}\n{safe}") from None
    except Exception as error:  # the HTTP library, and so its errors, differ between versions of huggingface_hub
        raise UserError(f"The upload to {repo} failed: {in_full(error)}.\n{safe}") from None
    return f"{url} ({'private' if private else 'public'})"


def model_code(folder: Path) -> list[Path]:
    """An edited model may have files that ours hasn't."""
    main = folder / "modeling_minitf.py"
    return list(map(Path, get_relative_import_files(main))) if main.exists() else []


def contents(loaded: SavedModel, repo: str) -> dict[str, Path | bytes]:
    """The files to upload. The card and an adapter's config name Hub ids where the folder's own have paths."""
    folder = loaded.folder
    files: dict[str, Path | bytes] = {path.name: path for pattern in SHARED for path in folder.glob(pattern)}
    files |= {path.name: path for path in model_code(folder)}
    if DICTIONARY_FILE in files:  # the folder's own may count the rare words of private sentences
        files[DICTIONARY_FILE] = Dictionary.read(folder / DICTIONARY_FILE).to_json()
    card = read_card(folder)
    if card is None or ("minitf" not in (card.data.get("tags") or []) and loaded.base):
        card = make_card(loaded, None, loaded.base).render()  # plain peft's blank card names the base by its path
    card.text = card.text.replace(THIS_FOLDER, f'model_id = "{repo}"')
    if base := loaded.base:
        card.data["base_model"] = base.name
        config = read_json(folder / ADAPTER_CONFIG) | {"base_model_name_or_path": base.name, "revision": base.revision}
        files[ADAPTER_CONFIG] = json.dumps(config, indent=2).encode()
    return files | {CARD_FILE: str(card).encode()}
