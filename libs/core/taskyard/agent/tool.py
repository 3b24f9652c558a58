"""A function as a tool: its schemas, the check of its input, and the call."""

import asyncio
import contextlib
import contextvars
import inspect
import itertools
import threading
import typing
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
import pydantic
import pydantic_core
from pydantic.fields import FieldInfo

from taskyard.agent import outputs, signatures
from taskyard.agent.context import Context
from taskyard.contract.errors import ToolError, did_you_mean
from taskyard.contract.manifest import Manifest, checked

Function = Callable[..., Any]
_SCHEMAS = ("input_schema", "output_schema")
WORDS_LEFT_OUT = "Its message is left out, since the step holds a secret."


class Tool:
    def __init__(self, function: Function, fields: dict[str, Any]) -> None:
        """`fields` are the manifest's. Schemas that they leave out come from the function's signature."""
        self._function = function
        self._is_async = inspect.iscoroutinefunction(function)
        hints = typing.get_type_hints(function, include_extras=True)
        parameters = inspect.signature(function).parameters.values()
        self._context_name = next((p.name for p in parameters if hints.get(p.name) is Context), None)
        self._model = _input_model(fields["name"], [p for p in parameters if p.name != self._context_name], hints)
        self._declared = {name: _validator(fields[name]) for name in _SCHEMAS if name in fields}
        self._names = {key: field.alias or key for key, field in self._model.model_fields.items()}
        _check_fit(fields.get("input_schema"), self._model)
        self._defaults = _defaults(fields.get("input_schema", {}))
        input_schema = self._model.model_json_schema(schema_generator=signatures.InputSchema)
        output_schema, output_core = _output_schemas(hints)
        fields = {"input_schema": input_schema, "output_schema": output_schema, **fields}
        json_schemas = [fields[name] for name in _SCHEMAS]
        secret = signatures.secret_fields(
            fields.get("secret", ()), json_schemas, [self._model.__pydantic_core_schema__, output_core]
        )
        # A declared schema is checked to the letter, before any validator of the function's own.
        lenient = [] if "input_schema" in self._declared else signatures.lenient_inputs(self._model)
        self.manifest: Manifest = checked(
            fields | {"secret": [name for name in secret if name not in self._names], "lenient_inputs": lenient}
        )

    def arguments(self, input: Any, *, holds_secret: bool = False) -> dict[str, Any]:
        """The function's arguments. Messages name fields and never quote values, which may be secret."""
        given = self._defaults | input if isinstance(input, dict) else input
        problems = self._breaches("input_schema", given)
        if not problems:
            try:
                model = self._model.model_validate(given)
            except pydantic.ValidationError as error:
                problems = [self._problem(found, holds_secret) for found in error.errors()]
            else:
                named = {name: getattr(model, key) for key, name in self._names.items()}
                return named | (model.model_extra or {})
        raise self._refusal(problems)

    async def call(self, arguments: dict[str, Any], context: Context) -> bytes:
        """Run the function, and give its output as JSON."""
        if self._context_name:
            arguments = arguments | {self._context_name: context}
        if self._is_async:
            output = await self._function(**arguments)
        else:
            output = await _in_thread(lambda: self._function(**arguments))
            if inspect.isawaitable(output):
                output = await output
        try:
            encoded = pydantic_core.to_json(output, inf_nan_mode="null", fallback=msgspec.to_builtins)
        except (pydantic_core.PydanticSerializationError, ValueError, TypeError) as error:
            raise ToolError(
                "tool_failed", f"{self.manifest.name} returned something that is not JSON: {error}"
            ) from None
        encoded, context._secret_paths = outputs.with_secrets(output, encoded)
        if "output_schema" in self._declared and (
            problems := self._breaches("output_schema", pydantic_core.from_json(encoded))
        ):
            raise ToolError("tool_failed", f"{self.manifest.name} broke its output_schema. {' '.join(problems[:10])}")
        if places := list(itertools.islice(outputs.not_finite(output, encoded), 5)):
            where = ", ".join(place[:100] for place in places)
            context._warnings.append(
                f"{self.manifest.name} returned NaN or infinity, which reads as null, at: {where}."
            )
        return encoded

    def _refusal(self, problems: list[str]) -> ToolError:
        return ToolError("invalid_input", f"{self.manifest.name} cannot take this input. {' '.join(problems[:10])}")

    def _breaches(self, schema: str, value: Any) -> list[str]:
        if schema not in self._declared:
            return []
        return [
            f"{'.'.join(map(str, error.absolute_path)) or 'The object'}: "
            + (
                f"{error.message}."
                if error.validator in ("required", "additionalProperties")
                else f"must satisfy {error.validator} {error.validator_value!r}."
            )
            for error in self._declared[schema].iter_errors(value)
        ]

    def _problem(self, error: pydantic_core.ErrorDetails, holds_secret: bool) -> str:
        place = ".".join(map(str, error["loc"])) or "The input"
        if error["type"] == "extra_forbidden":
            known = list(self.manifest.input_schema.get("properties", ()))
            return f"{place}: unknown field.{did_you_mean(place, known) or ' It takes: ' + ', '.join(known) + '.'}"
        if holds_secret and error["type"] in ("value_error", "assertion_error"):
            return f"{place}: a validator refused it. {WORDS_LEFT_OUT}"
        return f"{place}: {error['msg']}."


class RelayTool(Tool):
    """A tool that another program runs. It has a JSON Schema and no signature, and its input goes on as it came."""

    def __init__(self, relay: Callable[[dict[str, Any]], Awaitable[Any]], fields: dict[str, Any]) -> None:
        async def function(input: dict[str, Any]) -> Any:
            return await relay(input)

        super().__init__(function, {key: value for key, value in fields.items() if key not in _SCHEMAS})
        schemas = {name: fields.get(name, {}) for name in _SCHEMAS}
        self._declared = {"input_schema": _validator(schemas["input_schema"])}
        secret = signatures.secret_fields(self.manifest.secret, list(schemas.values()), [])
        self.manifest = msgspec.structs.replace(self.manifest, secret=secret, **schemas)

    def arguments(self, input: Any, *, holds_secret: bool = False) -> dict[str, Any]:
        if problems := self._breaches("input_schema", input):
            raise self._refusal(problems)
        return {"input": input}


def _input_model(name: str, parameters: list[inspect.Parameter], hints: dict[str, Any]) -> type[pydantic.BaseModel]:
    fields: dict[str, Any] = {}
    open_ended = False
    for index, parameter in enumerate(parameters):
        if parameter.kind is parameter.VAR_KEYWORD:
            open_ended = True
            continue
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
            raise TypeError(f"The tool {name} must take {parameter.name!r} by name, since its input is a JSON object.")
        kind, default = hints.get(parameter.name, Any), parameter.default
        if isinstance(default, FieldInfo):
            kind, default = typing.Annotated[kind, default], parameter.empty
        # An alias lets an input be called `schema`, `json` or `copy`, which BaseModel uses itself.
        aliased = typing.Annotated[kind, pydantic.Field(alias=parameter.name)]  # type: ignore[valid-type]
        fields[f"field_{index}"] = aliased if default is parameter.empty else (aliased, default)
    config = pydantic.ConfigDict(
        extra="allow" if open_ended else "forbid", coerce_numbers_to_str=True, allow_inf_nan=False
    )
    return pydantic.create_model(name, __config__=config, **fields)


def _check_fit(schema: dict[str, Any] | None, model: type[pydantic.BaseModel]) -> None:
    """A declared schema that the function cannot take would fail every call."""
    if schema is None or "properties" not in schema:
        return
    takes = {field.alias: field for field in model.model_fields.values()}
    if model.model_config["extra"] == "forbid" and (
        unknown := [name for name in schema["properties"] if name not in takes]
    ):
        raise ValueError(f"input_schema has {unknown[0]!r}, and the handler takes no argument of that name.")
    if unmet := [name for name, field in takes.items() if field.is_required() and name not in schema["properties"]]:
        raise ValueError(f"the handler needs {unmet[0]!r}, and input_schema has no such property.")


def _output_schemas(hints: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """The JSON Schema of what the function returns, and pydantic's own."""
    try:
        adapter = pydantic.TypeAdapter(hints.get("return", Any))
        return adapter.json_schema(mode="serialization"), adapter.core_schema
    except pydantic.PydanticUserError:
        return {}, {}


def _validator(schema: dict[str, Any]) -> Any:
    import jsonschema
    import referencing

    kind = jsonschema.validators.validator_for(schema)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(f"not a JSON Schema at {error.json_path}: {error.message}") from None
    # An empty registry keeps a `$ref` from being fetched over the network.
    return kind(schema, registry=referencing.Registry())


def _defaults(schema: dict[str, Any]) -> dict[str, Any]:
    properties = schema.get("properties", {}).items()
    return {name: field["default"] for name, field in properties if isinstance(field, dict) and "default" in field}


async def _in_thread(call: Callable[[], Any]) -> Any:
    """A thread of its own, not a pool's: one that never returns must not block later steps or the exit."""
    loop = asyncio.get_running_loop()
    done: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def settle(outcome: tuple[Any, BaseException | None]) -> None:
        if not done.done():
            done.set_result(outcome)

    def run() -> None:
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = (call(), None)
        except BaseException as error:
            outcome = (None, error)
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(settle, outcome)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    output, error = await done
    if error is not None:
        raise error
    return output
