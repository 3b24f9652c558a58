"""Names and keys in any spelling: `dry_run`, `dryRun` and `Dry-Run` are the same."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from taskyard.contract.errors import did_you_mean


def normalize_name(name: str) -> str:
    """The form in which names are compared: in lower case, with no separators."""
    return re.sub(r"[\W_]+", "", name.casefold())


class BadKeyError(ValueError):
    """A key that is unknown or given twice. `hint` follows the message about an unknown one, and is otherwise empty."""

    def __init__(self, message: str, key: str, hint: str = "") -> None:
        super().__init__(f"{message}.{hint}")
        self.key = key
        self.hint = hint


class Keys:
    """The keys that one kind of object may have. `noun` is what its errors call them."""

    def __init__(self, names: Iterable[str], noun: str = "field", aliases: Mapping[str, str] | None = None) -> None:
        self._names = list(names)
        self._noun = noun
        spellings = {name: name for name in self._names} | dict(aliases or {})
        self._by_spelling = spellings | {normalize_name(spelling): name for spelling, name in spellings.items()}

    def __contains__(self, key: str) -> bool:
        return normalize_name(key) in self._by_spelling

    def respell(
        self, document: Mapping[str, Any], *, keep_unknown: bool = False, keep_null: Collection[str] = ()
    ) -> dict[str, Any]:
        """The document with each key in its proper spelling. A null counts as left out, but under `keep_null`."""
        found: dict[str, Any] = {}
        for key, value in document.items():
            name = self._by_spelling.get(key) or self._by_spelling.get(normalize_name(key), key)
            if name not in self._by_spelling and not keep_unknown:
                raise BadKeyError(f"{key[:100]}: unknown {self._noun}", key, self.hint(key))
            if value is None and name not in keep_null:
                continue
            if name in found:
                raise BadKeyError(f"{name} is given twice", key)
            found[name] = value
        return found

    def hint(self, key: str) -> str:
        """A sentence to append to the error about an unknown key."""
        return did_you_mean(key, self._names) or f" The {self._noun}s are: {', '.join(self._names)}."
