"""Says in words what an expression works out from other steps' numbers, and finds the unit of its result."""

import ast
import re
from collections.abc import Callable
from dataclasses import replace

from taskyard.contract.references import paths_in
from taskyard_planner.answers.amounts import Amount
from taskyard_planner.answers.placeholders import is_number, listed

_MAX_CHARS = 1_000
_MAX_NODES = 300
_REFERENCE = re.compile(r"\$\{[^{}]*\}")
_SPELLINGS = str.maketrans({"\N{MULTIPLICATION SIGN}": "*", "÷": "/", "\N{MINUS SIGN}": "-", "^": "**"})
_OPERATORS: dict[type[ast.operator], tuple[str, int]] = {
    ast.Add: ("plus", 1),
    ast.Sub: ("minus", 1),
    ast.Mult: ("times", 2),
    ast.Div: ("divided by", 2),
    ast.Mod: ("modulo", 2),
    ast.Pow: ("to the power of", 3),
}
_LITERAL = "literal"
"""The `form` of a number that the expression itself holds. It takes the unit of whatever it is added to."""


class _UnknownError(Exception):
    """The expression has a part for which there are no words."""


def describe(expression: str, value: float, amount_at: Callable[[list[str]], Amount | None]) -> Amount:
    """The result of an expression. It is never worked out here: `value` is the tool's."""
    found: dict[str, Amount | None] = {}

    def name(reference: re.Match[str]) -> str:
        found[key := f"_{len(found)}"] = amount_at(next(paths_in(reference[0]), [""]))
        return f" {key} "

    try:
        if len(expression) > _MAX_CHARS:
            raise _UnknownError
        tree = ast.parse(_REFERENCE.sub(name, expression).translate(_SPELLINGS).strip(), mode="eval")
        if sum(1 for _ in ast.walk(tree)) > _MAX_NODES:
            raise _UnknownError
        said = _say(tree.body, found)
    except (_UnknownError, SyntaxError, ValueError, RecursionError, MemoryError):
        return Amount(value, "the result", None)
    return replace(said, value=value, form="")


def _say(node: ast.expr, found: dict[str, Amount | None]) -> Amount:
    match node:
        case ast.Name(id=key) if amount := found.get(key):
            return amount
        case ast.Constant(value=number) if is_number(number):
            return Amount(number, f"{number:,}", form=_LITERAL)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            inner = _say(operand, found)
            sign = "-" if inner.form == _LITERAL else "minus "
            return Amount(-inner.value, sign + _operand(inner, 3), inner.unit, form=inner.form)
        case ast.BinOp(
            left=ast.BinOp(left=left, op=ast.Mult(), right=ast.Constant(value=number)),
            op=ast.Div(),
            right=ast.Constant(value=100),
        ) if is_number(number):
            whole = _say(left, found)
            return Amount(0, f"{number:,}% of {_operand(whole, 9)}", _scaled(whole), binding=2)
        case ast.BinOp(
            left=left,
            op=ast.Mult(),
            right=ast.BinOp(
                left=ast.Constant(value=1),
                op=ast.Add() | ast.Sub() as sign_of,
                right=ast.BinOp(left=ast.Constant(value=number), op=ast.Div(), right=ast.Constant(value=100)),
            ),
        ) if is_number(number):
            whole = _say(left, found)
            name = f"{_operand(whole, 2)} {_OPERATORS[type(sign_of)][0]} {number:,}%"
            return Amount(0, name, _scaled(whole), binding=1)
        case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
            return _combine(_say(left, found), operator, _say(right, found))
        case ast.Call(func=ast.Name(id=function), args=arguments) if arguments:
            return _call(function.lower(), [_say(each, found) for each in arguments])
    raise _UnknownError


def _combine(left: Amount, operator: ast.operator, right: Amount) -> Amount:
    unit = _unit(left, operator, right)
    if isinstance(operator, ast.Mult):
        for one, other in ((left, right), (right, left)):
            if one.per and other.unit == "" and other.binding == 9 and other.value > 0:
                things = f"{other.value:,} {one.per if other.value == 1 else _plural(one.per)} {one.subject}".strip()
                return Amount(0, things, unit, is_worth=True, is_plural=other.value != 1)
            if one.is_money and other.unit == f"{unit} per {one.unit}":
                return replace(one, value=0, unit=unit)
    if isinstance(operator, ast.Add) and left.is_worth and right.is_worth and unit:
        parts = (*(left.parts or [left]), *(right.parts or [right]))
        return Amount(0, listed([each.name for each in parts]), unit, is_worth=True, is_plural=True, parts=parts)
    word, binding = _OPERATORS[type(operator)]
    name = f"{_operand(left, binding + (binding == 3))} {word} {_operand(right, binding + 1)}"
    return Amount(0, name, unit, form=_LITERAL if left.form == right.form == _LITERAL else "", binding=binding)


def _scaled(amount: Amount) -> str | None:
    """The unit of a percentage of this amount."""
    return _unit(amount, ast.Mult(), Amount(1, "")) if " per " not in (amount.unit or "") else None


def _unit(left: Amount, operator: ast.operator, right: Amount) -> str | None:
    """The unit of the result, or None wherever it could be wrong."""
    if left.unit is None or right.unit is None:
        return None
    match operator:
        case ast.Add() | ast.Sub() | ast.Mod():
            units = {each.unit for each in (left, right) if each.form != _LITERAL} or {""}
            return units.pop() if len(units) == 1 else None
        case ast.Mult():
            for one, other in ((left, right), (right, left)):
                target, _, source = (other.unit or "").partition(" per ")
                if source and source == one.unit:
                    return target
                if source and one.form == _LITERAL:  # An amount that is written out, times a rate.
                    return target
            # A temperature or a percentage is multiplied to change its unit.
            unit = left.unit or right.unit
            return None if (left.unit and right.unit) or unit[:1] in ("°", "%") else unit
        case ast.Div() if right.unit == left.unit:
            return ""
        case ast.Div() if right.unit.startswith(f"{left.unit} per "):
            return right.unit.partition(" per ")[2]
        case ast.Div() if not right.unit and left.unit != "%":
            return left.unit
    return "" if not (left.unit or right.unit) else None


def _call(function: str, arguments: list[Amount]) -> Amount:
    first, units = arguments[0], {each.unit for each in arguments if each.form != _LITERAL}
    if function == "round":
        return Amount(0, f"{_operand(first, 1)}, rounded,", first.unit, binding=0)
    if function in ("min", "max"):
        name = f"the {'lowest' if function == 'min' else 'highest'} of {listed([_operand(a, 3) for a in arguments])}"
        return Amount(0, name, units.pop() if len(units) == 1 else None, binding=0)
    if function in ("abs", "sqrt"):
        name = f"the {'size' if function == 'abs' else 'square root'} of {_operand(first, 3)}"
        return Amount(0, name, first.unit if function == "abs" else None, binding=0)
    raise _UnknownError


def _operand(amount: Amount, binding: int) -> str:
    """An amount's name inside a formula, in brackets where it would else be read in another way."""
    name = f"the value of {amount.name}" if amount.is_worth else amount.name
    return f"({name.rstrip(',')})" if amount.binding < binding or amount.parts else name


def _plural(noun: str) -> str:
    return f"{noun}es" if noun.endswith(("s", "x", "ch", "sh")) else re.sub(r"(?<=[^aeiou])y\Z", "ie", noun) + "s"
