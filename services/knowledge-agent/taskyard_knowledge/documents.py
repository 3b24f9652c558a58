"""The folder's documents as passages, read again when they change."""

import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from taskyard import TaskyardError
from taskyard.providers import decode_text
from taskyard_knowledge.embedder import Embedder
from taskyard_knowledge.folder import DOCUMENTS, File, scan
from taskyard_knowledge.search import Index

_MAX_BYTES = 2 * 1024 * 1024
_MAX_PASSAGES = 20_000
_PASSAGE_CHARS = 400
"""About as much as the embedding model reads."""
_HEADING = re.compile(r" {0,3}#{1,6}\s+(\S.*)")
_PIECE = re.compile(rf"\S.{{0,{_PASSAGE_CHARS - 1}}}(?!\S)|\S{{1,{_PASSAGE_CHARS}}}")


class Passage(NamedTuple):
    file: str
    line: int
    heading: str
    text: str


class Library(NamedTuple):
    passages: list[Passage]
    search_index: Index
    skipped: dict[str, str]


class Documents:
    def __init__(self, folder: Path, embedder: Embedder) -> None:
        self._folder = folder
        self._embedder = embedder
        self._lock = threading.Lock()
        self._files: list[File] = []
        self._library = Library([], Index([], embedder), {})

    def current(self) -> Library:
        with self._lock:
            files, skipped = scan(self._folder)
            files = [file for file in files if file.suffix in DOCUMENTS]
            if files != self._files:
                self._library, self._files = self._read(files), files
            return self._library._replace(skipped=skipped | self._library.skipped)

    def _read(self, files: list[File]) -> Library:
        passages: list[Passage] = []
        skipped = {}
        for file in files:
            try:
                if file.size > _MAX_BYTES:
                    raise TaskyardError("too_large", f"It is over {_MAX_BYTES // 1024**2} MiB.")
                found = list(split(file.name, decode_text(file.path.read_bytes(), "It")))
                if len(passages) + len(found) > _MAX_PASSAGES:
                    raise TaskyardError("too_large", f"With it, the folder has over {_MAX_PASSAGES:,} passages.")
                passages += found
            except TaskyardError as error:
                skipped[file.name] = error.message
            except OSError as error:
                skipped[file.name] = f"{error.strerror}."
        texts = [f"{Path(each.file).stem}: {each.heading}: {each.text}" for each in passages]
        return Library(passages, Index(texts, self._embedder), skipped)


def split(name: str, text: str) -> Iterator[Passage]:
    """Split a document into passages: each paragraph, or part of a long one, with the nearest heading."""
    heading, start, held = "", 0, ""
    bare: Passage | None = None
    fenced = False
    for number, line in enumerate([*text.split("\n"), ""], 1):
        fenced ^= line.lstrip().startswith(("```", "~~~"))
        title = None if fenced else _HEADING.match(line)
        if held and (title or not line.strip() or len(held) + len(line) > _PASSAGE_CHARS):
            yield Passage(name, start, heading, held)
            held = ""
        if title:
            if bare:  # A heading with no text under it can be found too.
                yield bare
            heading = title[1].rstrip("# ")[:200]
            bare = Passage(name, number, heading, heading)
            continue
        for piece in _PIECE.findall(line):
            if held and len(held) + len(piece) > _PASSAGE_CHARS:
                yield Passage(name, start, heading, held)
                held = ""
            start, held, bare = start if held else number, f"{held}\n{piece}".strip(), None
    if bare:
        yield bare
