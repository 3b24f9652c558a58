"""A local mesh's data folder."""

import shutil
import stat
from types import SimpleNamespace

import pytest

from taskyard import TaskyardError
from taskyard.config.settings import MIB
from taskyard_cli.local.data_folder import make_private, mesh_token, store_limit, streams_in_account


def store(data, account, size=1):
    block = data / "nats" / "jetstream" / account / "streams" / "S" / "1.blk"
    block.parent.mkdir(parents=True)
    block.write_bytes(bytes(size))
    return block


@pytest.mark.parametrize("free", [0, MIB, 1000 * MIB])
def test_the_store_s_limit_covers_what_it_holds_and_leaves_some_of_the_disk(tmp_path, monkeypatch, free):
    store(tmp_path, "TASKYARD", 3 * MIB)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    assert free / 2 <= store_limit(tmp_path) - 3 * MIB <= free * 0.8


def test_files_that_are_not_the_mesh_s_keep_their_modes(tmp_path):
    block, own = store(tmp_path, "TASKYARD"), tmp_path / "site" / "index.html"
    own.parent.mkdir()
    own.touch()
    own.chmod(0o644)
    (block.parent / "link").symlink_to(own)
    make_private(tmp_path)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (block, block.parent, own)] == [0o600, 0o700, 0o644]


@pytest.mark.parametrize("content", [b"", b"short\n", b'"} no_auth_user: "anyone-at-all', b"\xff" * 48])
def test_a_damaged_token_is_replaced(tmp_path, content):
    (tmp_path / "token").touch(0o600)
    (tmp_path / "token").write_bytes(content)
    token = mesh_token(tmp_path)
    assert (len(token), mesh_token(tmp_path)) == (48, token)


@pytest.mark.parametrize("private", [False, True])
def test_streams_under_both_accounts_are_refused_and_kept(tmp_path, private):
    blocks = [store(tmp_path, account) for account in ("TASKYARD", "$G")]
    with pytest.raises(TaskyardError, match="both hold streams"), streams_in_account(tmp_path, private=private):
        pass
    assert all(block.exists() for block in blocks)
