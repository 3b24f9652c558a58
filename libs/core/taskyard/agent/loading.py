"""Loads agents from a Python file, or from YAML manifests."""

import contextlib
import importlib
import importlib.util
import re
import sys
import traceback
import typing
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, NoReturn

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError, create_model

from taskyard.agent.agent import Agent
from taskyard.config.environment import AnyCase
from taskyard.config.files import read_document
from taskyard.contract.errors import TaskyardError, did_you_mean
from taskyard.contract.manifest import Risk, Text
from taskyard.contract.spelling import BadKeyError, Keys, normalize_name

MANIFEST_SUFFIXES = (".yaml", ".yml")

_OneOrMore = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


# A manifest's keys are `handler` and the options of `Agent.tool`, less those that only code can give.
_OPTIONS = typing.get_type_hints(Agent.tool)
_CODE_ONLY = ("relay", "meter", "skill", "return")
_RENAMED = {"scope": "required_scope", "capability": "capability_tags"}
_LENIENT: dict[Any, Any] = {
    Sequence[str]: _OneOrMore,
    Risk: Annotated[Risk, AnyCase],
    Text: Annotated[Text, AnyCase],
    _OPTIONS["capability"]: Annotated[_OneOrMore, Field(min_length=1)],
    _OPTIONS["criteria"]: Any,
    _OPTIONS["vocabulary"]: dict[str, dict[str, _OneOrMore]],
}
"""For some of the options' types, a wider one that takes them as people write YAML."""
_FIELDS: dict[str, Any] = {
    _RENAMED.get(option, option): (
        _LENIENT.get(kind, kind),
        Field(min_length=1) if option in ("name", "scope") else None,
    )
    for option, kind in _OPTIONS.items()
    if option not in _CODE_ONLY
} | {"handler": str}
_CONFIG = ConfigDict(str_strip_whitespace=True, coerce_numbers_to_str=True, allow_inf_nan=False)
_Declaration = create_model("Declaration", __config__=_CONFIG, **_FIELDS)
_KEYS = Keys(_FIELDS, "key", aliases=_RENAMED)


def load_agents(path: Path) -> list[Agent]:
    """Every Agent in a Python file, or the one that a manifest, or a folder of them, declares."""
    if path.is_dir():
        return [_agent_of(path, _manifests_in(path))]
    if path.suffix.lower() == ".py":
        return _agents_in(path)
    if path.suffix.lower() not in (*MANIFEST_SUFFIXES, ".json"):
        _refuse(f"{path} is neither a Python file nor a YAML manifest.")
    return [_agent_of(path.parent, [path])]


def is_manifest(document: Any) -> bool:
    """Whether a document was meant as a manifest. It may not be a valid one."""
    first = document[0] if isinstance(document, list) and document else document
    keys = set(map(normalize_name, first)) if isinstance(first, dict) else set()
    return bool(keys & {"handler", "requiredscope", "capabilitytags", "inputschema", "displayname"})


def _refuse(message: str) -> NoReturn:
    raise TaskyardError("invalid_input", message) from None


def _agents_in(path: Path) -> list[Agent]:
    _make_importable(path.parent)
    with _errors_naming(path):
        module = _import_file(path.resolve())
    agents = list(dict.fromkeys(value for value in vars(module).values() if isinstance(value, Agent)))
    if not agents:
        _refuse(f'{path} has no Agent at its top level. Add `agent = Agent("name")`, and a tool.')
    for agent in agents:
        if not agent.tools:
            _refuse(f"{path}: {agent.name} has no tools. Put `@agent.tool(scope=...)` above a function.")
    return agents


def _manifests_in(folder: Path) -> list[Path]:
    with _errors_naming(folder):
        found = [path for path in sorted(folder.iterdir()) if path.suffix.lower() in MANIFEST_SUFFIXES]
    # Editors and macOS leave hidden copies beside a file.
    manifests = [path for path in found if not path.name.startswith((".", "~"))]
    return manifests or _refuse(f"{folder} holds no .yaml or .yml manifest. For an agent in Python, name its file.")


def _agent_of(folder: Path, manifests: list[Path]) -> Agent:
    with _errors_naming(folder):
        agent = Agent(re.sub(r"[^A-Za-z0-9_-]+", "-", folder.resolve().name).strip("-_")[:64])
    _make_importable(folder)
    for path in manifests:
        document = read_document(path)
        for entry in document if isinstance(document, list) and document else [document]:
            options = _read_options(entry, path)
            function = _handler(options.pop("handler"), path)
            with _errors_naming(path):
                agent.tool(**options)(function)
    return agent


def _read_options(document: Any, path: Path) -> dict[str, Any]:
    """One tool of a manifest, as `handler` and the arguments of `Agent.tool`."""
    if not isinstance(document, dict):
        _refuse(f"{path} is not a manifest. One has the keys name, required_scope and handler, at least.")
    try:
        declared = _Declaration.model_validate(_KEYS.respell(document))
    except BadKeyError as error:
        _refuse(f"{path}: {error}")
    except ValidationError as error:
        _refuse(f"{path}: " + " ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}." for e in error.errors()))
    options: dict[str, Any] = declared.model_dump(exclude_unset=True)
    return {option: options.pop(key) for option, key in _RENAMED.items() if key in options} | options


def _handler(reference: str, path: Path) -> Callable[..., Any]:
    module_name, _, attribute = (part.strip() for part in reference.partition(":"))
    module_name = module_name.removesuffix(".py")
    if not all(part.isidentifier() for part in (*module_name.split("."), *attribute.split("."))):
        _refuse(f"{path}: handler: {reference[:200]!r} must be module:function, such as handlers:refund.")
    with _errors_naming(path):
        if (beside := path.parent / f"{module_name}.py").is_file():
            module = _import_file(beside.resolve())
        else:
            _make_importable(Path.cwd())
            module = importlib.import_module(module_name)
    function: object = module
    for name in attribute.split("."):
        function = getattr(function, name, None)
    if not callable(function):
        _refuse(f"{path}: handler: {module_name} has no function {attribute!r}.{did_you_mean(attribute, vars(module))}")
    return function


def _make_importable(folder: Path) -> None:
    # Last, so that an agent called email.py or redis.py does not hide the module that it needs.
    if (entry := str(folder.resolve())) not in sys.path:
        sys.path.append(entry)


@cache
def _import_file(path: Path) -> ModuleType:
    """Import a file, under its own name if that leads to it, so that a neighbour's `import` gets the same module."""
    name = path.stem if _imports_as_itself(path) else f"taskyard_agent_{len(sys.modules)}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path, loader=(loader := SourceFileLoader(name, str(path))))
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _imports_as_itself(path: Path) -> bool:
    try:
        spec = importlib.util.find_spec(path.stem) if path.stem.isidentifier() else None
    except ValueError:  # The name is that of a module with no spec, such as __main__.
        return False
    return bool(spec and spec.origin and Path(spec.origin).resolve() == path)


@contextlib.contextmanager
def _errors_naming(path: Path) -> Iterator[None]:
    """Turn whatever a user's code raises into one line that names the place."""
    try:
        yield
    except SyntaxError as error:
        _refuse(f"{error.filename or path}, line {error.lineno}: {error.msg}.")
    except (Exception, SystemExit) as error:
        folder = path.resolve().parent
        frames = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename).parent == folder]
        place = f"{path.with_name(Path(frames[-1].filename).name)}, line {frames[-1].lineno}" if frames else path
        kind = "" if type(error) in (ValueError, TaskyardError) else f"{type(error).__name__}: "
        _refuse(f"{place}: {kind}{error}")
