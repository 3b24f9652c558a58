"""Finding this user's running meshes."""

import stat

import pytest

from taskyard.bus.local import direct_url, local_data, local_token, recorded


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("url", ["nats://127.0.0.1:4222", "127.0.0.1:4222", " nats://127.0.0.1/ "])
def test_a_mesh_is_found_only_while_it_runs(home, url):
    assert (local_token(url), local_data(url)) == (None, None)
    with recorded(4222, home / "data", "secret"):
        assert (local_token(url), local_data(url)) == ("secret", home / "data")
    assert (local_token(url), local_data(url)) == (None, None)


@pytest.mark.parametrize(
    "url",
    [
        "nats://127.0.0.1:422",
        "nats://127.0.0.1:42220",
        "nats://127.0.0.2:4222",
        "nats://[::1]:4222",
        "nats://localhost:4222",
        "nats://127.0.0.1.example.org:4222",
        "nats://127.0.0.1:4222@example.org",
        "nats://127.0.0.1:4222,nats://example.org:4222",
    ],
)
def test_a_token_is_for_its_own_address_alone(home, url):
    with recorded(4222, home, "secret"):
        assert local_token(url) is None


def test_localhost_is_dialled_by_number_when_the_mesh_is_ours(home):
    assert direct_url("nats://localhost:5000") == "nats://localhost:5000"
    with recorded(5000, home, None):
        assert direct_url("nats://LOCALHOST:5000") == "nats://127.0.0.1:5000"
        assert (local_token("nats://127.0.0.1:5000"), local_data("nats://localhost:5000")) == (None, home)


def test_a_record_is_private_and_one_left_behind_is_ignored_and_removed(home):
    with recorded(5000, home, "secret"):
        (record,) = home.rglob("*.json")
        assert [stat.S_IMODE(path.stat().st_mode) for path in (record, record.parent)] == [0o600, 0o700]
        content = record.read_bytes()
    record.touch(0o600)
    record.write_bytes(content)
    assert local_token("nats://127.0.0.1:5000") is None
    with recorded(5001, home, "other"):
        assert not record.exists()
