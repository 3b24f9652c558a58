import hashlib
import io
import socket
import sys
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from taskyard import TaskyardError
from taskyard.config.settings import Settings
from taskyard_cli.local.server import debian, nats_server, release
from taskyard_cli.local.server.nats_server import find_nats_server, get_nats_server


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
    monkeypatch.setattr(release, "CHECKSUMS", {release.this_system(): digest})
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder.parent)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(release, "RELEASES", f"http://127.0.0.1:{server.server_port}")
        yield folder
        server.shutdown()


def test_the_setting_comes_first_then_path_then_the_cache(settings, tmp_path):
    assert find_nats_server(settings) is None
    program(settings.cache / "nats-server", script("2.14.0"))
    assert find_nats_server(settings).version == "2.14.0"
    program(tmp_path / "bin" / "nats-server", script("2.16.0"))
    assert find_nats_server(settings).version == "2.16.0"
    named = program(tmp_path / "mine", script("3.0.0"))
    assert find_nats_server(settings.model_copy(update={"nats_server": str(named)})).version == "3.0.0"


def test_one_on_path_that_is_too_old_is_passed_over(settings, tmp_path):
    program(tmp_path / "bin" / "nats-server", script("2.12.4"))
    assert find_nats_server(settings) is None


@pytest.mark.parametrize(
    ("text", "cause"), [(script("2.9.10"), "2.14 or later"), ("#!/bin/sh\n", "not a nats-server"), ("?", "Cannot run")]
)
def test_a_wrong_setting_is_an_error(tmp_path, text, cause):
    with pytest.raises(TaskyardError, match=f"TASKYARD_NATS_SERVER.*{cause}"):
        find_nats_server(Settings(nats_server=str(program(tmp_path / "mine", text))))


def test_the_official_release_is_fetched_once_and_replaces_an_old_one(settings, published):
    program(settings.cache / "nats-server", script("2.9.10"))
    said = []
    for _ in range(2):
        assert get_nats_server(settings, said.append).version == "2.15.1"
    assert said == ["Fetching nats-server, once, from the official release..."]
    assert list(settings.cache.iterdir()) == [settings.cache / "nats-server"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / release.archive_name()).write_bytes(b"other"), "not the pinned"),
        (lambda folder: release.CHECKSUMS.clear(), "No build is pinned"),
        (lambda folder: (folder / release.archive_name()).unlink(), "Cannot download"),
    ],
)
def test_a_release_that_cannot_be_verified_is_not_kept(settings, published, damage, cause):
    damage(published)
    with pytest.raises(TaskyardError, match=cause):
        get_nats_server(settings, print)
    assert list(settings.cache.iterdir()) == []


@pytest.fixture
def package(tmp_path, published, monkeypatch):
    """The release is out of reach, and apt gives a package whose program leaves a mark when it is run."""
    (published / release.archive_name()).unlink()
    content = f"{script('2.15.1')}: > {tmp_path}/ran\n"
    (tmp_path / "package").write_text(content)
    apt = f"""#!/bin/sh
        case "$*" in
            *indextargets*) echo http://127.0.0.1:1/debian bookworm main ;;
            *download*nats-server={debian.VERSION}) /bin/cp {tmp_path}/package nats-server_1.deb ;;
        esac
    """
    program(tmp_path / "bin" / "apt-get", apt)
    unpack = '#!/bin/sh\n/bin/mkdir -p "$3/usr/sbin" && /bin/cp "$2" "$3/usr/sbin/nats-server"\n'
    program(tmp_path / "bin" / "dpkg-deb", unpack)
    monkeypatch.setattr(debian, "CHECKSUMS", {release.this_system(): hashlib.sha256(content.encode()).hexdigest()})
    return tmp_path / "package"


def test_debian_s_package_stands_in_for_a_release_that_is_out_of_reach(settings, package, tmp_path):
    said = []
    assert get_nats_server(settings, said.append).version == "2.15.1"
    assert ["Debian" in line for line in said] == [False, True]
    assert (tmp_path / "ran").exists()


def test_a_package_with_another_checksum_is_never_run(settings, package, tmp_path):
    package.write_text(f"{package.read_text()}\n")
    with pytest.raises(TaskyardError, match=r"Debian's package.*not the pinned"):
        get_nats_server(settings, print)
    assert not (tmp_path / "ran").exists()
    assert list(settings.cache.iterdir()) == []


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux can reserve a port.")
def test_a_reserved_port_is_kept_while_its_server_is_down():
    with nats_server.reserved_port() as port:
        for _ in range(2):
            with socket.socket() as stranger, pytest.raises(OSError, match="in use"):
                stranger.bind((nats_server.HOST, port))
            socket.create_server((nats_server.HOST, port)).close()
