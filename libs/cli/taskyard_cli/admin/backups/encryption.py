"""Encrypts a backup as an age file while it is written, and reads one back with no plain copy on disk."""

import contextlib
import io
import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, NoReturn

import pyrage
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from taskyard import TaskyardError
from taskyard.config.files import decode_text

_BEGINNINGS = (b"age-encryption.org/", b"-----BEGIN AGE ENCRYPTED FILE-----")
_MOST_IDENTITY_BYTES = 1024 * 1024
_BLOCK = 16


class WrongKeyError(Exception):
    """None of the identities opens the file."""


def _refuse(message: str) -> NoReturn:
    raise TaskyardError("invalid_input", message) from None


def recipients_of(texts: Sequence[str]) -> list[Any]:
    """No error shows a text, since a private key may have been given by mistake."""
    found = []
    for number, text in enumerate((text.strip() for text in texts), 1):
        which = f"--encrypt-to number {number}" if len(texts) > 1 else "--encrypt-to"
        if "AGE-SECRET-KEY-" in text.upper() or "PRIVATE KEY" in text:
            _refuse(f"{which} is a private key. Give the public one, which `age-keygen -y FILE` prints.")
        if len(text.splitlines()) > 1:
            _refuse(f"{which} has several lines. Give the option once for each recipient.")
        try:
            found.append((pyrage.ssh if text.startswith("ssh-") else pyrage.x25519).Recipient.from_str(text))
        except (pyrage.RecipientError, UnicodeError):
            _refuse(f"{which} is not a recipient. Give a public key itself: age1…, ssh-ed25519 … or ssh-rsa ….")
    return found


def identities_in(names: Sequence[str]) -> list[Any]:
    """The private keys in files from `age-keygen`, and in SSH key files."""
    found = []
    for name in names:
        if "AGE-SECRET-KEY-" in name.upper():
            _refuse("--identity takes the name of a file that holds the key, and not the key itself.")
        try:
            with Path(os.path.expanduser(name)).open("rb") as file:  # noqa: PTH111 (Path's raises for an unknown user)
                held = file.read(_MOST_IDENTITY_BYTES)
        except OSError as error:
            _refuse(f"The identity file {name} cannot be read: {error.strerror}.")
        if not (keys := _parse_identities(held, name)):
            _refuse(
                f"{name} is not an identity file. Give one from `age-keygen`, or a private SSH key, with no passphrase."
            )
        found += keys
    return found


def _parse_identities(held: bytes, name: str) -> list[Any]:
    try:
        text = decode_text(held, name)
        if "PRIVATE KEY-----" in text:
            return [pyrage.ssh.Identity.from_buffer(text.encode())]
        lines = (line.strip() for line in text.splitlines())
        return [pyrage.x25519.Identity.from_str(line) for line in lines if line and not line.startswith("#")]
    except (pyrage.IdentityError, TaskyardError):
        return []


def is_encrypted(file: io.BufferedReader) -> bool:
    return file.peek().startswith(_BEGINNINGS)


class _Sink:
    """Passes writes on, and keeps the OSError of one that fails, which pyrage would turn into text."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.error: OSError | None = None

    def write(self, data: bytes) -> int:
        try:
            return self._file.write(data)
        except OSError as error:
            self.error = error
            raise

    def flush(self) -> None:
        """The file's owner does that."""


@contextlib.contextmanager
def encrypting(target: IO[bytes], recipients: Sequence[Any]) -> Iterator[IO[bytes]]:
    """Yields a pipe whose bytes go to `target` encrypted. pyrage can only pull them, so it has a thread."""
    sink = _Sink(target)
    read_end, write_end = os.pipe()

    def encrypt() -> None:
        with os.fdopen(read_end, "rb") as source:
            pyrage.encrypt_io(source, sink, list(recipients))

    with ThreadPoolExecutor(1) as thread:
        done = thread.submit(encrypt)
        try:
            with os.fdopen(write_end, "wb") as pipe:
                yield pipe
        except BrokenPipeError:
            if done.exception() is None:
                raise
        failure = done.exception()
    if sink.error:
        raise sink.error
    if failure:
        _refuse(f"The backup cannot be encrypted: {failure}.")
    target.flush()


@contextlib.contextmanager
def decrypted(source: IO[bytes], identities: Sequence[Any]) -> Iterator[IO[bytes]]:
    """Yields the whole content, once all of it has been authenticated. A damaged file raises ValueError."""
    with tempfile.TemporaryFile() as file, io.BufferedRandom(_Scratch(file)) as plain:
        sink = _Sink(plain)
        try:
            pyrage.decrypt_io(source, sink, list(identities))
        except (pyrage.DecryptError, OSError) as error:
            if sink.error is None:
                # pyrage has one exception for all causes.
                raise (WrongKeyError if "no matching keys" in str(error).lower() else ValueError)(error) from None
        if sink.error:
            raise sink.error
        plain.seek(0)
        yield plain


class _Scratch(io.RawIOBase):
    """A file that is written once and then read at any place, under a key that exists only in memory.

    A ZIP is read from its end, and pyrage decrypts only from the start.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._key = algorithms.AES(os.urandom(32))

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def write(self, data: Any) -> int:
        return self._file.write(self._apply_key(self._file.tell(), bytes(data)))

    def readinto(self, buffer: Any) -> int:
        data = self._apply_key(self._file.tell(), self._file.read(len(buffer)))
        buffer[: len(data)] = data
        return len(data)

    def _apply_key(self, place: int, data: bytes) -> bytes:
        block, skipped = divmod(place, _BLOCK)
        return Cipher(self._key, modes.CTR(block.to_bytes(_BLOCK))).encryptor().update(bytes(skipped) + data)[skipped:]
