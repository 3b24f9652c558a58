"""The backup file: a ZIP of `backup.json`, a file of JSON lines for each stream, and what services add.

It holds messages, and not the server's own snapshots, so it does not depend on NATS's version or a cluster's size.
An encrypted backup is the same ZIP as an age file.
"""

import contextlib
import io
import os
import shutil
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import IO, Any, NoReturn, cast
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import msgspec

from taskyard import TaskyardError
from taskyard.security.keys import sync_folder
from taskyard_cli.admin.backups import encryption
from taskyard_cli.display.text import counted

FORMAT = 1
CONTENTS = "backup.json"


class Message(msgspec.Struct, omit_defaults=True):
    id: str
    """`stream:sequence:nanoseconds`. A journal names the queued message that drives its task by this id."""
    subject: str
    body: bytes
    headers: dict[str, str] = {}

    @property
    def sequence(self) -> int:
        return int(self.id.split(":")[1])


class Consumer(msgspec.Struct):
    stream: str
    name: str
    subject: str


class Contents(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    release: str
    taken_at: str
    messages: dict[str, int] = {}
    """How many messages it holds of each stream."""
    consumers: list[Consumer] = []
    parts: dict[str, str] = {}
    """For each plugin, its description of what it added."""
    expired: list[int] = []
    """The journal's sequences of tasks that expired while they were being copied."""
    partitions: int = 1
    """How many the mesh had. The backup holds them all as one journal."""

    def __str__(self) -> str:
        held = f"{counted(sum(self.messages.values()), 'message')} of {len(self.messages)} streams and buckets"
        if self.partitions > 1:
            held += f" (with {self.partitions} partitions merged)"
        return f"{held}, {counted(len(self.consumers), 'consumer')}, and {self.parts.get('audit', 'no audit')}"


class _Versioned(msgspec.Struct):
    format: int


def backup_plugins() -> dict[str, Any]:
    """The modules that back up what services keep outside NATS. Each has `save` and `restore`."""
    return {entry.name: entry.load() for entry in metadata.entry_points(group="taskyard.backups")}


def stream_file(stream: str) -> str:
    return f"streams/{stream}.jsonl"


def messages(archive: ZipFile, stream: str) -> Iterator[Message]:
    with archive.open(stream_file(stream)) as lines:
        yield from map(msgspec.json.Decoder(Message).decode, lines)


def _path(name: str) -> Path:
    path = os.path.expanduser(name)  # noqa: PTH111 (Path's raises for an unknown user)
    if not name or name.endswith("/") or os.path.isdir(path):  # noqa: PTH112 (it never raises)
        raise TaskyardError("invalid_input", f"A backup is one file, such as mesh.zip, and {name!r} names no file.")
    return Path(path)


@contextlib.contextmanager
def _new_zip(file: IO[bytes], recipients: Sequence[Any]) -> Iterator[ZipFile]:
    with (
        encryption.encrypting(file, recipients) if recipients else contextlib.nullcontext(file) as target,
        ZipFile(target, "w", ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        yield archive


@contextlib.contextmanager
def writing(name: str, encrypt_to: Sequence[str] = ()) -> Iterator[ZipFile]:
    """Open a new backup. It appears whole or not at all, and only its owner can read it. `-` is standard output."""
    recipients = encryption.recipients_of(encrypt_to)
    if name == "-":
        if stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
            with contextlib.suppress(OSError):  # Some file systems have no modes.
                os.fchmod(sys.stdout.fileno(), 0o600)
        with _new_zip(sys.stdout.buffer, recipients) as archive:
            yield archive
        return
    path = _path(name)
    if os.path.lexists(path):
        raise TaskyardError("conflict", f"{path} exists, and a backup replaces nothing. Give another name.")
    try:
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.") as draft:
            with _new_zip(draft, recipients) as archive:
                yield archive
            draft.flush()
            os.fsync(draft.fileno())
            Path(draft.name).rename(path)
            Path(draft.name).touch()  # NamedTemporaryFile expects to find a file to remove.
        sync_folder(path.parent)
    except OSError as error:
        where = error.filename if error.filename and f".{path.name}." not in str(error.filename) else path
        raise TaskyardError("invalid_input", f"Cannot use {where}: {error.strerror}.") from None


@contextlib.contextmanager
def reading(name: str, identity_files: Sequence[str] = ()) -> Iterator[tuple[ZipFile, Contents]]:
    """Open a backup, once all its checksums are found right. `-` is standard input."""
    shown = "Standard input" if name == "-" else name
    identities = encryption.identities_in(identity_files)

    def refuse(problem: str) -> NoReturn:
        raise TaskyardError("invalid_input", f"{shown} {problem} Nothing was restored.") from None

    with contextlib.ExitStack() as stack:
        try:
            if name == "-":
                file: IO[bytes] = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(sys.stdin.buffer, file)
                file.seek(0)
            else:
                file = stack.enter_context(_path(name).open("rb"))
            if encryption.is_encrypted(cast(io.BufferedReader, file)):
                if not identities:
                    refuse("is encrypted. Give the file that holds its private key, with --identity.")
                file = stack.enter_context(encryption.decrypted(file, identities))
        except encryption.WrongKeyError:
            refuse(f"is not encrypted to any key in {', '.join(identity_files)}.")
        except ValueError:
            refuse("cannot be decrypted, since it is cut short or damaged.")
        except OSError as error:
            refuse(f"cannot be read: {error.strerror}.")
        try:
            archive = stack.enter_context(ZipFile(file))
            text = archive.read(CONTENTS)
            if (found := msgspec.json.decode(text, type=_Versioned).format) > FORMAT:
                refuse(f"is in backup format {found}, and this release reads up to {FORMAT}. Upgrade Taskyard.")
            contents = msgspec.json.decode(text, type=Contents)
            for stream in contents.messages:
                archive.getinfo(stream_file(stream))
            if damaged := archive.testzip():
                refuse(f"is damaged: {damaged} does not match its checksum.")
        except (BadZipFile, KeyError, EOFError, OSError, RuntimeError, ValueError, zlib.error, msgspec.DecodeError):
            refuse("is cut short or damaged, or is not from `taskyard backup`.")
        yield archive, contents
