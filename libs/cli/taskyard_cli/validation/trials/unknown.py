"""A stand-in for a value that a trial cannot have without running something."""

from collections.abc import Callable
from typing import Any, NoReturn

_USES = (
    *("getattribute", "setattr", "call", "bool", "eq", "ne", "lt", "le", "gt", "ge", "hash", "str", "repr", "format"),
    *("len", "iter", "aiter", "contains", "getitem", "setitem", "enter", "exit", "aenter", "aexit", "await", "fspath"),
    *("int", "float", "index", "round", "abs", "neg"),
    *(side + name for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "and", "or") for side in ("", "r")),
)


def unknown(on_use: Callable[[], None]) -> Any:
    """A value that can only be passed around. Any other use calls `on_use`, and raises."""

    def use(*_: Any, **__: Any) -> NoReturn:
        on_use()
        raise RuntimeError("`taskyard replay` does not have this value.")

    return type("Unknown", (), {f"__{name}__": use for name in _USES})()
