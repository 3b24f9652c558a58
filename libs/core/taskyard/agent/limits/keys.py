"""Gives equal values of an exclusive input one spelling, so that they are one key."""

import dataclasses
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import pydantic


def one_spelling(value: Any) -> Any:
    """The value with no trailing zeros in its decimals and no zone in its times, at any depth."""
    match value:
        case Decimal() if value.is_finite():
            sign, digits, _ = value.as_tuple()
            return f"{'-' * sign}{''.join(map(str, digits)).rstrip('0')}e{value.adjusted()}" if value else "0"
        case datetime() if value.tzinfo:
            return (value - datetime.fromtimestamp(0, UTC)).total_seconds()
        case pydantic.BaseModel():
            return one_spelling(dict(value))
        case dict():
            return {name: one_spelling(each) for name, each in value.items()}
        case list() | tuple():
            return [one_spelling(each) for each in value]
    if dataclasses.is_dataclass(value):
        return {field.name: one_spelling(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return value
