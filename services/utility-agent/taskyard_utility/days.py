"""Reads the day that a forecast is asked for."""

from datetime import date, timedelta

from taskyard import ToolError

_FROM_TODAY = {"now": 0, "today": 0, "tonight": 0, "tomorrow": 1, "yesterday": -1}
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def find_day(text: str | None, today: date) -> date:
    """`today` is the date at the place, which need not be the date here."""
    word = (text or "").strip().lower() or "today"
    if word in _FROM_TODAY:
        return today + timedelta(_FROM_TODAY[word])
    if word in _WEEKDAYS:
        return today + timedelta((_WEEKDAYS.index(word) - today.weekday()) % 7)
    try:
        return date.fromisoformat(word)
    except ValueError:
        raise ToolError("invalid_input", "date must be YYYY-MM-DD, today, tomorrow or a day of the week.") from None
