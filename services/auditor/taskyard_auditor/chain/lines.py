"""A line of an export: the event's own bytes, with extension attributes added before its last brace."""

import re
from typing import NamedTuple

from taskyard_auditor.chain.seals import BrokenError

_MARK = ',"auditposition":'
_FILTERED = ',"auditfiltered":true}'
_EXTENSIONS = re.compile(
    r'"([1-9][0-9]{0,17})","audithash":"([^"]*)"(?:,"auditseal":"([^"]*)")?(?:,"audithead":"([^"]*)")?'
    r'(?:,"auditcut":"([^"]*)")?}'
)


class Line(NamedTuple):
    position: int
    body: str
    hash: str
    seal: str | None = None
    """Set on the last event of each block."""
    head: str | None = None
    """Set on the first line, so that it survives to show that the last lines were cut off."""
    cut: str | None = None
    """Set on the first line, if the retention has removed the events before it."""


def sealed_line(line: Line) -> str:
    # The position is text, because an integer in a CloudEvent has only 32 bits.
    seal = f',"auditseal":"{line.seal}"' if line.seal else ""
    head = f',"audithead":"{line.head}"' if line.head else ""
    cut = f',"auditcut":"{line.cut}"' if line.cut else ""
    return f'{line.body[:-1]}{_MARK}"{line.position}","audithash":"{line.hash}"{seal}{head}{cut}{line.body[-1:]}'


def filtered_line(position: int, body: str) -> str:
    return f'{body[:-1]}{_MARK}"{position}"{_FILTERED}'


def read_line(text: str, number: int) -> Line:
    start, mark, extensions = text.rpartition(_MARK)
    if mark and (match := _EXTENSIONS.fullmatch(extensions)):
        return Line(int(match[1]), start + "}", match[2], match[3], match[4], match[5])
    if mark and extensions.endswith(_FILTERED):
        raise BrokenError(f"Line {number} is from a filtered export, which cannot be verified. Export with no filter.")
    raise BrokenError(f"Line {number} is not a sealed event. Only JSON Lines, exactly as exported, can be verified.")
