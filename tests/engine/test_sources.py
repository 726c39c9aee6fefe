import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from disco.errors import InputError
from disco_pipelines.engine import sources
from disco_pipelines.engine.sources import Download, Source, fetch, hash_source

CONTENT = b"0123456789" * 1000

pytestmark = pytest.mark.usefixtures("params")


@pytest.fixture
def replies():
    """What the server does wrong, request by request. After these it answers well."""
    return []


@pytest.fixture
def source(replies, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            fault = replies.pop(0) if replies else None
            body = b"<html>Sign in</html>" if fault == "web page" else CONTENT
            self.send_response(503 if fault == "busy" else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:5000] if fault == "cut off" else body)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/file"
        yield Source("set", {"in/file": Download(url, hashlib.sha256(CONTENT).hexdigest())})
        server.shutdown()


@pytest.fixture
def local(tmp_path, monkeypatch):
    monkeypatch.setenv("DISCO_DATA", "my data")
    path = tmp_path / "my data/set/in/file"
    path.parent.mkdir(parents=True)
    path.write_bytes(CONTENT)
    return path


def test_a_download_is_retried_and_then_kept(source, replies, capsys):
    replies += ["cut off", "busy"]
    before = hash_source(source)
    assert (fetch(source) / "in/file").read_bytes() == CONTENT
    assert "100%" in capsys.readouterr().err
    replies.append("busy")
    fetch(source)
    assert replies == ["busy"]
    assert hash_source(source) == before


@pytest.mark.parametrize(
    ("fault", "cause"), [("cut off", "IncompleteRead"), ("web page", "checksum")]
)
def test_a_bad_download_leaves_no_file(source, replies, tmp_path, monkeypatch, fault, cause):
    monkeypatch.setattr(sources, "_RETRIES", 1)
    replies += [fault] * 2
    with pytest.raises(InputError, match=rf"in 2 tries: .*{cause}.*DISCO_DATA/set/in/file"):
        fetch(source)
    assert not any(path.is_file() for path in (tmp_path / ".disco").rglob("*"))


def test_a_damaged_download_is_fetched_again(source):
    path = fetch(source) / "in/file"
    path.write_bytes(CONTENT[:-1])
    fetch(source)
    assert path.read_bytes() == CONTENT


def test_local_data_is_read_in_place_with_the_same_hash(source, replies, local, monkeypatch):
    replies.append("busy")
    assert fetch(source) / "in/file" == local
    assert replies == ["busy"]
    in_place = hash_source(source)
    monkeypatch.delenv("DISCO_DATA")
    assert hash_source(source) == in_place


def test_a_file_is_read_again_only_once_it_has_changed(source, local, monkeypatch, capsys):
    read, hash_file = [], sources.hash_file
    monkeypatch.setattr(sources, "hash_file", lambda path: read.append(path) or hash_file(path))
    before = hash_source(source)
    assert hash_source(source) == before
    assert read == [local]
    local.with_name("new").write_bytes(CONTENT[::-1])
    local.with_name("new").replace(local)
    assert hash_source(source) != before
    assert "differs from the published file" in capsys.readouterr().err


def test_missing_data_is_named(source, local, monkeypatch):
    local.unlink()
    with pytest.raises(InputError, match="in/file is missing"):
        fetch(source)
    with pytest.raises(InputError, match=r"big is not in DISCO_DATA\. Ask for it"):
        fetch(Source("big", patterns=("*.zip",), advice="Ask for it."))
    monkeypatch.setenv("DISCO_DATA", "nowhere")
    with pytest.raises(InputError, match="DISCO_DATA is nowhere, which is not a folder"):
        fetch(source)
