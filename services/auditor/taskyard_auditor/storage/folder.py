"""What the auditor keeps beside its database: its keys, and the newest head."""

from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from taskyard.config.settings import Settings
from taskyard.contract.errors import TaskyardError
from taskyard.security.keys import AUDIT_KEY, create_key, read_key, sync_folder, write_whole
from taskyard_auditor.chain.seals import Seal, read_seal
from taskyard_auditor.storage.postgres import PostgresServer


class AuditFolder:
    """The audit's files under `--data`. The events are in the SQLite file `database`, or else on `server`."""

    def __init__(self, path: Path, server: PostgresServer | None = None) -> None:
        self.path = path
        self.server = server
        self.database = path / "audit.db"
        self.head = path / "audit.head"
        self.lock = path / "audit.lock"
        self.private_key = path / AUDIT_KEY
        self.public_key = path / "keys" / "audit.pub"

    @classmethod
    def of(cls, settings: Settings, path: Path | None = None) -> "AuditFolder":
        url = settings.audit_database
        return cls(path or settings.data, PostgresServer(url, settings.lease_seconds) if url else None)

    @property
    def database_name(self) -> str:
        return str(self.server or self.database)

    def signing_key(self, *, create: bool) -> Ed25519PrivateKey:
        if not self.private_key.exists():
            if not create and self.server:
                message = f"{self.server} holds a signed audit, but there is no key at {self.private_key}."
                raise TaskyardError("not_found", f"{message} Replicas share one key: copy it from the first.")
            if not create:
                message = f"The audit has sealed events, but its key {self.private_key} is gone. Restore that file."
                raise TaskyardError("not_found", message)
            create_key(self.private_key)
        return read_key(self.private_key)

    def write_public_key(self, key: Ed25519PublicKey) -> None:
        pem = public_pem(key).encode()
        if not self.public_key.exists() or self.public_key.read_bytes().split() != pem.split():
            write_whole(self.public_key, pem, mode=0o644)

    def read_head(self) -> Seal | None:
        try:
            text = self.head.read_text("ascii", errors="replace")
        except FileNotFoundError:
            return None
        return read_seal(text.strip(), "head", f"The head in {self.head}")

    def write_head(self, head: Seal) -> None:
        """Replace the head file. Only its creation is synced: a power cut may bring back an older head, safely."""
        first = not self.head.exists()
        write_whole(self.head, f"{head.text}\n".encode())
        if first:
            sync_folder(self.path)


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
