"""What every format's reader gives, and how that is cut into passages that end at sentences."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

PASSAGE_CHARS = 400
"""About as much as the embedding model reads."""
HEADING_CHARS = 200
LINE_BREAK = "\ufffe"
"""Stands where a word was broken over two lines. It is found both as one word and as two."""

_LONGEST_WHOLE = 1_000
_SCRAP = 60
"""Less than this says too little to be a passage of its own."""
_STOP = "[.!?…؟।][\"'”’»)\\]*_]{0,3}(?:\\[\\d{1,4}\\]|\\^\\d{1,4}){0,5}"  # noqa: RUF001
_SENTENCE_END = re.compile(rf"{_STOP}(?:\s+|\Z)|[。！？][」』”]?\s*|\n(?=[ \t]*(?:[-*+•|]|\d{{1,3}}[.)]) )")  # noqa: RUF001
_ABBREVIATION = re.compile(
    r"(?:\b(?:[^\W\d]|Mrs?|Ms|Dr|Prof|St|Nos?|Nr|Art|Fig|Sec|Vol|Rev|Ref|Inc|Ltd|Co|vs|cf|pp|ca|approx|incl|excl"
    r"|Jan|Feb|Aug|Sept?|Oct|Nov|Dec)|(?:^|\n)\s*\d{1,3}(?:\.\d+)*)\Z"
)
_PAUSES = [re.compile(each) for each in (r"[.!?]\s+", r"\n\s*", r"[;:]\s+", r",\s+|[、，]", r"\s+")]  # noqa: RUF001
_TABLE_HEAD = re.compile(r"^[^\n|]*+\|.*\n *\|? *:?-+:? *[|+][-:|+ ]*\n", re.MULTILINE)
"""The headings of a table in Markdown or Org, and the rule under them."""
_BROKEN_WORD = re.compile(rf"\b(\w+)-?{LINE_BREAK}(?=(\w+))")


class Block(NamedTuple):
    """A paragraph, some rows of a table, or a heading."""

    text: str
    heading: str = ""
    line: int | None = None
    page: int | None = None
    is_heading: bool = False
    is_whole: bool = False
    """Whether to cut it only if it is very long, as for rows under their headings."""


class Document(NamedTuple):
    blocks: list[Block]
    gaps: Sequence[str] = ()
    """What may keep a search from finding something in it. Every search says these."""
    notices: Sequence[str] = ()
    """What the reader of one of its passages should know."""


class Passage(NamedTuple):
    text: str
    heading: str
    line: int | None
    page: int | None
    spellings: str
    """Other words that it is found by."""

    @property
    def place(self) -> str:
        return f"line {self.line}" if self.line else f"page {self.page}" if self.page else self.heading


def split(blocks: list[Block]) -> Iterator[Passage]:
    """Each block, or part of a long one. A heading with no text under it is a passage too, so that it can be found."""
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        if block.is_heading and following and not following.is_heading and following.heading == block.heading:
            continue
        line = block.line
        table = _TABLE_HEAD.search(block.text) if block.line else None
        done = 0
        for piece in [block.text] if block.is_whole and len(block.text) <= _LONGEST_WHOLE else _pieces(block.text):
            is_rows = table and done >= table.end() and "|" in piece and len(table[0]) <= 2 * PASSAGE_CHARS
            done += len(piece)
            if text := piece.strip():
                text = table[0].partition("\n")[0] + "\n" + text if table and is_rows else text
                spellings = " ".join(f"{a}{b} {a} {b}" for a, b in _BROKEN_WORD.findall(text))
                yield Passage(text.replace(LINE_BREAK, ""), block.heading, line, block.page, spellings)
            line = line and line + piece.count("\n")


def gathered(blocks: Iterable[Block]) -> list[Block]:
    """The blocks, with each short one joined to the next. An address or a list is often a paragraph a line."""
    joined: list[Block] = []
    is_short = False
    for block in blocks:
        if (
            is_short
            and joined[-1]._replace(text="") == block._replace(text="")
            and (len(joined[-1].text) + len(block.text) < PASSAGE_CHARS or len(joined[-1].text) < _SCRAP)
        ):
            joined[-1] = block._replace(text=f"{joined[-1].text}\n{block.text}")
        else:
            joined.append(block)
        is_short = len(block.text) < _SCRAP and not block.is_heading
    return joined


def _pieces(text: str) -> list[str]:
    """Parts that add up to the text, each of as many whole sentences as fit."""
    if len(text) <= PASSAGE_CHARS:
        return [text]
    pieces = [""]
    for part in (part for sentence in _sentences(text) for part in _cut(sentence)):
        if len(pieces[-1]) + len(part) > PASSAGE_CHARS and len(pieces[-1]) >= _SCRAP:
            pieces.append("")
        pieces[-1] += part
    if len(pieces) > 1 and len(pieces[-1]) < _SCRAP:
        pieces[-2:] = [pieces[-2] + pieces[-1]]
    return pieces


def _sentences(text: str) -> list[str]:
    ends = [
        found.end()
        for found in _SENTENCE_END.finditer(text)
        if not text[found.end() : found.end() + 1].islower()
        and not (found[0][0] == "." and _ABBREVIATION.search(text, max(found.start() - 12, 0), found.start()))
    ]
    return [text[start:end] for start, end in pairwise([0, *ends, len(text)]) if start < end]


def _cut(sentence: str) -> Iterator[str]:
    """A sentence whole. A run of text that is none, or is very long, in even parts that end at the best pause."""
    start = 0
    if len(sentence) > _LONGEST_WHOLE or not _SENTENCE_END.search(sentence.rstrip()[-12:]):
        while (left := len(sentence) - start) > PASSAGE_CHARS:
            least, most = start + left // math.ceil(left / PASSAGE_CHARS) // 2, start + PASSAGE_CHARS
            most = min(most, len(sentence) - _SCRAP)
            pauses = ([found.end() for found in pause.finditer(sentence, least, most)] for pause in _PAUSES)
            end = next(filter(None, pauses), [most])[-1]
            yield sentence[start:end]
            start = end
    yield sentence[start:]
