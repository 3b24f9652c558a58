"""Works out an expression's value.

The library's own evaluator is not used for whole expressions: it has no limit on cost, cannot pass over a list of
10,000, calls "60" and 60 unequal, and rounds a large integer to compare it.
"""

from collections.abc import Mapping
from typing import Any

from taskyard_conditions import functions, operators
from taskyard_conditions.syntax import Node
from taskyard_conditions.values import TYPE_NAMES, Allowance, EvaluationError, Int, Type, kind, read

_TYPES = {name: Type(name) for name in TYPE_NAMES.values()}
_RESULT = "@result"
"""The variable in which a loop gathers its result. No expression can spell it."""


class Evaluation:
    """One step's use of a condition. All its items share the variables and the allowance."""

    def __init__(self, shared: Mapping[str, Any]) -> None:
        self._shared = shared
        self._allowance = Allowance()
        self._members: dict[int, operators.Members] = {}

    def value(self, node: Node, local: dict[str, Any]) -> Any:
        self._allowance.spend(1)
        try:
            match node.form:
                case "constant":
                    return node.value
                case "name":
                    return self._variable(node.value, local)
                case "field":
                    return self._field(self.value(node.parts[0], local), node.value)
                case "call" | "method":
                    return self._call(node, local)
                case "has":
                    return node.value in self._with_fields(self.value(node.parts[0], local), node.value)
                case "list":
                    return [self.value(part, local) for part in node.parts]
                case "map":
                    return self._map([self.value(part, local) for part in node.parts])
                case "loop":
                    return self._loop(node, local)
        except EvaluationError as error:
            self._allowance.spend(4)
            if error.offset is None:
                error.offset = node.offset
            raise

    def _variable(self, name: str, local: dict[str, Any]) -> Any:
        for variables in (local, self._shared, _TYPES):
            if name in variables:
                value = variables[name]
                if isinstance(value, EvaluationError):
                    raise value.with_traceback(None)
                return read(value)
        raise EvaluationError(f"nothing is named {name!r}")

    def _field(self, owner: Any, name: str) -> Any:
        if name not in self._with_fields(owner, name):
            raise EvaluationError(f"there is no field {name!r}. Use has() for a field that may be missing")
        return read(owner[name])

    @staticmethod
    def _with_fields(owner: Any, name: str) -> dict[Any, Any]:
        if not isinstance(owner, dict):
            raise EvaluationError(f"{kind(owner)} has no field {name!r}")
        return owner

    def _map(self, parts: list[Any]) -> dict[Any, Any]:
        self._allowance.spend(2 * len(parts))
        made: dict[Any, Any] = {}
        for key, value in zip(parts[::2], parts[1::2], strict=True):
            if operators.has_key(made, key, self._allowance):
                raise EvaluationError("a map has the same key twice")
            made[key] = value
        return made

    def _call(self, node: Node, local: dict[str, Any]) -> Any:
        name, parts = node.value, node.parts
        match name:
            case "_&&_" | "_||_":
                return self._either(parts, local, decisive=name == "_||_")
            case "!_":
                return not self._boolean(parts[0], local)
            case "_?_:_":
                return self.value(parts[1] if self._boolean(parts[0], local) else parts[2], local)
            case "@not_strictly_false":
                return isinstance(local[_RESULT], EvaluationError) or self._boolean(parts[0], local)
        self._allowance.spend(3)
        arguments = [self.value(part, local) for part in parts]
        if name == "-_":
            return operators.negate(*arguments)
        if name in functions.NAMES:
            return functions.call(name, node.form == "method", arguments, self._allowance)
        return self._operate(node, *arguments)

    def _operate(self, node: Node, left: Any, right: Any) -> Any:
        name, (first, second) = node.value, node.parts
        literal = second.form == "constant"
        match name:
            case "_==_" | "_!=_":
                return operators.equal(left, right, self._allowance) == (name == "_==_")
            case "@in":
                return self._contains(right, left)
            case "_[_]" if literal and isinstance(right, str):
                return self._field(left, right)
            case "_[_]":
                return operators.element(left, right, self._allowance)
            case "_+_" if first.form == "name" and first.value == _RESULT and isinstance(left, list):
                left += right  # In place, or `map` and `filter` would copy their result for each member.
                return left
            case "_/_" if literal and isinstance(right, Int) and (isinstance(left, float) or _rounds(left, right)):
                raise EvaluationError(f"dividing by an integer could round. Write {right}.0")
        if name in operators.ORDERINGS:
            return operators.order(name, left, right, self._allowance)
        return operators.calculate(name, left, right, self._allowance)

    def _contains(self, container: Any, value: Any) -> bool:
        if isinstance(container, dict):
            return operators.has_key(container, value, self._allowance)
        if not isinstance(container, list):
            raise EvaluationError(f"`in` needs a list or a map, not {kind(container)}. For text, use contains()")
        if id(container) not in self._members:
            if len(self._members) == 64:
                self._members.clear()
            self._members[id(container)] = operators.Members(container, self._allowance)
        return self._members[id(container)].include(value, self._allowance)

    def _boolean(self, node: Node, local: dict[str, Any]) -> bool:
        value = self.value(node, local)
        if not isinstance(value, bool):
            raise EvaluationError(f"true or false is needed, not {kind(value)}")
        return value

    def _either(self, sides: tuple[Node, ...], local: dict[str, Any], decisive: bool) -> bool:
        """`||` or `&&`. A side that decides the answer does so even if the other has an error."""
        failure = None
        for side in sides:
            try:
                if self._boolean(side, local) is decisive:
                    return decisive
            except EvaluationError as error:
                failure = failure or error
        if failure:
            raise failure
        return not decisive

    def _loop(self, node: Node, local: dict[str, Any]) -> Any:
        """What the parser makes of `all`, `exists`, `exists_one`, `map` and `filter`."""
        over, start, go_on, step, result = node.parts
        members = self.value(over, local)
        if not isinstance(members, list | dict):
            raise EvaluationError(f"a list or a map is needed, not {kind(members)}")
        self._allowance.spend(3)
        inner = {**local, _RESULT: self.value(start, local)}
        for member in members:
            self._allowance.spend(3)
            if not self.value(go_on, inner):
                break
            inner[node.value] = member
            try:
                inner[_RESULT] = self.value(step, inner)
            except EvaluationError as error:
                inner[_RESULT] = error
        return self.value(result, inner)


def _rounds(dividend: Any, divisor: int) -> bool:
    return isinstance(dividend, Int) and divisor != 0 and dividend % divisor != 0
