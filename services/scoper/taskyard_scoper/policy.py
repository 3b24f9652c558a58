"""The policy file: its sections, and how it is read."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    ValidationError,
    model_validator,
)

from taskyard.config.files import parse_document, read_text
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.manifest import Risk
from taskyard.contract.spelling import BadKeyError, Keys, normalize_name
from taskyard.contract.subjects import LOCAL_CALLER
from taskyard.contract.task import Budget
from taskyard_scoper import approve_if

EVERYONE = "*"
_BLOCKLIST = ("rm -rf", "rm -fr", "rm -r -f", "rm -f -r", "reset --hard", "drop table")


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


def _as_names(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


def _as_phrases(value: Any) -> Any:
    if isinstance(value, str) and ", " in value:
        raise ValueError("it may be one phrase or several. Write a list, as in [rm -rf, drop table]")
    return _as_list(value)


class _Numeral(float):
    """A number that would not be written back as it stands in the file, such as 10.10."""

    text: str

    def __new__(cls, text: str) -> Self:
        numeral = super().__new__(cls, text)
        numeral.text = text
        return numeral


def _as_choices(value: Any) -> Any:
    """An unquoted 10.10 may be a price or a version, so it allows that number and that text, but never "10.1"."""
    if not isinstance(value, list):
        return value
    return [form for each in value for form in ((float(each), each.text) if isinstance(each, _Numeral) else (each,))]


def _as_condition(value: Any) -> Any:
    if value is False:
        # It could mean "there is no condition", and would then let a high-risk tool run by accident.
        raise ValueError('To run the tool unasked whatever its risk, write "false" in quotes. Otherwise leave it out.')
    return "true" if value is True else value


_Condition = Annotated[str, BeforeValidator(_as_condition), AfterValidator(approve_if.check)]
_Scopes = Annotated[list[Annotated[str, AfterValidator(_scope_pattern)]], BeforeValidator(_as_names)]
_Risk = Annotated[Risk, BeforeValidator(lambda risk: risk.lower() if isinstance(risk, str) else risk)]
_Caller = Annotated[str, AfterValidator(_caller_name)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _spell_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return {} if given is None else given
        try:
            return Keys(cls.model_fields, "key").respell(given)
        except BadKeyError as error:
            raise ValueError(f"unknown key {error.key!r}.{error.hint}" if error.hint else str(error)) from None


class Ceiling(_Section):
    usd: NonNegativeFloat | None = None
    seconds: PositiveFloat | None = None
    steps: NonNegativeInt | None = None
    tokens: NonNegativeInt | None = None

    @model_validator(mode="after")
    def _fits_a_budget(self) -> Self:
        self.as_budget  # noqa: B018 (a ValidationError of msgspec's is a ValueError)
        return self

    @cached_property
    def as_budget(self) -> Budget:
        return msgspec.convert(self.model_dump(), Budget)


class CallerRule(_Section):
    scopes: _Scopes = []
    """`*` may end one. Signals need a pattern that starts with `signal:`, such as `signal:ship*`."""
    budget: Ceiling | None = None
    """A ceiling on each task, whatever the task asks for. A `budget` event shows when it lowered one."""


class Limit(_Section):
    min: float | None = None
    max: float | None = None
    one_of: Annotated[list[JsonValue] | None, BeforeValidator(_as_choices)] = None

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if self.min is None and self.max is None and self.one_of is None:
            raise ValueError("give min, max or one_of")
        return self


class ToolRule(_Section):
    agents: Annotated[list[str], BeforeValidator(_as_names)] | None = None
    risk: _Risk | None = None
    limits: dict[str, Limit] = {}
    approve_if: _Condition | None = None
    """CEL over `input` and `caller`. It decides whether a step waits for an operator, in place of the risk."""


class Policy(_Section):
    version: Literal[1] = 1
    callers: dict[_Caller, CallerRule] = {}
    operators: Annotated[list[_Caller], BeforeValidator(_as_names)] = []
    tools: dict[str, ToolRule] = {}
    """By a tool's name, or by a capability. `agents` under a tool's name admits no second agent to a capability."""
    approval_risk: _Risk = "high"
    """The lowest risk that waits for an operator."""
    blocklist: Annotated[list[Annotated[str, Field(pattern=r"\S")]], BeforeValidator(_as_phrases)] = list(_BLOCKLIST)

    @cached_property
    def document(self) -> str:
        """The policy as JSON, with its defaults filled in."""
        return self.model_dump_json(exclude_none=True, indent=2)

    @cached_property
    def digest(self) -> str:
        """The hash that names this policy in the audit."""
        return hashlib.sha256(self.document.encode()).hexdigest()[:16]

    @cached_property
    def pins(self) -> dict[str, list[str]]:
        """The agents that may offer each tool or capability that has `agents`, by its normalized name."""
        found: dict[str, list[str]] = {}
        for name, rule in self.tools.items():
            if rule.agents is not None:
                found[normalize_name(name)] = [
                    agent for agent in found.get(normalize_name(name), rule.agents) if agent in rule.agents
                ]
        return found

    def is_operator(self, caller: str) -> bool:
        return caller in self.operators or EVERYONE in self.operators

    def rule_for(self, caller: str) -> CallerRule:
        return self.callers.get(caller) or self.callers.get(EVERYONE) or CallerRule()


def default_policy(*, secure: bool) -> Policy:
    """The policy of a mesh with no file. Operators see every task, so on a secure mesh only `local` is one."""
    return Policy(callers={EVERYONE: CallerRule(scopes=[EVERYONE])}, operators=[LOCAL_CALLER if secure else EVERYONE])


def load_policy(path: Path) -> Policy:
    document = parse_document(read_text(path), str(path), respelled=_Numeral)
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
