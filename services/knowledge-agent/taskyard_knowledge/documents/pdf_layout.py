"""Makes paragraphs of a PDF's page, which has only letters and their places."""

import ctypes
import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise
from statistics import median_low
from typing import Any, NamedTuple

from pypdfium2 import raw as pdfium

from taskyard_knowledge.documents.passages import LINE_BREAK

_HYPHEN = re.compile(r"\b(\w+)(?:[\x02\ufffe\xad]\n?|[-\u2010]\n)(?=(\w+))")
"""A word that a line's end breaks. PDFium joins most such lines itself, and leaves a mark for the hyphen."""
_WORD = re.compile(r"\w+(?:-\w+)*")
_LIGATURE = re.compile("[\ufb00-\ufdff\ufe70-\ufefc]")
_NO_LETTER = re.compile("[\x00\x01\x03-\x08\x0e-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd]")
_BEFORE_NUMBER = re.compile(r"(?<=\S)(?:\r\n)?(?=[-\u2212]?\d)")
_LINE_END = re.compile(r"(?<=\S) *\r\n *(?=\S)")
_UNSPACED = re.compile("[!-\u052f\u2018-\u2022]{3,}")
_SPACE = 0.17
"""The narrowest space, as a share of the font's height."""
_SMALLER = 0.87
_WIDER_GAP = 1.3
_FULL_LINE = 0.8


class _Letter(NamedTuple):
    baseline: float
    height: float


def text_of(letters: Any) -> str:
    """A page's lines, with a blank one where the layout shows a new paragraph, and with ^ before a raised number."""
    text = letters.get_text_range()
    if len(text) != letters.count_chars():  # Places are looked up by a letter's index, so none may be left out.
        text = "".join(chr(pdfium.FPDFText_GetUnicode(letters, index)) for index in range(letters.count_chars()))
    known: dict[int, _Letter] = {}

    def around(gap: re.Match[str]) -> tuple[_Letter, _Letter]:
        for index in {gap.start() - 1, gap.end()} - known.keys():
            known[index] = _letter(letters, index)
        return known[gap.start() - 1], known[gap.end()]

    ends = [(gap, *around(gap)) for gap in _LINE_END.finditer(text)]
    usual = median_low([a.baseline - b.baseline for _, a, b in ends if a.baseline - b.baseline > b.height / 2] or [0])
    edits: dict[int, tuple[int, str]] = {}
    for gap, a, b in ends:
        if _is_raised(a, over=b):
            edits[gap.start()] = gap.end(), " "
        elif not text[gap.end()].islower() and (
            a.baseline - b.baseline > _WIDER_GAP * usual or min(a.height, b.height) < _SMALLER * max(a.height, b.height)
        ):
            edits[gap.start()] = gap.end(), "\n\n"
    for gap in _BEFORE_NUMBER.finditer(text):
        a, b = around(gap)
        if _is_raised(b, over=a):
            edits[gap.start()] = gap.end(), "^"
    edits = {index: (index, " ") for index in _lost_spaces(letters, text)} | edits
    pieces, done = [], 0
    for start, (end, written) in sorted(edits.items()):
        pieces += [text[done:start], written]
        done = end
    return _clean("".join(pieces) + text[done:])


def words_of(pages: list[str]) -> set[str]:
    """The words that no line's end breaks."""
    return {word for text in pages for word in _WORD.findall(_HYPHEN.sub(r"\1_", text).casefold())}


def paragraphs(text: str, words: set[str]) -> Iterator[str]:
    """A page's paragraphs, with their lines and broken words joined. The rows of a table stay lines."""
    lines = re.sub("\x02|\xad", "", _HYPHEN.sub(lambda found: _rejoin(found, words), text)).split("\n")
    full = _FULL_LINE * sorted(map(len, lines))[len(lines) * 3 // 4]
    held = ""
    for line, following in pairwise([*lines, ""]):
        held += line
        is_full = len(line) >= max(full, 30)
        if following[:1].islower() or (following[:1].isalnum() and is_full and line[-1].islower()):
            held += " "
        elif following and (is_full or not line.endswith((".", "!", "?", "。"))):
            held += "\n"
        elif held.strip():
            yield held.strip()
            held = ""


def _letter(letters: Any, index: int) -> _Letter:
    x, y, box = ctypes.c_double(), ctypes.c_double(), pdfium.FS_RECTF()
    pdfium.FPDFText_GetCharOrigin(letters.raw, index, x, y)
    pdfium.FPDFText_GetLooseCharBox(letters.raw, index, box)
    return _Letter(y.value, box.top - box.bottom)


def _lost_spaces(letters: Any, text: str) -> Iterator[int]:
    """Where two words touch. PDFium misses a space that is made by character spacing, as Ghostscript's often are."""
    box, handle = pdfium.FS_RECTF(), letters.raw
    for word in _UNSPACED.finditer(text):
        gaps, right = [], 0.0
        for index in range(*word.span()):
            pdfium.FPDFText_GetLooseCharBox(handle, index, box)
            gaps.append((box.left - right) / (box.top - box.bottom or 1))
            right = box.right
        # Letters that are all spread out are one word.
        if max(gaps[1:]) > _SPACE and abs(median_low(gaps[1:])) < _SPACE / 3:
            yield from (index for index, gap in enumerate(gaps[1:], word.start() + 1) if gap > _SPACE)


def _is_raised(letter: _Letter, over: _Letter) -> bool:
    return (
        letter.height < _SMALLER * over.height
        and 0.15 * over.height < letter.baseline - over.baseline < 0.6 * over.height
    )


def _clean(text: str) -> str:
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    text = _LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), _NO_LETTER.sub(" ", text))
    return "\n".join(" ".join(line.split()) for line in text.splitlines()).strip()


def _rejoin(found: re.Match[str], words: set[str]) -> str:
    """The first half of a broken word, with its hyphen if the word has one of its own, as the other words suggest."""
    first, second = found[1].casefold(), found[2].casefold()
    has_hyphen = first + second not in words and (
        f"{first}-{second}" in words
        or {first, second} <= words
        or not (first + second).isalpha()
        or found[2][0].isupper() != found[1].isupper()
    )
    return found[1] + "-" * has_hyphen + LINE_BREAK
