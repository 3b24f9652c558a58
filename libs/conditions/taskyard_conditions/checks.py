"""What can be known to be wrong with an expression before there is any data."""

from taskyard.contract.errors import did_you_mean
from taskyard_conditions import functions, operators
from taskyard_conditions.syntax import ExpressionError, Node

_NEVER_BOOLEAN = {"-_", *operators.ARITHMETIC, *(functions.NAMES - functions.BOOLEAN)}
_LOGIC = ("_&&_", "_||_", "!_")
_OPERATORS = {
    *("_==_", "_!=_", "@in", "_[_]", "-_", "_?_:_", "@not_strictly_false"),
    *_LOGIC,
    *operators.ORDERINGS,
    *operators.ARITHMETIC,
}
_MACROS = ("has", "all", "exists", "exists_one", "map", "filter", "math.greatest", "math.least")


def check_tree(root: Node) -> None:
    _check_calls(root)
    _check_boolean(root)


def _check_calls(node: Node) -> None:
    if node.form in ("call", "method"):
        name = node.value
        if name in _LOGIC or name == "_?_:_":
            for part in node.parts if name in _LOGIC else node.parts[:1]:
                _check_boolean(part)
        elif name in functions.NAMES or name in _MACROS:
            if name in _MACROS or not functions.takes(name, node.form == "method", len(node.parts)):
                raise ExpressionError(f"{name}() is not called in this way, or with this many arguments", node.offset)
        elif name not in _OPERATORS:
            known = [known for known in (*sorted(functions.NAMES), *_MACROS) if "@" not in known]
            hint = " Did you mean 'size'?" if name in ("len", "length", "count") else did_you_mean(name, known)
            raise ExpressionError(f"there is no function {name!r}.{hint}", node.offset)
    for part in node.parts:
        _check_calls(part)


def _check_boolean(node: Node) -> None:
    if not _may_be_boolean(node):
        raise ExpressionError("true or false is needed, and this is never either", node.offset)


def _may_be_boolean(node: Node) -> bool:
    match node.form:
        case "constant":
            return isinstance(node.value, bool)
        case "list" | "map":
            return False
        case "loop":
            return node.parts[1].form != "list"
        case "call" if node.value == "_?_:_":
            return any(map(_may_be_boolean, node.parts[1:]))
        case "call" | "method":
            return node.value not in _NEVER_BOOLEAN
    return True
