"""A function as a tool: its manifest, the check of its input, and the call."""

import inspect
import re
import typing
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import pydantic
import pydantic_core
from pydantic.fields import FieldInfo

from taskyard.agent.context import Context
from taskyard.agent.limits.keys import one_spelling
from taskyard.agent.outputs import Output, encode_output
from taskyard.agent.tools import callables, collecting, injection, signatures
from taskyard.agent.workflows import defaults
from taskyard.agent.workflows.flow import Flow
from taskyard.config.settings import Settings
from taskyard.contract.errors import ToolError, did_you_mean
from taskyard.contract.manifest import Manifest, build_manifest
from taskyard.contract.messages.workflows import Version

MESSAGE_WITHHELD = "Its message is left out, since the step holds a secret."
_DEFAULT_LIMIT: int = Settings.model_fields["max_value_bytes"].default
_SCHEMAS = ("input_schema", "output_schema")
_LISTS = ("capabilities", "examples", "secret", "requires")


class Tool:
    """A function as a tool, for `Agent.set_tools`. `options` are those of `Agent.tool`, which makes one of these.

    The function may be any callable:

    - A generator, an async one, or an iterator anywhere in the output gives the list of its items. They are collected
      within the tool's `timeout` and `TASKYARD_MAX_VALUE_BYTES`. A plain generator runs in a thread, and is closed at
      its next `yield` once its step has ended.
    - A `functools.partial` has its function's name and docstring. What it binds is not in the schema, and no input can
      replace it.
    - A bound method, or an object with `__call__`, is shared by all steps. It is named after the method or the class.
    - A decorated function has the signature that `functools.wraps` keeps.
    - A class with `__call__` gives one instance, which is made with no arguments as the tool is declared.
    - A dataclass, a pydantic model or a msgspec struct takes its fields, and gives the instance.

    If the return type lists fields, references may name only those. NaN and infinity in an output become null, and the
    Result's `warnings` say where.
    """

    def __init__(
        self, function: Callable[..., Any], *, relay: bool = False, version: Version = 1, **options: Any
    ) -> None:
        fields = _manifest_fields(function, options)
        self.version = version
        """That of a workflow's code."""
        signature = self._signature = callables.Signature(function, fields["name"], {"Context": Context, "Flow": Flow})
        self._injected = _injected(fields, signature)
        hints, parameters = signature.hints, [p for p in signature.parameters if p.name not in self._injected]
        self._positional = [p.name for p in signature.parameters if p.kind is p.POSITIONAL_ONLY]
        checked = ("input_schema",) if relay else _SCHEMAS
        self._validators = {name: _validator(fields[name]) for name in checked if name in fields}
        self._model: type[pydantic.BaseModel] | None = None
        """The function's parameters. A relay has none to check."""
        if relay:
            if len(parameters) != 1:
                raise TypeError(f"The tool {fields['name']} is a relay, so it must take its input as one argument.")
            self._relayed_as = parameters[0].name
            core_schemas, lenient = [], []
        else:
            model = self._model = _input_model(fields["name"], parameters, hints)
            self._names = {key: field.alias or key for key, field in model.model_fields.items()}
            _check_fit(fields.get("input_schema"), model)
            self._defaults = _defaults(fields.get("input_schema", {}))
            # A declared schema is checked exactly, before any validator of the function's own.
            lenient = [] if "input_schema" in fields else signatures.lenient_inputs(model)
            input_schema = model.model_json_schema(schema_generator=signatures.InputSchema)
            output_schema, output_core = _output_schemas(hints)
            fields = {"input_schema": input_schema, "output_schema": output_schema, **fields}
            core_schemas = [model.__pydantic_core_schema__, output_core]
        secret = signatures.secret_fields(fields.get("secret", ()), list(map(fields.get, _SCHEMAS)), core_schemas)
        secret = [name for name in secret if relay or name not in self._names]
        self.manifest: Manifest = build_manifest(fields | {"secret": secret, "lenient_inputs": lenient})
        """Its entry in the catalog."""

    def __call__(
        self, input: Any, *, holds_secret: bool = False, limit: int = _DEFAULT_LIMIT
    ) -> Callable[[Context | Flow], Awaitable[Output]]:
        """Check an input, and give a function that runs the tool on it. Users have `taskyard.testing.call_tool`.

        `limit` is the most bytes that are collected from a generator.

        Raises:
            ToolError: `invalid_input`. It names fields and never quotes values, which may be secret.
        """
        given = self._defaults | input if self._model and isinstance(input, dict) else input
        if not (problems := self._violations("input_schema", given)):
            try:
                return partial(self._run, given, self._read(given) if self._model else None, limit)
            except pydantic.ValidationError as error:
                problems = [self._problem(found, holds_secret) for found in error.errors()]
        raise ToolError("invalid_input", f"{self.manifest.name} cannot take this input. {' '.join(problems[:10])}")

    def exclusive_value(self, input: dict[str, Any]) -> Any:
        """What the function gets for its exclusive input, as JSON. `input` must have been checked."""
        name = self.manifest.exclusive or ""
        given = self._arguments(input, self._read(self._defaults | input)) if self._model else input
        return pydantic_core.to_jsonable_python(one_spelling(given.get(name)), fallback=lambda _: input.get(name))

    def _read(self, input: Any) -> pydantic.BaseModel:
        assert self._model is not None
        model = self._model.model_validate(input)
        if taken := sorted((model.model_extra or {}).keys() & self._signature.fixed):
            raise ToolError("invalid_input", f"{self.manifest.name} cannot take this input. {taken[0]}: unknown field.")
        return model

    def _arguments(self, input: Any, model: pydantic.BaseModel | None) -> dict[str, Any]:
        if model is None:
            return {self._relayed_as: input}
        return {name: getattr(model, key) for key, name in self._names.items()} | (model.model_extra or {})

    async def _run(self, input: Any, model: pydantic.BaseModel | None, limit: int, context: Context | Flow) -> Output:
        name = self.manifest.name
        if model and isinstance(context, Flow):
            model = defaults.settled(model, input, self._read, secret=self.manifest.secret)
        arguments = self._arguments(input, model)
        named = arguments | {key: injection.as_asked(kind, context) for key, kind in self._injected.items()}
        first = [named.pop(key) for key in self._positional]
        call = partial(self._signature.function, *first, **named)
        output = await collecting.call(call, name, limit, is_async=self._signature.is_async)
        encoded = encode_output(output, name)
        if "output_schema" in self._validators and (
            problems := self._violations("output_schema", pydantic_core.from_json(encoded.json))
        ):
            raise ToolError("tool_failed", f"{name} broke its output_schema. {' '.join(problems[:10])}")
        return encoded

    def _violations(self, schema: str, value: Any) -> list[str]:
        """How a value breaks one of the declared schemas, if that was declared."""
        if schema not in self._validators:
            return []
        return [
            f"{'.'.join(map(str, error.absolute_path)) or 'The object'}: "
            + (
                f"{error.message}."
                if error.validator in ("required", "additionalProperties")
                else f"must satisfy {error.validator} {error.validator_value!r}."
            )
            for error in self._validators[schema].iter_errors(value)
        ]

    def _problem(self, error: pydantic_core.ErrorDetails, holds_secret: bool) -> str:
        place = ".".join(map(str, error["loc"])) or "The input"
        if error["type"] == "extra_forbidden":
            known = list(self.manifest.input_schema.get("properties", ()))
            return f"{place}: unknown field.{did_you_mean(place, known) or ' It takes: ' + ', '.join(known) + '.'}"
        if holds_secret and error["type"] in ("value_error", "assertion_error"):
            return f"{place}: a validator refused it. {MESSAGE_WITHHELD}"
        return f"{place}: {error['msg']}."


def _injected(fields: dict[str, Any], signature: callables.Signature) -> dict[str, type]:
    """The parameters that get a tool's Context, or a workflow's Flow."""
    context, flow = (injection.parameters_of(kind, signature, fields["name"]) for kind in (Context, Flow))
    if not fields.get("workflow"):
        if flow:
            raise TypeError(f"{fields['name']} takes a Flow, so declare it with @agent.workflow.")
        return context
    if context or not flow or not signature.is_async:
        raise TypeError(f"The workflow {fields['name']} must be an async function that takes a Flow, and no Context.")
    return flow


def tool_name(function: Callable[..., Any]) -> str:
    """The name of a tool that is given none: its function's, in kebab case."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_+", "-", callables.name_of(function).strip("_")).lower()


def _manifest_fields(function: Callable[..., Any], options: dict[str, Any]) -> dict[str, Any]:
    """A tool's options under the manifest's names, with the defaults that come from its function."""
    fields = {option: value for option, value in options.items() if value is not None}
    fields["name"] = fields.get("name") or tool_name(function)
    fields["capabilities"] = fields.pop("capability", None) or fields["name"]
    fields.setdefault("description", callables.docstring_of(function))
    if unknown := fields.keys() - set(Manifest.__struct_fields__):
        raise TypeError(f"A tool has no option {min(unknown)!r}.")
    for name in fields.keys() & _LISTS:
        fields[name] = [fields[name]] if isinstance(fields[name], str) else list(fields[name])
    return fields


def _input_model(name: str, parameters: list[inspect.Parameter], hints: dict[str, Any]) -> type[pydantic.BaseModel]:
    fields: dict[str, Any] = {}
    open_ended = False
    for index, parameter in enumerate(parameters):
        if parameter.kind is parameter.VAR_KEYWORD:
            open_ended = True
            continue
        if parameter.kind is parameter.VAR_POSITIONAL:
            raise TypeError(
                f"The tool {name} must take {parameter.name!r} by name, since its input is a JSON object. "
                "If a decorator has hidden its parameters, give that functools.wraps."
            )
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
    """Refuse a declared schema that does not fit the function's parameters, since every call would fail."""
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
    import jsonschema  # It is slow to import, and few tools declare a schema.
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
