"""The key that signs tokens: a PKCS #8 file under the data folder, made on first start."""

import contextlib
import os
import tempfile
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from taskyard.errors import TaskyardError


def load_key(data: Path) -> Ed25519PrivateKey:
    path = data / "keys" / "token.key"
    try:
        if not path.exists():
            _create(path)
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except (OSError, ValueError, TypeError) as error:
        raise TaskyardError("invalid_input", f"Cannot use the token key {path}: {error}") from None
    if not isinstance(key, Ed25519PrivateKey):
        raise TaskyardError("invalid_input", f"The token key {path} is not an Ed25519 key.")
    return key


def _create(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    pem = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    # A link appears whole or not at all, and fails if another replica was first.
    with tempfile.NamedTemporaryFile(dir=path.parent) as draft, contextlib.suppress(FileExistsError):
        draft.write(pem)
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, path)
