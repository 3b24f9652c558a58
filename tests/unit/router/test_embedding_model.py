"""Finding, fetching and caching what the router needs to match by meaning."""

import hashlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from taskyard import TaskyardError
from taskyard.config.settings import Settings
from taskyard_embeddings import model_files
from taskyard_embeddings.model_files import MODEL, REVISION, TOKENIZER, WEIGHTS, fetch_model, find_model
from taskyard_router.catalog.vector_store import VectorStore


@pytest.fixture
def requests():
    """The path and the Authorization header of each request that the hub got."""
    return []


@pytest.fixture
def hub(monkeypatch, requests):
    """The files that a hub on loopback serves."""
    files = {WEIGHTS: b"weights" * 1000, TOKENIZER: b"{}"}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append((self.path, self.headers["Authorization"]))
            body = files.get(self.path.removeprefix(f"/{MODEL}/resolve/{REVISION}/")) or b""
            self.send_response(200 if body else 404)
            self.send_header("X-Repo-Commit", REVISION)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", len(body))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_): ...

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)  # It is read once, on import.
        monkeypatch.setattr(model_files, "SHA256", {k: hashlib.sha256(v).hexdigest() for k, v in files.items()})
        yield files
        server.shutdown()


def test_replicas_that_start_together_share_one_download(hub, tmp_path):
    settings = Settings(cache=tmp_path)
    assert find_model(settings) is None
    with ThreadPoolExecutor(4) as pool:
        [folder] = set(pool.map(fetch_model, [settings] * 4))
    assert [file.read_bytes() for file in model_files.model_files(folder)] == list(hub.values())
    assert sum(path.is_file() for path in tmp_path.rglob("*")) == 2
    hub.clear()
    assert find_model(settings) == fetch_model(settings) == folder


@pytest.mark.parametrize(("body", "cause"), [(b"<html>Log in</html>", "checksum"), (None, "HTTP 404")])
def test_a_bad_download_is_not_kept(hub, tmp_path, body, cause):
    hub[WEIGHTS] = body
    with pytest.raises(TaskyardError, match=cause):
        fetch_model(Settings(cache=tmp_path))
    assert find_model(Settings(cache=tmp_path)) is None


def test_the_hub_is_asked_only_for_the_pinned_files_and_gets_no_token(hub, requests, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_made_up")
    fetch_model(Settings(cache=tmp_path))
    assert set(requests) == {(f"/{MODEL}/resolve/{REVISION}/{name}", None) for name in hub}


def test_a_hub_that_is_down_is_named_without_its_password(hub, tmp_path, monkeypatch, capfd):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("HF_ENDPOINT", f"http://user:hunter2@{host}")
        with pytest.raises(TaskyardError, match=f"Cannot download .* from {host}: .*refused") as raised:
            fetch_model(Settings(cache=tmp_path))
    assert "hunter2" not in raised.value.message + capfd.readouterr().err


def test_nothing_is_fetched_when_off_or_offline(hub, tmp_path, monkeypatch):
    with pytest.raises(TaskyardError, match="is off"):
        fetch_model(Settings(cache=tmp_path, embeddings="off"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(TaskyardError, match="HF_HUB_OFFLINE"):
        fetch_model(Settings(cache=tmp_path))
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("weights", [WEIGHTS, "model_quantized.onnx"])
def test_a_named_folder_must_hold_both_files(tmp_path, weights):
    settings = Settings(embeddings=str(tmp_path))
    (tmp_path / weights).parent.mkdir(exist_ok=True)
    (tmp_path / weights).touch()
    with pytest.raises(TaskyardError, match=r"TASKYARD_EMBEDDINGS .* has no tokenizer\.json"):
        find_model(settings)
    (tmp_path / TOKENIZER).touch()
    assert model_files.model_files(find_model(settings))[0] == tmp_path / weights


class CountingModel:
    def __init__(self, digest="a"):
        self.digest = digest
        self.calls = 0

    def encode(self, text):
        self.calls += 1
        return np.full(384, len(text), dtype=np.float32)


def calls_to_learn(cache, digest="a"):
    model = CountingModel(digest)
    store = VectorStore(model, cache)
    assert [store.encode(text)[0] for text in ("a", "bb", "a")] == [1, 2, 1]
    store.save()
    return model.calls


def test_vectors_are_kept_for_each_model(tmp_path):
    assert [calls_to_learn(tmp_path), calls_to_learn(tmp_path), calls_to_learn(tmp_path, "b")] == [2, 0, 2]


@pytest.mark.parametrize("damage", [lambda _: b"", lambda old: old[:-9], lambda old: old[:18] + b"?" + old[19:]])
def test_damaged_vectors_are_worked_out_again(tmp_path, damage):
    calls_to_learn(tmp_path)
    [file] = tmp_path.glob("router/*")
    file.write_bytes(damage(file.read_bytes()))
    assert [calls_to_learn(tmp_path), calls_to_learn(tmp_path)] == [2, 0]


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    assert [calls_to_learn(tmp_path / "file"), calls_to_learn(tmp_path / "file")] == [2, 2]
