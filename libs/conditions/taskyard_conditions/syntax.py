"""An expression as a tree. Google's CEL library parses it, and hands the tree over as a `cel.expr.ParsedExpr`."""

import re
import struct
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal

from taskyard_conditions.native import environment
from taskyard_conditions.values import Int

_Fields = defaultdict[int, list[Any]]
_SPELLINGS = {"and": "&&", "or": "||", "=": "=="}


class ExpressionError(Exception):
    """An expression that is wrong whatever the data."""

    def __init__(self, cause: str, offset: int) -> None:
        self.cause = cause
        self.offset = offset


@dataclass(frozen=True, slots=True)
class Node:
    form: Literal["constant", "name", "field", "has", "call", "method", "list", "map", "loop"]
    value: Any
    """The constant, the name of the variable, field or function, or a loop's variable."""
    parts: tuple["Node", ...]
    offset: int


def parse(expression: str) -> Node:
    if unreadable := re.search("[\0\ud800-\udfff]", expression):
        raise ExpressionError("this character cannot be in an expression", unreadable.start())
    try:
        parsed = environment().compile(expression, disable_check=True)
    except RuntimeError as error:
        raise _syntax_error(expression, str(error)) from None
    message = _fields(_fields(parsed.serialize())[2][0])
    positions = (_fields(entry) for entry in _fields(message[3][0])[4])
    return _node(message[2][0], {entry[1][0]: entry[2][0] for entry in positions})


def _syntax_error(expression: str, report: str) -> ExpressionError:
    found = re.search(r"<input>:(-?\d+):(-?\d+): (?:Syntax error: )?(.*)", report)
    if "recursion limit" in report:
        return ExpressionError("it is nested more than 32 deep", 0)
    if not found:
        return ExpressionError(report.splitlines()[0].removeprefix("INVALID_ARGUMENT: "), 0)
    lines_before = expression.split("\n")[: max(int(found[1]) - 1, 0)]
    offset = sum(len(line) + 1 for line in lines_before) + max(int(found[2]) - 1, 0)
    cause = found[3].removesuffix(" [INVALID_ARGUMENT]").replace("mismatched input", "unexpected")
    cause = cause.replace("'<EOF>'", "end").replace("<EOF>", "the end").replace(" expecting", ", expecting")[:200]
    if reserved := re.fullmatch(r"reserved identifier: (\w+)", cause):
        cause = f'{reserved[1]} is a reserved word. For a step of that name, write steps["{reserved[1]}"]'
    if expression.startswith("${", offset):
        cause = "name a value directly, as in found.total, with no ${…} round it"
    word = re.match(r"and\b|or\b|=(?!=)", expression[offset:], re.IGNORECASE)
    return ExpressionError(f"write {_SPELLINGS[word[0].lower()]} for `{word[0]}`" if word else cause, offset)


def _node(encoded: bytes, offsets: dict[int, int]) -> Node:
    """Read a `cel.expr.Expr`. The numbers are those of its fields in CEL's syntax.proto."""
    expr = _fields(encoded)
    offset = offsets.get(expr.pop(2)[0], 0)
    ((number, (body,)),) = expr.items()
    of = _fields(body)

    def nodes(*parts: bytes) -> tuple[Node, ...]:
        return tuple(_node(part, offsets) for part in parts)

    match number:
        case 3:
            return Node("constant", _constant(of), (), offset)
        case 4:
            if of[1][0].startswith(b"."):
                raise ExpressionError("a name cannot start with a dot", offset)
            return Node("name", of[1][0].decode(), (), offset)
        case 5:
            return Node("has" if of[3] else "field", of[2][0].decode(), nodes(*of[1]), offset)
        case 6:
            name, parts = of[2][0].decode(), nodes(*of[1], *of[3])
            if of[1] and parts[0].form == "name" and parts[0].value == "math" and name != "size":
                return Node("call", f"math.{name}", parts[1:], offset)
            return Node("method" if of[1] else "call", name, parts, offset)
        case 7 if not of[2]:
            return Node("list", None, nodes(*of[1]), offset)
        case 8 if not of[1]:
            pairs = [_fields(entry) for entry in of[2]]
            return Node("map", None, nodes(*(pair[side][0] for pair in pairs for side in (3, 4))), offset)
        case 9:
            return Node("loop", of[1][0].decode(), nodes(*of[2], *of[4], *of[5], *of[6], *of[7]), offset)
    raise ExpressionError("a condition has no protobuf messages or optional values", offset)


def _constant(fields: _Fields) -> Any:
    ((number, (value,)),) = fields.items()
    match number:
        case 1:
            return None
        case 2:
            return bool(value)
        case 3:
            return Int(value - 2**64 if value >= 2**63 else value)
        case 4:
            return Int(value)
        case 5:
            return struct.unpack("<d", value)[0]
        case 6:
            return value.decode()
    return value


def _fields(message: bytes) -> _Fields:
    """A protobuf message's fields by number. The library ships no Python classes for its messages."""
    fields: _Fields = defaultdict(list)
    at = 0

    def varint() -> int:
        nonlocal at
        value = shift = 0
        while True:
            byte = message[at]
            at += 1
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value

    while at < len(message):
        number, wire_type = divmod(varint(), 8)
        if wire_type == 0:
            fields[number].append(varint())
        else:
            length = varint() if wire_type == 2 else 8
            fields[number].append(message[at : at + length])
            at += length
    return fields
