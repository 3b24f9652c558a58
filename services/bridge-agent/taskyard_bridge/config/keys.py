"""Reads an object whose keys go by several names, and keeps track of those that nobody has read."""

import re
from typing import Any

from taskyard.providers import normalize_name

_SWITCHES = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_COMMENT = re.compile(r"//|#|\$|_|(?i:comments?|notes?)\Z")


class Unread:
    def __init__(self, given: dict[str, Any]) -> None:
        self.left = {key: value for key, value in given.items() if value is not None and not is_comment(key, value)}

    def take_all(self, *names: str) -> list[Any]:
        """The values under any of these names, in any spelling, in the order of the names."""
        return [
            self.left.pop(key)
            for name in map(normalize_name, names)
            for key in list(self.left)
            if normalize_name(key) == name
        ]

    def take(self, *names: str) -> Any:
        """The first value that is not empty."""
        return next((value for value in self.take_all(*names) if value not in ("", [], {})), None)


def is_comment(key: str, value: Any) -> bool:
    """Whether it is one of the keys that people use for a comment, which JSON lacks."""
    return key.startswith(("//", "#")) or (bool(_COMMENT.match(key)) and not isinstance(value, dict | bool))


def switch(value: Any, what: str) -> bool:
    if (state := _SWITCHES.get(str(value).strip().lower())) is None:
        raise ValueError(f"{what} must be true or false")
    return state


def names_in(value: Any, what: str) -> list[str]:
    """A list of names, which may be one text with commas."""
    listed = value.split(",") if isinstance(value, str) else value
    if not isinstance(listed, list) or not all(isinstance(name, str) for name in listed):
        raise ValueError(f"{what} must be a list of names")
    return [name.strip() for name in listed if name.strip()]
