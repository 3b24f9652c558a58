import hashlib
import io
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from taskyard import TaskyardError
from taskyard.settings import Settings
from taskyard_cli.runner import debian, nats_server, release
from taskyard_cli.runner.nats_server import find_nats_server, get_nats_server


def script(version):
    return f"#!/bin/sh\necho nats-server: v{version}\n"


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """A machine with no nats-server, and no apt."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(nats_server, "DEBIAN_PROGRAM", str(tmp_path / "sbin" / "nats-server"))
    return Settings(cache=tmp_path / "cache")


@pytest.fixture
def published(tmp_path, monkeypatch):
    """The folder of a release, served on loopback."""
    folder = tmp_path / "releases" / release.VERSION
    folder.mkdir(parents=True)
    body = script("2.15.1").encode()
    member = tarfile.TarInfo("nats-server-v2/nats-server")
    member.size = len(body)
    with tarfile.open(folder / release.archive_name(), "w:gz") as archive:
        archive.addfile(member, io.BytesIO(body))
    digest = hashlib.sha256((folder / release.archive_name()).read_bytes()).hexdigest()
    (folder / "SHA256SUMS").write_text(f"{'0' * 64}  other.tar.gz\n{digest}  {release.archive_name()}\n")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder.parent)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(release, "RELEASES", f"http://127.0.0.1:{server.server_port}")
        yield folder
        server.shutdown()


def test_the_setting_comes_first_then_path_then_the_cache(settings, tmp_path):
    assert find_nats_server(settings) is None
    program(settings.cache / "nats-server", script("2.9.10"))
    assert find_nats_server(settings).version == "2.9.10"
    program(tmp_path / "bin" / "nats-server", script("2.10.0"))
    assert find_nats_server(settings).version == "2.10.0"
    named = program(tmp_path / "mine", script("3.0.0"))
    assert find_nats_server(settings.model_copy(update={"nats_server": str(named)})).version == "3.0.0"


def test_one_on_path_that_is_too_old_is_passed_over(settings, tmp_path):
    program(tmp_path / "bin" / "nats-server", script("2.8.4"))
    assert find_nats_server(settings) is None


@pytest.mark.parametrize(
    ("text", "cause"), [(script("2.8.4"), "2.9 or later"), ("#!/bin/sh\n", "not a nats-server"), ("?", "Cannot run")]
)
def test_a_wrong_setting_is_an_error(tmp_path, text, cause):
    with pytest.raises(TaskyardError, match=f"TASKYARD_NATS_SERVER.*{cause}"):
        find_nats_server(Settings(nats_server=str(program(tmp_path / "mine", text))))


def test_the_official_release_is_fetched_once(settings, published):
    said = []
    for _ in range(2):
        assert get_nats_server(settings, said.append).version == "2.15.1"
    assert said == ["Fetching nats-server, once, from the official release..."]
    assert list(settings.cache.iterdir()) == [settings.cache / "nats-server"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / release.archive_name()).write_bytes(b"other"), "not the published"),
        (lambda folder: (folder / "SHA256SUMS").write_text(""), "no build for this system"),
        (lambda folder: (folder / "SHA256SUMS").unlink(), "Cannot download"),
    ],
)
def test_a_release_that_cannot_be_verified_is_not_kept(settings, published, damage, cause):
    damage(published)
    with pytest.raises(TaskyardError, match=cause):
        get_nats_server(settings, print)
    assert list(settings.cache.iterdir()) == []


def test_the_release_stands_in_when_apt_fails(settings, published, tmp_path):
    for name in ("apt-get", "dpkg-deb"):
        program(tmp_path / "bin" / name, "#!/bin/sh\nexit 100\n")
    assert debian.has_apt()
    said = []
    assert get_nats_server(settings, said.append).version == "2.15.1"
    assert ["package" in line for line in said] == [True, False]
