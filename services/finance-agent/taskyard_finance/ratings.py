"""Builds the output for analysts' ratings, from their counts by month."""

from taskyard.providers import Sourced
from taskyard_finance.money import Unit
from taskyard_finance.outputs import Month, Ratings

_CONSENSUS = ("strong buy", "buy", "hold", "sell", "strong sell")


def month(period: str | int, counts: tuple[int, int, int, int, int]) -> Month:
    """One month's counts, from strong buy to strong sell. `period` is its name, or how many months ago it was."""
    if isinstance(period, int):
        period = {0: "this month", 1: "last month"}.get(period, f"{period} months ago")
    strong_buy, buy, hold, sell, strong_sell = counts
    return Month(period=period, strong_buy=strong_buy, buy=buy, hold=hold, sell=sell, strong_sell=strong_sell)


def summarize(
    symbol: str,
    trend: list[Month],
    unit: Unit,
    targets: tuple[float | None, float | None, float | None],
    origin: Sourced,
) -> Ratings:
    """`trend` is newest first, and `targets` are the low, mean and high, in `unit`."""
    now = trend[0]
    counts = (now["strong_buy"], now["buy"], now["hold"], now["sell"], now["strong_sell"])
    mean = sum(rank * count for rank, count in enumerate(counts)) / sum(counts)
    # A target in an unknown unit may be a hundred times too large.
    low, middle, high = (unit.known(target) if unit.currency else None for target in targets)
    return {
        "symbol": symbol,
        "analysts": sum(counts),
        "consensus": _CONSENSUS[int(mean + 0.5)],
        "strong_buy": now["strong_buy"],
        "buy": now["buy"],
        "hold": now["hold"],
        "sell": now["sell"],
        "strong_sell": now["strong_sell"],
        "target_mean": middle,
        "target_low": low,
        "target_high": high,
        "currency": unit.currency,
        "trend": trend,
        **origin,
    }
