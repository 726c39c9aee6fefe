"""Files that Hugging Face hosts. Its library decides where they lie, and whether to connect."""

from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import HTTPError

from disco.errors import InputError
from disco_pipelines.records.hashes import hash_file


def cached(repository: str, name: str) -> str | None:
    """The file's path in the cache, if it is there. This makes no connection."""
    found = huggingface_hub.try_to_load_from_cache(repository, name)
    return found if isinstance(found, str) else None


def fetch(repository: str, name: str, sha256: str | None, advice: str) -> Path:
    """The folder in the cache that holds the verified file under `name`."""
    try:
        path = Path(cached(repository, name) or huggingface_hub.hf_hub_download(repository, name))
    except (OSError, HTTPError) as error:
        offline = "it is not in the cache, and HF_HUB_OFFLINE is set."
        cause = offline if huggingface_hub.is_offline_mode() else " ".join(str(error).split())
        raise InputError(
            f"Cannot get {name} of {repository} from Hugging Face: {cause}\n{advice}"
        ) from error
    if hash_file(path) != sha256:
        raise InputError(
            f"{path} does not have the pinned checksum. "
            f"To fetch it again: hf download {repository} {name} --force-download\n{advice}"
        )
    return path.parents[name.count("/")]
