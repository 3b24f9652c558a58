"""Reads any callable as a function: its name, its docstring, and the parameters that are left for an input."""

import collections.abc as abc
import dataclasses
import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any

import msgspec
import pydantic

_ITERABLES = (abc.Iterable, abc.Iterator, abc.Generator, abc.AsyncIterable, abc.AsyncIterator, abc.AsyncGenerator)


class Signature:
    """What a function, a method, a partial, a callable object or a class takes and gives."""

    def __init__(self, function: Callable[..., Any], name: str, known: Mapping[str, type]) -> None:
        """`known` are types that annotations may name though their module imports them only for type checkers."""
        self.function = function = _instance_of(function, name) if _has_callable_instances(function) else function
        layers = list(_layers(function))
        inner = layers[-1]
        self.fixed = {key for each in layers if isinstance(each, functools.partial) for key in each.keywords}
        """Arguments that a partial has bound. They are no part of the input, and may well be secret."""
        outer = next(each for each in layers if not isinstance(each, functools.partial))
        entries = (outer, type(outer).__call__)
        self.is_async = any(inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each) for each in entries)
        """Whether calling it only makes something to await, and so cannot block."""
        try:
            signature = inspect.signature(function)
        except ValueError:
            raise TypeError(f"The tool {name} has no signature to read. Wrap it in a function.") from None
        self.parameters = [each for each in signature.parameters.values() if each.name not in self.fixed]
        self._name = name
        self._names = _names_in(inner, known)
        self._check(inner)
        if inspect.isclass(inner):
            self.parameters = [_with_factory(each, inner) for each in self.parameters]
        self.hints = {each.name: self._hint(each) for each in self.parameters if each.annotation is not each.empty}
        self.hints["return"] = inner if inspect.isclass(inner) else self._output(signature.return_annotation, inner)

    def _check(self, inner: Any) -> None:
        first = next(iter(self.parameters), None)
        is_unbound = first and first.name in ("self", "cls") and first.annotation is first.empty
        if is_unbound and getattr(inner, "__qualname__", "").rpartition(".")[0].rpartition(".")[2].isidentifier():
            raise TypeError(f"The tool {self._name} is a method with no object. Give `tool` one of an instance.")
        if inspect.isclass(inner) and not _has_json_form(inner):
            raise TypeError(
                f"The tool {self._name} is a class, so its output is an instance, and that is not JSON. "
                "Make it a dataclass or a pydantic model, or give it a __call__ method."
            )

    def _hint(self, parameter: inspect.Parameter) -> Any:
        try:
            return self._resolve(parameter.annotation)
        except NameError as error:
            raise TypeError(
                f"The tool {self._name} cannot read the type of {parameter.name!r}: {error}. "
                "Import or define it at the top of its module, and not under TYPE_CHECKING."
            ) from None

    def _resolve(self, annotation: Any) -> Any:
        holder = types.SimpleNamespace(__annotations__={"it": annotation})
        return typing.get_type_hints(holder, self._names, include_extras=True)["it"]

    def _output(self, annotation: Any, inner: Any) -> Any:
        """The type of what the step gives, once that has been awaited and collected."""
        try:
            kind = Any if annotation is inspect.Signature.empty else self._resolve(annotation)
        except NameError:
            kind = Any
        if typing.get_origin(kind) in (abc.Awaitable, abc.Coroutine):
            kind = (Any, *typing.get_args(kind))[-1]
        origin, item = typing.get_origin(kind) or kind, (*typing.get_args(kind), Any)[0]
        if origin in _ITERABLES:
            return types.GenericAlias(list, item)
        yields = inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)
        # Its annotation then names the type of an item, unless a decorator has made something else of them.
        return Any if yields and origin is not list else kind


def name_of(function: Callable[..., Any]) -> str:
    for layer in _layers(function):
        if not isinstance(layer, functools.partial) or "__name__" in vars(layer):
            return str(getattr(layer, "__name__", type(layer).__name__))
    raise AssertionError


def docstring_of(function: Callable[..., Any]) -> str:
    """A callable object's is that of its `__call__`, or else its class's. None is inherited from a library's class."""
    for layer in _layers(function):
        if isinstance(layer, functools.partial):
            found = vars(layer).get("__doc__")
        elif inspect.isroutine(layer):
            found = inspect.getdoc(layer)
        else:
            kind = layer if inspect.isclass(layer) else type(layer)
            call = kind.__call__.__doc__ if inspect.isfunction(kind.__call__) else None
            found = layer.__doc__ if hasattr(layer, "__wrapped__") else call or kind.__doc__
            if found and found.startswith(f"{kind.__name__}("):  # What a dataclass or a named tuple makes up.
                found = None
        if found or not isinstance(layer, functools.partial):
            return inspect.cleandoc(found or "")
    return ""


def classes_in(hint: Any) -> list[Any]:
    """The alternatives of a type, less None, `Annotated`, aliases and type arguments."""
    origin = typing.get_origin(hint)
    if origin is Annotated:
        return classes_in(typing.get_args(hint)[0])
    if origin in (typing.Union, types.UnionType):
        return [found for each in typing.get_args(hint) for found in classes_in(each)]
    if type(hint).__name__ == "TypeAliasType":
        return [] if hint.__value__ is hint else [each for each in _aliased(hint.__value__) if each is not type(None)]
    return [] if hint is type(None) else [origin or hint]


def _aliased(value: Any) -> list[Any]:
    """An alias may refer to itself, so one within another is not followed."""
    parts = typing.get_args(value) if typing.get_origin(value) in (typing.Union, types.UnionType) else (value,)
    return [
        found for each in parts for found in ([each] if type(each).__name__ == "TypeAliasType" else classes_in(each))
    ]


def _layers(function: Any) -> Iterator[Any]:
    """A callable, and then each that it passes its call on to, as far as that shows."""
    for _ in range(100):
        yield function
        if isinstance(function, functools.partial):
            function = function.func
        elif inspect.isclass(function):
            return
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif not inspect.isroutine(function) and inspect.isfunction(type(function).__call__):
            function = function.__call__
        else:
            return


def _names_in(inner: Any, known: Mapping[str, type]) -> dict[str, Any]:
    """The names that its annotations can use."""
    if not inspect.isclass(inner):
        return {**known, **getattr(inner, "__globals__", {})}
    names = dict(known)
    for kind in reversed(inner.__mro__):
        names |= vars(sys.modules[kind.__module__]) if kind.__module__ in sys.modules else {}
    return names | {name: value for name, value in vars(inner).items() if inspect.isclass(value)}


def _has_callable_instances(function: Any) -> bool:
    return inspect.isclass(function) and any("__call__" in vars(kind) for kind in function.__mro__)


def _instance_of(kind: Callable[..., Any], name: str) -> Any:
    try:
        inspect.signature(kind).bind()
    except TypeError:
        raise TypeError(f"The tool {name} is a class that needs arguments. Give `tool` an instance of it.") from None
    return kind()


def _has_json_form(kind: type) -> bool:
    known = (pydantic.BaseModel, msgspec.Struct, dict, list, tuple, str, int, float, abc.Iterator, abc.AsyncIterator)
    return dataclasses.is_dataclass(kind) or issubclass(kind, (*known, abc.Awaitable))


def _with_factory(parameter: inspect.Parameter, kind: type) -> inspect.Parameter:
    """A class's signature has a placeholder where a field's default is made afresh."""
    fields: dict[str, Any] = {}
    if issubclass(kind, pydantic.BaseModel):
        fields = {field.alias or name: field for name, field in kind.model_fields.items()}
    elif issubclass(kind, msgspec.Struct):
        fields = {field.name: field for field in msgspec.structs.fields(kind)}
    elif dataclasses.is_dataclass(kind):
        fields = {field.name: field for field in dataclasses.fields(kind)}
    factory = getattr(fields.get(parameter.name), "default_factory", None)
    return parameter.replace(default=pydantic.Field(default_factory=factory)) if callable(factory) else parameter
