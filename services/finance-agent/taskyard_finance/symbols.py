"""Turns what a person typed into the tickers that it may stand for.

A share class may be written BRK.B, BRK/B or BRK-B. An exchange is a suffix, as in OCDO.L, or a prefix, as in LON:OCDO.
"""

import functools
import re
import unicodedata
from importlib.resources import files

_TICKER = re.compile(r"\^?[A-Z0-9][A-Z0-9&]{0,20}([-./ ][A-Z0-9]{1,6}){0,3}(=[XF])?")
# London, Tokyo, TSX Venture and Frankfurt. Any other single letter after a dot is a share class.
_ONE_LETTER_EXCHANGES = frozenset("LTVF")
# Units, warrants and rights, which no exchange's suffix is spelt like.
_LONGER_CLASSES = frozenset({"UN", "WT", "RT"})
# Yahoo's suffix for an exchange that is written first, as in LON:OCDO.
_EXCHANGES = dict.fromkeys(("NYSE", "NASDAQ", "AMEX", "NYSEARCA"), "") | dict(
    re.findall(
        r"(\w+) (\.\w+)",
        "LON .L, LSE .L, TSX .TO, TSXV .V, ASX .AX, JSE .JO, TLV .TA, TASE .TA, ETR .DE, XETRA .DE, FRA .F, EPA .PA, "
        "AMS .AS, BIT .MI, BME .MC, SWX .SW, STO .ST, CPH .CO, TYO .T, HKG .HK, NSE .NS, BOM .BO, KRX .KS",
    )
)
_FILLER = re.compile("the|and|inc|incorporated|corp|corporation|co|company|plc|ltd|limited|ag|sa|se|nv|stock|shares")


@functools.cache
def companies() -> dict[str, list[str]]:
    """Well-known tickers, and the names that people use for them."""
    lines = files(__package__).joinpath("companies.txt").read_text(encoding="utf-8").splitlines()
    entries = (line.split(" ", 1) for line in lines if line and not line.startswith("#"))
    return {ticker: names.split(", ") for ticker, names in entries}


def candidates(text: str) -> list[str]:
    """The tickers to try, in order, without asking a provider."""
    ticker = as_ticker(text)
    named = _by_name().get("".join(words(text)))
    if ticker and is_known(ticker) and (is_written_as_ticker(text) or not named):
        return [ticker]
    # HP is one company's ticker and another's name. A short word in capitals is tried as a ticker first.
    literal_first = is_written_as_ticker(text) and len(text.lstrip("$")) <= 4
    found = [ticker, named] if literal_first or not named else [named]
    if ticker and ticker.endswith(".V"):
        found.append(ticker.removesuffix(".V") + "-V")  # V is a class of voting shares too.
    return list(dict.fromkeys(filter(None, found)))


def as_ticker(text: str) -> str | None:
    """Yahoo's spelling, with a hyphen before a share class and a dot before an exchange: BT.A.L is BT-A.L."""
    ticker = text.removeprefix("$").upper().removesuffix(".US")
    exchange, colon, local = ticker.partition(":")
    if colon and exchange in _EXCHANGES:
        ticker = re.sub("[./ ]", "-", local.strip(" .")) + _EXCHANGES[exchange]
    if not _TICKER.fullmatch(ticker) or re.search(r" (?![A-Z]\b)", ticker):
        return None
    stem, dot, suffix = ticker.rpartition(".")
    if dot and suffix not in _LONGER_CLASSES and (len(suffix) > 1 or suffix in _ONE_LETTER_EXCHANGES):
        return f"{re.sub('[./ ]', '-', stem)}.{suffix}"
    return re.sub("[./ ]", "-", ticker)


def is_known(ticker: str) -> bool:
    return ticker in companies()


def is_written_as_ticker(text: str) -> bool:
    """Whether this was written as a ticker. If so, a company with a similar name must not stand in for it."""
    capitals = text == text.upper() and not (text.isalpha() and len(text) > 5)
    return as_ticker(text) is not None and (capitals or text[0] in "$^")


def words(name: str) -> list[str]:
    """The words that tell one company from another."""
    plain = re.sub(r"[\u0300-\u036f.'\u2019]", "", unicodedata.normalize("NFKD", name.casefold()))
    return [word for word in re.findall(r"[^\W_]+", plain) if not _FILLER.fullmatch(word)]


@functools.cache
def _by_name() -> dict[str, str]:
    return {"".join(words(name)): ticker for ticker, names in companies().items() for name in names}
