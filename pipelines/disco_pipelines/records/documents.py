"""The base class of every stored JSON file, and the hashes by which records refer to things."""

import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel

from disco.errors import InputError
from disco.files import AnyPath, check_format, is_stream, write_whole
from disco_pipelines.records.migrations import upgrade

if TYPE_CHECKING:
    from disco_pipelines.records.storage import Place


class Document(BaseModel):
    """A typed JSON file with a format version. Subclass it, and add fields as for pydantic."""

    format: int = 1

    def write(self, path: AnyPath) -> None:
        """Saves it. A reader sees either the whole file or none."""
        write_whole(path, f"{self.model_dump_json(indent=1)}\n".encode())

    @classmethod
    def read(cls, path: AnyPath) -> Self:
        """Loads it, or raises an error that names the missing or damaged file."""
        if (document := cls.find(path)) is None:
            raise InputError(f"{path} is missing: run `dvc repro`")
        return document

    @classmethod
    def find(cls, path: AnyPath) -> Self | None:
        """As `read`, but returns None if there is no such file."""
        if isinstance(path, Path) and is_stream(path):
            raise InputError(f"{path} is a pipe or a device, where a file should be")
        try:
            content = json.loads(path.read_bytes())
            current = cls.model_fields["format"].default
            if content["format"] != current:
                content = upgrade(cls.__name__, content)
            check_format(path, content["format"], current)
            return cls.model_validate(content)
        except FileNotFoundError:
            return None
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(f"{path} is damaged: delete it, and run `dvc repro`") from error


def digest(*parts: Any) -> str:
    """Returns the SHA-256 of plain values and pydantic models."""
    text = json.dumps(parts, sort_keys=True, default=lambda part: part.model_dump(mode="json"))
    return hashlib.sha256(text.encode()).hexdigest()


def hash_file(path: "Place") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
