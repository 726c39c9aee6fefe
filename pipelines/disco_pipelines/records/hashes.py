"""SHA-256 hashes of values and files."""

import hashlib
import json
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from disco_pipelines.records.storage import Place


def digest(*parts: Any) -> str:
    """A hash of plain values and settings."""
    text = json.dumps(parts, sort_keys=True, default=lambda part: part.model_dump(mode="json"))
    return hashlib.sha256(text.encode()).hexdigest()


def hash_file(path: "Place") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
