"""What the auditor keeps beside its database: its keys, and the newest head."""

import os
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from taskyard.errors import TaskyardError
from taskyard_auditor.chain import Seal, read_seal


class Folder:
    """The audit's files under `--data`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.database = path / "audit.db"
        self.head = path / "audit.head"
        self.lock = path / "audit.lock"
        self.private_key = path / "keys" / "audit.key"
        self.public_key = path / "keys" / "audit.pub"

    def signing_key(self, *, create: bool) -> Ed25519PrivateKey:
        if not self.private_key.exists():
            if not create:
                message = f"The audit has sealed events, but its key {self.private_key} is gone. Restore that file."
                raise TaskyardError("not_found", message)
            self.private_key.parent.mkdir(mode=0o700, exist_ok=True)
            self.public_key.unlink(missing_ok=True)
            pem = Ed25519PrivateKey.generate().private_bytes(
                serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            )
            _replace(self.private_key, pem, 0o600)
            _sync_folder(self.private_key.parent)
        try:
            key = serialization.load_pem_private_key(self.private_key.read_bytes(), None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise TaskyardError("invalid_input", f"{self.private_key} is not an Ed25519 private key in PEM.")
        if not self.public_key.exists():
            _replace(self.public_key, public_pem(key.public_key()).encode(), 0o644)
        return key

    def read_head(self) -> Seal | None:
        try:
            text = self.head.read_text("ascii", errors="replace")
        except FileNotFoundError:
            return None
        return read_seal(text.strip(), "head", f"The head in {self.head}")

    def write_head(self, head: Seal) -> None:
        """A power cut may bring back the head before this one, which is safe. Only the first must last."""
        _replace(self.head, f"{head.text}\n".encode(), 0o600)
        if head.block == 0:
            _sync_folder(self.path)


def public_pem(key: Ed25519PublicKey) -> str:
    return key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()


def parse_public_key(pem: bytes, source: object) -> Ed25519PublicKey:
    try:
        key = serialization.load_pem_public_key(pem)
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise TaskyardError("conflict", f"{source} is not an Ed25519 public key in PEM, as keys/audit.pub is.")
    return key


def _replace(path: Path, content: bytes, mode: int) -> None:
    """Whoever reads the file, even after a crash, finds the old content or the new."""
    draft = path.with_name(f"{path.name}.new")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def _sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
