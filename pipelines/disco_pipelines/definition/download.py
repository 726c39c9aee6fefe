"""A downloader for pooch that resumes, since one of the files has 92 GB."""

import shutil
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import requests
from tqdm import tqdm

from disco_pipelines.records.documents import Document

_TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 2**16


class HopelessError(Exception):
    """A failure that another try would only repeat."""


class NoRoomError(HopelessError):
    """Nor would another host help."""


class _Version(Document):
    """What the partial file is a part of."""

    url: str
    validator: str


@dataclass(frozen=True)
class Resumable:
    """Gathers the bytes in `partial`, which outlives a failure, and hands the whole on to pooch."""

    partial: Path

    def __call__(self, url: str, output: str, _: object) -> None:
        version = self.partial.with_name(f"{self.partial.name}.json")
        headers = {"Accept-Encoding": "identity"}
        known = _Version.read(version) if version.exists() and self.partial.exists() else None
        if known and known.url == url and known.validator:
            # The last byte is fetched again, so that the range is valid even if the file is whole.
            start = max(0, self.partial.stat().st_size - 1)
            headers |= {"Range": f"bytes={start}-", "If-Range": known.validator}
        with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as reply:
            reply.raise_for_status()
            if reply.headers.get("Content-Type", "").startswith("text/html"):
                raise HopelessError("the host answered with a web page instead of the file")
            self._check_room(reply)
            if reply.status_code != HTTPStatus.PARTIAL_CONTENT:
                start = 0
                self.partial.unlink(missing_ok=True)
                validator = reply.headers.get("ETag") or reply.headers.get("Last-Modified", "")
                _Version(url=url, validator=validator).write(version)
            self._receive(reply, start)
        self.partial.replace(output)
        version.unlink()

    def _check_room(self, reply: requests.Response) -> None:
        coming = int(reply.headers.get("Content-Length", 0))
        if coming > (free := shutil.disk_usage(self.partial.parent).free):
            raise NoRoomError(
                f"it needs {coming / 1e9:,.1f} GB more, and {self.partial.parent} has "
                f"{free / 1e9:,.1f} GB free"
            )

    def _receive(self, reply: requests.Response, start: int) -> None:
        coming = int(reply.headers.get("Content-Length", 0))
        progress = tqdm(initial=start, total=start + coming, unit="B", unit_scale=True)
        with self.partial.open("ab") as file, progress:
            file.truncate(start)
            for chunk in reply.iter_content(_CHUNK_BYTES):
                progress.update(file.write(chunk))
