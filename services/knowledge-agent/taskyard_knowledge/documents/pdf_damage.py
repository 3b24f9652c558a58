"""Finds damage in a PDF that still opens. PDFium shows what it can of such a page, and does not say so."""

import mmap
import re
import zlib
from pathlib import Path

_STREAM = re.compile(rb">>\s*stream\r?\n(?!\s*endstream)")
_DEFLATED = re.compile(rb"/Filter\s*\[?\s*/FlateDecode")
_NO_TEXT = re.compile(rb"/Subtype\s*/Image|/Type\s*/EmbeddedFile")
_DICTIONARY_BYTES = 2_048
_CHUNK_BYTES = 16_384


def is_damaged(path: Path) -> bool:
    """Whether a compressed part that may hold text does not unpack, or fails its checksum. It must not be encrypted."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as raw:
        at = 0
        while found := _STREAM.search(raw, at):
            at = found.end()
            about = raw[max(at - _DICTIONARY_BYTES, 0) : at].rpartition(b" obj")[2]
            end = raw.find(b"endstream", at)
            if _DEFLATED.search(about) and not _NO_TEXT.search(about) and not _unpacks(raw, at, end):
                return True
            at = max(at, end)
    return False


def _unpacks(raw: mmap.mmap, start: int, end: int) -> bool:
    unpacker = zlib.decompressobj()
    try:
        for at in range(start, end, _CHUNK_BYTES):
            unpacker.decompress(raw[at : min(at + _CHUNK_BYTES, end)])
            if unpacker.eof:
                return True
    except zlib.error:
        pass
    return False
