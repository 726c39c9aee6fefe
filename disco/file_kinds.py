"""What a file is, by its first bytes, so that a message can name it and no command destroys it."""

import zipfile
from pathlib import Path

TEXT, MODEL, WORKBOOK = "text", "a saved model", "a workbook"
PARQUET, ARRAY, PNG = "a Parquet file", "a NumPy array", "a PNG image"
HTML, ZIP, UTF16 = "a web page, or XML", "a zip archive", "UTF-16 text"

_STARTS: dict[str, bytes | tuple[bytes, ...]] = {
    PARQUET: b"PAR1",
    ARRAY: b"\x93NUMPY",
    PNG: b"\x89PNG",
    WORKBOOK: b"\xd0\xcf\x11\xe0",
    ZIP: b"PK\x03\x04",
    UTF16: (b"\xff\xfe", b"\xfe\xff"),
    HTML: (b"<!doctype", b"<!DOCTYPE", b"<html", b"<?xml", b"<table"),
    "JSON": (b'{"', b"[{", b"{\n", b"[\n", b"{\r", b"[\r"),
    "a JPEG image": b"\xff\xd8\xff",
    "a PDF document": b"%PDF",
    "an HDF5 file": b"\x89HDF",
    "an SQLite database": b"SQLite format",
    "an Arrow or Feather file": b"ARROW1",
    "a Python pickle": (b"\x80\x04\x95", b"\x80\x05\x95"),
    "a gzip file": b"\x1f\x8b",
    "an xz file": b"\xfd7zXZ",
}
_MEMBERS = {
    "about.npy": MODEL,
    "xl/": WORKBOOK,
    "content.xml": WORKBOOK,
    "word/": "a Word document",
}


def kind_of(path: Path) -> str:
    """Says what a file is, by its first bytes, in words that fit after "it is"."""
    with path.open("rb") as file:
        start = file.read(4096)
    other = "a binary file" if b"\0" in start else TEXT
    kind = next((kind for kind, marks in _STARTS.items() if start.startswith(marks)), other)
    if kind == ZIP and zipfile.is_zipfile(path):
        names = members(path)
        for prefix, zipped_kind in _MEMBERS.items():
            if any(name.startswith(prefix) for name in names):
                return zipped_kind
    return kind


def members(archive: Path) -> list[str]:
    """The files in a zip, without those that macOS adds."""
    with zipfile.ZipFile(archive) as zipped:
        return [n for n in zipped.namelist() if not (n.endswith("/") or n.startswith("__MACOSX/"))]
