"""Output that reads the same on a terminal and in a pipe."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from taskyard_cli.display.text import one_line, plain

# JSON escapes the first 32 control characters, and leaves these as they are. Some readers end a line at U+2028.
_UNESCAPED = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def json_text(value: Any) -> str:
    return _UNESCAPED.sub(lambda found: f"\\u{ord(found[0]):04x}", msgspec.json.encode(value).decode())


def json_line(value: Any) -> bytes:
    """One line of UTF-8, whatever the locale."""
    return json_text(value).encode() + b"\n"


def print_json(value: Any) -> None:
    write_out(json_line(value))


def print_json_or_text(as_json: bool, value: Any, text: str) -> None:
    if as_json:
        print_json(value)
    else:
        print(text)


def write_out(data: bytes) -> None:
    sys.stdout.flush()
    rest = memoryview(data)
    while rest:  # Unbuffered, as under PYTHONUNBUFFERED, one write may take only a part.
        rest = rest[sys.stdout.buffer.write(rest) or 0 :]
    sys.stdout.buffer.flush()


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], write: Callable[[str], None] = print
) -> None:
    cells = [list(headings), *([one_line(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        write("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def say(message: str) -> None:
    """Progress and warnings go to standard error, so that a pipe gets the answer alone."""
    with contextlib.suppress(OSError):  # A mesh goes on when nobody reads its log.
        sys.stderr.write(plain(message) + "\n")
        sys.stderr.flush()
