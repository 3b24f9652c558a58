"""The policy file, and what it says about a step. No I/O beyond reading the file."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from taskyard import subjects
from taskyard.errors import Error, TaskyardError, did_you_mean
from taskyard.files import read_document
from taskyard.manifest import ToolRef, squash

EVERYONE = "*"


def _scope_pattern(pattern: str) -> str:
    if not pattern or "*" in pattern[:-1] or any(character.isspace() for character in pattern):
        raise ValueError(f"{pattern!r} is not a scope. Write one like finance:read, web:* or *")
    return pattern


def _caller_name(name: str) -> str:
    if name != EVERYONE and not subjects.is_caller(name):
        raise ValueError(f"{name!r} cannot name a caller")
    return name


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


_Scopes = Annotated[list[Annotated[str, AfterValidator(_scope_pattern)]], BeforeValidator(_as_list)]
_Caller = Annotated[str, AfterValidator(_caller_name)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _spell_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return {} if given is None else given
        fields = {squash(name): name for name in cls.model_fields}
        spelt: dict[str, Any] = {}
        for key, value in given.items():
            name = fields.get(squash(key))
            if name is None:
                hint = did_you_mean(key, cls.model_fields) or f" The keys are: {', '.join(cls.model_fields)}."
                raise ValueError(f"unknown key {key!r}.{hint}")
            if name in spelt:
                raise ValueError(f"{name} is given twice")
            if value is not None:
                spelt[name] = value
        return spelt


class CallerRule(_Section):
    scopes: _Scopes = []


class Policy(_Section):
    version: Literal[1] = 1
    callers: dict[_Caller, CallerRule] = {}
    operators: Annotated[list[_Caller], BeforeValidator(_as_list)] = []

    @cached_property
    def digest(self) -> str:
        """Names this policy in the audit."""
        return hashlib.sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:16]

    def is_operator(self, caller: str) -> bool:
        return caller in self.operators or EVERYONE in self.operators

    def rule_for(self, caller: str) -> CallerRule:
        return self.callers.get(caller) or self.callers.get(EVERYONE) or CallerRule()

    def denial(self, caller: str, narrowed: Sequence[Sequence[str]], tool: ToolRef) -> Error | None:
        """Why this tool may not run for this caller, if it may not."""
        needs = f"{tool.name} needs the scope {tool.scope}"
        if not covers(self.rule_for(caller).scopes, tool.scope):
            return Error("denied", f"{needs}, which the policy does not give {caller}. An operator can add it.")
        if not all(covers(scopes, tool.scope) for scopes in narrowed):
            return Error("denied", f"{needs}, which is not in the scopes of this task, or of a task above it.")
        return None


OPEN = Policy(callers={EVERYONE: CallerRule(scopes=[EVERYONE])}, operators=[EVERYONE])
"""What a local mesh with no policy file applies."""


def covers(patterns: Iterable[str], scope: str) -> bool:
    scope = scope.casefold()
    return any(
        scope.startswith(pattern[:-1]) if pattern.endswith("*") else scope == pattern
        for pattern in map(str.casefold, patterns)
    )


def load_policy(path: Path) -> Policy:
    document = read_document(path)
    if not isinstance(document, dict):
        found = "is empty" if document is None else "is not a mapping"
        raise TaskyardError(
            "invalid_input", f"The policy {path} {found}. It needs `callers`, and may have `operators`."
        )
    try:
        return Policy.model_validate(document)
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, found['loc'])) or 'At the top'}: {found['msg'].removeprefix('Value error, ')}"
            for found in error.errors()
        )
        raise TaskyardError("invalid_input", f"The policy {path} is not valid. {' '.join(problems)}") from None
