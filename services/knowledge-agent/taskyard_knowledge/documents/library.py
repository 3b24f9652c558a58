"""The passages of all the folder's documents. Each file is read in the background, and again when it changes."""

import threading
import time
from pathlib import Path
from typing import NamedTuple

from taskyard import TaskyardError
from taskyard_knowledge.bounded import BoundedProcess
from taskyard_knowledge.documents.formats import Content, read
from taskyard_knowledge.documents.passages import Passage
from taskyard_knowledge.embedder import Embedder
from taskyard_knowledge.folder import DOCUMENTS, File, scan
from taskyard_knowledge.search import Index

_MAX_PASSAGES = 20_000
_MOST_TOLD = 10


class _Skipped(NamedTuple):
    reason: str
    room: int | None = None
    """The room for passages with which it is worth reading again. None if only a change to the file can help."""


class Library(NamedTuple):
    passages: list[tuple[str, Passage]]
    """Each with its file's name."""
    search_index: Index
    contents: dict[str, Content]
    skipped: dict[str, str]
    unread: list[str]
    """The files that are still being read."""

    def notices(self, found: list[str]) -> list[str]:
        """What the reader of passages from these files should know, and what may have kept others from being found."""
        told = []
        for name in dict.fromkeys([*found, *self.contents]):
            content = self.contents[name]
            told += [f"{name}: {each}" for each in (*content.gaps, *(content.notices if name in found else ()))]
        if len(told) > _MOST_TOLD:
            told[_MOST_TOLD:] = [f"And {len(told) - _MOST_TOLD:,} more such notices."]
        if self.unread:
            more = f" and {len(self.unread) - _MOST_TOLD:,} more" if len(self.unread) > _MOST_TOLD else ""
            told.append(f"Still being read, and not searched: {', '.join(self.unread[:_MOST_TOLD])}{more}.")
        return told


class Documents:
    def __init__(self, folder: Path, embedder: Embedder) -> None:
        self._folder = folder
        self._embedder = embedder
        self._lock = threading.Lock()
        self._read: dict[File, Content | _Skipped] = {}
        self._reader: threading.Thread | None = None
        self._indexed: list[File] = []
        self._index = Index([], embedder)

    def current(self, seconds: float, stopping: threading.Event | None = None) -> Library:
        """The folder as it is now, without the files that are still being read after so many seconds."""
        files, skipped = scan(self._folder)
        files = [file for file in files if file.suffix in DOCUMENTS]
        until, own = time.monotonic() + seconds, None
        while time.monotonic() < until and not (stopping and stopping.is_set()):
            with self._lock:
                if own and not own.is_alive():
                    break
                # One that is running may have seen the folder before a change, so another follows it.
                if not (self._reader and self._reader.is_alive()):
                    own = self._reader = threading.Thread(target=self._read_all, args=[files], daemon=True)
                    own.start()
                reader = self._reader
            reader.join(0.1)
        return self._library(files, skipped)

    def _read_all(self, files: list[File]) -> None:
        """Read what is new. The smallest come first, so that a large one neither delays them nor takes their room."""
        self._read = {file: self._read[file] for file in files if file in self._read}
        room = _MAX_PASSAGES
        with BoundedProcess() as process:
            for file in sorted(files, key=lambda file: file.size):
                known = self._read.get(file)
                if known is None or (isinstance(known, _Skipped) and known.room is not None and known.room <= room):
                    known = _attempt(file, process)
                if isinstance(known, Content) and len(known.passages) > room:
                    known = _Skipped(f"With it, the folder has over {_MAX_PASSAGES:,} passages.", len(known.passages))
                room -= len(known.passages) if isinstance(known, Content) else 0
                self._read[file] = known

    def _library(self, files: list[File], skipped: dict[str, str]) -> Library:
        known = self._read.copy()
        contents = {file: content for file in files if isinstance(content := known.get(file), Content)}
        skipped |= {file.name: why.reason for file in files if isinstance(why := known.get(file), _Skipped)}
        passages = [(file.name, passage) for file, content in contents.items() for passage in content.passages]
        with self._lock:
            if list(contents) != self._indexed:
                texts = [
                    f"{Path(name).stem}: {each.heading}: {each.text} {each.spellings}".strip()
                    for name, each in passages
                ]
                self._index, self._indexed = Index(texts, self._embedder), list(contents)
            index = self._index
        unread = [file.name for file in files if file not in known]
        return Library(passages, index, {file.name: each for file, each in contents.items()}, skipped, unread)


def _attempt(file: File, process: BoundedProcess) -> Content | _Skipped:
    try:
        return read(file, process)
    except TaskyardError as error:
        return _Skipped(error.message, 0 if error.code == "unavailable" else None)
    except OSError as error:
        return _Skipped(f"{error.strerror}.", 0)
