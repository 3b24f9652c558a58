"""Google's CEL library, which is imported on first use."""

from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cel_expr_python import cel

ARGUMENTS = ("a", "b", "c", "d")
"""The variables through which one of the library's functions is called."""


@cache
def environment() -> "cel.Env":
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_math, ext_strings

    return cel.NewEnv(
        variables=dict.fromkeys(ARGUMENTS, cel.Type.DYN), extensions=[ext_strings.ExtStrings(), ext_math.ExtMath()]
    )
