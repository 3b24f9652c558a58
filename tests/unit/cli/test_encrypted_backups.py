"""Backups as age files."""

import errno
import io
import random
import tempfile
import tracemalloc
import zipfile

import msgspec
import pyrage
import pytest
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from taskyard import TaskyardError
from taskyard_cli.admin.backups import encryption
from taskyard_cli.admin.backups.archive import CONTENTS, Contents, reading, writing

BODY = random.Random(1).randbytes(200_000)


def new_key(path):
    key = pyrage.x25519.Identity.generate()
    path.write_text(f"# public key: {key.to_public()}\r\n{key}\r\n")
    return key


def back_up(path, *recipients, copies=1):
    with writing(str(path), [str(each) for each in recipients]) as archive:
        with archive.open("part", "w", force_zip64=True) as file:
            for _ in range(copies):
                file.write(BODY)
        archive.writestr(CONTENTS, msgspec.json.encode(Contents(release="1", taken_at="now")))
    return path


def part_of(path, *identity_files):
    with reading(str(path), [str(each) for each in identity_files]) as (archive, _):
        return archive.read("part")


def test_any_one_recipient_opens_it_and_a_plain_backup_needs_none(tmp_path):
    age, ssh = new_key(tmp_path / "age"), Ed25519PrivateKey.generate()
    private = ssh.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, forms.NoEncryption())
    (tmp_path / "ssh").write_bytes(private)
    public = ssh.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH).decode()

    backup = back_up(tmp_path / "b", age.to_public(), f"{public} ann@example\n")

    assert part_of(backup, tmp_path / "age") == part_of(backup, tmp_path / "ssh") == BODY
    assert zipfile.ZipFile(io.BytesIO(pyrage.decrypt(backup.read_bytes(), [age]))).read("part") == BODY
    plain = back_up(tmp_path / "plain")
    assert part_of(plain) == part_of(plain, tmp_path / "age") == BODY


def test_a_wrong_key_and_a_damaged_file_are_told_apart(tmp_path):
    key, other = tmp_path / "key", tmp_path / "other"
    new_key(other)
    backup = back_up(tmp_path / "b", new_key(key).to_public())
    for keys, cause in [
        ([], "with --identity"),
        ([other], "not encrypted to any key"),
        ([backup], "not an identity file"),
        ([tmp_path / "none"], "cannot be read"),
    ]:
        with pytest.raises(TaskyardError, match=cause):
            part_of(backup, *keys)
    whole = backup.read_bytes()
    payload = whole.index(b"\n", whole.index(b"\n--- ") + 1) + 17
    cuts = [whole[:size] for size in (10, 40, payload - 8, payload, payload + 65_552, len(whole) - 1)]
    for damaged in (*cuts, whole + b"x", whole[:9000] + bytes([whole[9000] ^ 1]) + whole[9001:]):
        backup.write_bytes(damaged)
        with pytest.raises(TaskyardError, match=r"cut short or damaged.*Nothing was restored"):
            part_of(backup, key)


def test_a_bad_recipient_makes_no_file_and_is_not_shown(tmp_path):
    for text in (str(pyrage.x25519.Identity.generate()), "age1nope", "ssh-rsa nope", "keys.txt", " " * 3):
        with pytest.raises(TaskyardError, match="--encrypt-to is") as raised:
            back_up(tmp_path / "b", text)
        assert text not in raised.value.message
    assert list(tmp_path.iterdir()) == []


def test_nothing_plain_reaches_the_disk_and_memory_stays_bounded(tmp_path, monkeypatch):
    key = new_key(tmp_path / "key")
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: (tmp_path / "scratch").open("w+b"))
    tracemalloc.start()
    try:
        backup = back_up(tmp_path / "b", key.to_public(), copies=60)
        with reading(str(backup), [str(tmp_path / "key")]):
            _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak < 30 * len(BODY)
    assert (tmp_path / "scratch").stat().st_size > 60 * len(BODY)
    assert not any(CONTENTS.encode() in path.read_bytes() for path in tmp_path.iterdir())


@pytest.mark.parametrize("room", [0, 100_000, len(BODY) * 5])
def test_a_full_disk_is_reported_as_itself(room):
    class Small(io.BytesIO):
        def write(self, data):
            if self.tell() + len(data) > room:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    recipient = pyrage.x25519.Identity.generate().to_public()
    with pytest.raises(OSError, match="No space"), encryption.encrypting(Small(), [recipient]) as pipe:
        pipe.write(BODY * 5)
