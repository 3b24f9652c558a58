"""Reads a document with the reader for its format, within that format's limits."""

from pathlib import Path
from typing import NamedTuple

from taskyard import ToolError
from taskyard_knowledge.bounded import BoundedProcess
from taskyard_knowledge.documents.passages import Document, Passage, split
from taskyard_knowledge.documents.text import read_text
from taskyard_knowledge.folder import HTML, PDF, TEXTS, WORD, File

_MAX_MIB = dict.fromkeys(TEXTS, 2) | dict.fromkeys(HTML, 16) | dict.fromkeys((*PDF, *WORD), 128)
_MAX_CHARS = 4_000_000


class Content(NamedTuple):
    passages: list[Passage]
    gaps: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()


def read(file: File, process: BoundedProcess) -> Content:
    if file.size > _MAX_MIB[file.suffix] * 1024**2:
        raise ToolError("too_large", f"It is over {_MAX_MIB[file.suffix]} MiB.")
    if file.suffix in TEXTS:
        return _content(read_text(file.path, file.suffix))
    if not file.size:
        raise ToolError("no_data", "It is empty.")
    return process.call(_parse, file.path, file.suffix)


def _parse(path: Path, suffix: str) -> Content:
    """Runs in the child process, so that the agent's own never loads a parser."""
    if suffix in PDF:
        from taskyard_knowledge.documents.pdf import read_pdf

        return _content(read_pdf(path))
    if suffix in WORD:
        from taskyard_knowledge.documents.word import read_word

        return _content(read_word(path))
    from taskyard_knowledge.documents.html import read_html

    return _content(read_html(path))


def _content(document: Document) -> Content:
    if sum(len(block.text) for block in document.blocks) > _MAX_CHARS:
        raise ToolError("too_large", f"It has over {_MAX_CHARS:,} characters of text.")
    return Content(list(split(document.blocks)), tuple(document.gaps), tuple(document.notices))
