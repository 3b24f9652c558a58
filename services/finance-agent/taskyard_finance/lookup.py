"""Suggests which company an unknown symbol was meant to be."""

import re
from collections.abc import Mapping, Sequence

from taskyard import ToolError
from taskyard_finance.symbols import words

Listings = Mapping[str, Sequence[str]]
"""Tickers and their names, the likeliest first."""

# Anything shorter is one letter away from too many others.
_SHORTEST_TICKER = 4
_SHORTEST_NAME = 5
_MAX_CANDIDATES = 4


def unknown_symbol(message: str, text: str, known: Listings, found: Listings | None = None) -> ToolError:
    """`no_data`, with a symbol to try if one company is clearly meant, and otherwise with the candidates.

    `found` is what a provider's search gave. A ticker that is merely similar is never enough: SIX is not STX.
    """
    typed, found = "".join(words(text)), found or {}
    listings = {**found, **known}
    meant = _one_company(typed, known, by_ticker=True) or _one_company(typed, found, by_ticker=False)
    if meant:
        hint = f"It looks like {meant} ({listings[meant][0]})."
        return ToolError("no_data", f"{message} {hint}", instead={"symbol": meant})
    similar = [ticker for ticker in known if len(typed) > 2 and _edits(typed, _plain(ticker)) <= 1]
    choices = [f"{t} ({listings[t][0]})" for t in dict.fromkeys([*found, *similar])][:_MAX_CANDIDATES]
    return ToolError("no_data", f"{message} Did you mean {' or '.join(choices)}?" if choices else message)


def _one_company(typed: str, listings: Listings, *, by_ticker: bool) -> str | None:
    """The first listing that fits, unless another company's does too."""
    fitting: dict[str, str] = {}
    for ticker, names in listings.items():
        plain = ["".join(words(name)) for name in names]
        if any(_is_name(typed, name) for name in plain) or (by_ticker and _is_ticker(typed, ticker)):
            fitting.setdefault(plain[0], ticker)
    return next(iter(fitting.values())) if len(fitting) == 1 else None


def _is_name(typed: str, name: str) -> bool:
    # A changed number is another thing: the FTSE 350 is not the FTSE 250.
    if len(name) < _SHORTEST_NAME or typed[:1] != name[0] or re.sub(r"\D", "", typed) != re.sub(r"\D", "", name):
        return False
    return _edits(typed, name) <= (2 if len(name) >= 10 else 1)


def _is_ticker(typed: str, ticker: str) -> bool:
    """Whether it is this ticker, but for the exchange, punctuation, two swapped letters or a doubled one."""
    own = _plain(ticker)
    if len(own) < _SHORTEST_TICKER or not own.isalpha():
        return False
    swaps = {own[:n] + own[n + 1] + own[n] + own[n + 2 :] for n in range(1, len(own) - 1)}
    repeats = {own[: n + 1] + own[n:] for n in range(len(own))}
    return typed in {own, *swaps, *repeats}


def _plain(ticker: str) -> str:
    return re.sub(r"\W", "", ticker.partition(".")[0]).lower()


def _edits(one: str, other: str) -> int:
    """How many letters must be added, dropped, changed or swapped."""
    from rapidfuzz.distance import OSA  # Only an unknown symbol needs it.

    return OSA.distance(one, other)
