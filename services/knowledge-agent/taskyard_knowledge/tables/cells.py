"""A cell's text: how it is compared, and what is written for no value."""

import re
import unicodedata

INVISIBLE = re.compile("[\xad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
ERROR = re.compile(r"#(?:[A-ZÄÖÜ¡¿/_0]{2,14}[!?]|N/?[AVD]|#{2,})|Err:\d{3}")
"""What a spreadsheet shows where a formula failed, such as #DIV/0!."""
_PLACEHOLDER = re.compile(
    r"[$€£¥]? ?[-\u2010-\u2015\u2212]{1,12} ?[$€£¥%]?|[.…·:?*_/x]{0,4}|: ?[a-z]|\[[a-z]\]|\((?:d|s|x|na)\)|\\n"
    r"|[(<]?(?:n[./]? ?[ad]\.?|n/[cmv]|k\. ?a\.?|s\.? ?/?o\.?|null|nil|none|nan|nat|blank|empty|missing|no data"
    r"|not (?:available|applicable))[)>]?|0000-00-00(?: 00:00:00)?",
    re.IGNORECASE,
)


class Stored(str):
    """A number that a workbook stores as one, so its point is a decimal point whatever the other cells show."""

    __slots__ = ()


class ColumnSum(Stored):
    """The stored value of a formula that sums cells of its own column."""

    __slots__ = ()


class Formula(str):
    """A formula for which a workbook stores no value."""

    __slots__ = ()


def fold(text: str) -> str:
    """The form in which text is compared: one case, one Unicode form, and single plain spaces."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", INVISIBLE.sub("", text))
    return " ".join(text.casefold().split())


def is_missing(cell: str) -> bool:
    """Whether a cell among numbers or dates holds no value."""
    return bool(_PLACEHOLDER.fullmatch(cell) or ERROR.fullmatch(cell))
