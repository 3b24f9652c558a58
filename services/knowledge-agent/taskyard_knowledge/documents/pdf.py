"""Reads the text of a PDF, page by page, with PDFium.

A form's filled-in fields are read as text. Attached files are left out, with a notice.
"""

import contextlib
import ctypes
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import pypdfium2
from pypdfium2 import raw as pdfium

from taskyard import ToolError
from taskyard_knowledge.documents.passages import Block, Document, gathered
from taskyard_knowledge.documents.pdf_damage import is_damaged
from taskyard_knowledge.documents.pdf_layout import paragraphs, text_of, words_of

_MAX_PAGES = 2_000
_STAMP_CHARS = 100
"""A scanner may add this much text to a page, such as its own name and the date."""
_SAMPLED_CHARS = 200
_NO_TEXT = "no text that can be read, as in a scan. Put it through OCR."


def read_pdf(path: Path) -> Document:
    with contextlib.closing(_open(path)) as document:
        if len(document) > _MAX_PAGES:
            raise ToolError("too_large", f"It has over {_MAX_PAGES:,} pages.")
        if document.get_formtype() == pdfium.FORMTYPE_XFA_FULL:
            raise ToolError("tool_failed", "It is an XFA form, which only Adobe's programs show. Print it to a PDF.")
        document.init_forms()
        pages = [_read_page(document, index) for index in range(len(document))]
        attachments = document.count_attachments()
        damaged = pdfium.FPDF_GetSecurityHandlerRevision(document) < 0 and is_damaged(path)
    unread = [number for number, (_, is_whole) in enumerate(pages, 1) if not is_whole]
    words = words_of([text for text, _ in pages])
    blocks = gathered(
        Block(paragraph, page=number)
        for number, (text, _) in enumerate(pages, 1)
        for paragraph in paragraphs(text, words)
        if paragraph != str(number)
    )
    if not blocks:
        raise ToolError("no_data", "It is damaged, and no text is left." if damaged else f"It has {_NO_TEXT}")
    gaps = [f"{_name_pages(unread)} little or {_NO_TEXT}"] if unread else []
    if damaged:
        empty = [number for number, (text, is_whole) in enumerate(pages, 1) if is_whole and not text]
        gaps.append(f"It is damaged, so text may be missing or wrong.{f' {_name_pages(empty)} none.' if empty else ''}")
    return Document(blocks, gaps + (["The files that are attached to it are not read."] if attachments else []))


def _open(path: Path) -> Any:
    try:
        return pypdfium2.PdfDocument(path.open("rb"), autoclose=True)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pdfium.FPDF_ERR_PASSWORD, pdfium.FPDF_ERR_SECURITY):
            raise ToolError("tool_failed", "It is encrypted. Save a copy with no password.") from None
        raise ToolError("tool_failed", "It is damaged, or is not a PDF.") from None


def _read_page(document: Any, index: int) -> tuple[str, bool]:
    """A page's text, and whether that is all that it shows."""
    try:
        with contextlib.closing(document[index]) as page:
            letters = page.get_textpage()
            if _is_garbled(letters):
                return "", False
            fields = "\n".join(_form_fields(document, page)) if document.formenv else ""
            text = f"{text_of(letters)}\n\n{fields}".strip()
            return text, len(text) > _STAMP_CHARS or not _is_picture(page, has_text=bool(text))
    except pypdfium2.PdfiumError:
        return "", False


def _is_garbled(letters: Any) -> bool:
    """Whether most of a page is in fonts that do not say which letters they draw."""
    count = letters.count_chars()
    sample = range(0, count, count // _SAMPLED_CHARS + 1)
    return 2 * sum(pdfium.FPDFText_HasUnicodeMapError(letters, index) == 1 for index in sample) > len(sample)


def _is_picture(page: Any, *, has_text: bool) -> bool:
    """Whether a page with hardly any text shows more: a large image, or letters that are drawn as shapes."""
    objects = list(page.get_objects())
    boxes = [each.get_bounds() for each in objects if each.type == pdfium.FPDF_PAGEOBJ_IMAGE]
    if not has_text:
        return bool(boxes) or len(objects) > 10
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    return bool(2 * covered > page.get_width() * page.get_height())


def _form_fields(document: Any, page: Any) -> Iterator[str]:
    """What was filled in, which is no part of the page's text."""
    for index in range(pdfium.FPDFPage_GetAnnotCount(page)):
        annotation = pdfium.FPDFPage_GetAnnot(page, index)
        texts = []
        for get in (pdfium.FPDFAnnot_GetFormFieldName, pdfium.FPDFAnnot_GetFormFieldValue):
            buffer = (ctypes.c_ushort * (get(document.formenv, annotation, None, 0) // 2))()
            get(document.formenv, annotation, buffer, ctypes.sizeof(buffer))
            texts.append(bytes(buffer).decode("utf-16-le", "replace").strip("\0"))
        pdfium.FPDFPage_CloseAnnot(annotation)
        if texts[1].strip():
            yield " ".join(": ".join(texts).split())


def _name_pages(numbers: list[int]) -> str:
    """Such as "Pages 2 to 5, 9 have"."""
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda each: each[1] - each[0])]
    named = ", ".join(f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs[:10])
    return f"Pages {named}{' and more' * (len(runs) > 10)} have" if numbers[1:] else f"Page {named} has"
