"""The forms that a row's or a metric's name takes where not every character is allowed."""

import re

from disco_pipelines.records.hashes import digest

_WORDS = {"@": "at", "%": "percent", "<": "below", ">": "above", "+": "plus", "±": "plus minus"}
_LONGEST_BYTES = 120


def file_name(name: str) -> str:
    """The name itself if a file may have it, and otherwise a readable one that no other shares."""
    plain = re.fullmatch(r"[\w+-]([\w.+ -]*[\w+-])?", name)
    return name if plain and _fits(name) else _spelt_out(name)


def mlflow_key(name: str) -> str:
    """As `file_name`, for a metric in MLflow: `recall@5` is `recall at 5`."""
    worded = _in_words(name).strip()
    plain = all(re.fullmatch(r"[\w-][\w. :-]*", part) for part in worded.split("/"))
    return worded if plain and _fits(worded) else _spelt_out(name)


def _in_words(name: str) -> str:
    return "".join(f" {_WORDS[char]} " if char in _WORDS else char for char in name)


def _fits(name: str) -> bool:
    return len(name.encode()) <= _LONGEST_BYTES


def _spelt_out(name: str) -> str:
    """Its words, and a hash for whatever they leave out."""
    words = "_".join(re.findall(r"\w+(?:\.\w+)*", _in_words(name))) or "name"
    return f"{words.encode()[: _LONGEST_BYTES - 7].decode(errors='ignore')}-{digest(name)[:6]}"
