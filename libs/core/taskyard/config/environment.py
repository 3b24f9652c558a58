"""Reads settings from the environment, and variables from `.env`."""

import io
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from dotenv.parser import parse_stream
from pydantic import AfterValidator, AliasGenerator, BeforeValidator, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, PydanticBaseSettingsSource, SettingsConfigDict

from taskyard.config.files import CURLY_ADVICE, check_backslashes, is_curly_quoted, read_text, unfenced
from taskyard.contract.errors import TaskyardError

NO_DOTENV = "TASKYARD_NO_DOTENV"
"""Turns `.env` off. A local mesh sets it for its processes, which would else read there the secrets kept from them."""
_DOTENV_NAME = re.compile(r"\s*(?:export\s+)?'?(\w+)")


def _split_names(names: object) -> object:
    return tuple(dict.fromkeys(names.replace(",", " ").split())) if isinstance(names, str) else names


def _from_home(path: Path) -> Path:
    return Path(re.sub(r"\A\$(HOME|\{HOME\})(?=/|\Z)", "~", str(path))).expanduser()


HomePath = Annotated[Path, AfterValidator(_from_home)]
"""A path that may start with `~` or `$HOME`, which no shell has expanded if it came from `.env`."""
Names = Annotated[tuple[str, ...], BeforeValidator(_split_names)]
"""A list with commas or spaces between its items."""
AnyCase = BeforeValidator(lambda text: text.lower() if isinstance(text, str) else text)


class EnvironmentSettings(BaseSettings):
    """The base of every class of settings. `load` reads the environment; the constructor takes only its arguments.

    The field `max_steps` is set by `TASKYARD_MAX_STEPS`. `Field(validation_alias=...)` names another variable.

    Each variable holds one value, and no JSON. A bad one raises `TaskyardError` with its name.
    """

    model_config = SettingsConfigDict(
        alias_generator=AliasGenerator(validation_alias=lambda field: f"TASKYARD_{field.upper()}"),
        validate_by_name=True,
        case_sensitive=True,
        enable_decoding=False,  # No variable holds JSON.
        validate_default=False,
        allow_inf_nan=False,
        frozen=True,
        defer_build=True,
    )

    @classmethod
    def load(cls, environment: Mapping[str, str] = os.environ, known: "EnvironmentSettings | None" = None) -> Self:
        """Read the variables, of which an empty one counts as not set. The fields of `known` are taken from it."""
        names = cls.variables() - (known.variables() if known else set())
        source = EnvSettingsSource(cls)
        source.env_vars = {name: text for name in names if (text := environment.get(name, "").strip())}
        try:
            settings = cls(**source(), **(known.model_dump(exclude_unset=True) if known else {}))
        except ValidationError as error:
            problems = (
                f"{problem['loc'][0]} is {problem['input']!r}: "
                + ("Give a URL such as https://example.org" if "pattern" in problem["type"] else problem["msg"])
                for problem in error.errors()
            )
            raise TaskyardError("invalid_input", ". ".join(problems) + ".") from None
        for field, value in settings:
            if type(value) is int and (text := source.env_vars.get(cls.variable(field)) or "").endswith(".000"):
                problem = f"{cls.variable(field)} is {text!r}, which may be {value} or {value}000"
                raise TaskyardError("invalid_input", f"{problem}. Write it with no separator.")
        return settings

    @classmethod
    def variable(cls, field: str) -> str:
        """The name of the variable that sets a field."""
        return str(cls.model_fields[field].validation_alias)

    @classmethod
    def variables(cls) -> set[str]:
        return set(map(cls.variable, cls.model_fields))

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], init_settings: PydanticBaseSettingsSource, *_: Any, **__: Any
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (init_settings,)


class UnreadableDotenvError(TaskyardError):
    """`.env` cannot be opened, or is not text."""


def export_dotenv() -> None:
    """Add the variables of `.env` to `os.environ`, where agents and libraries look. Those already set win."""
    os.environ.update({name: value for name, value in read_dotenv().items() if name not in os.environ})


def read_dotenv(path: Path = Path(".env"), only: Collection[str] | None = None) -> dict[str, str]:
    """The file's variables. With `only`, a line that is not about one of those names may hold anything.

    pydantic-settings' own reader would skip a bad line in silence, and expand a `${...}` in a password.
    """
    if os.environ.get(NO_DOTENV) or not path.is_file():
        return {}
    try:
        content = read_text(path)
    except TaskyardError as error:
        raise UnreadableDotenvError(error.code, error.message) from None
    return parse_dotenv(content, path, only)


def parse_dotenv(content: str, path: Path, only: Collection[str] | None = None) -> dict[str, str]:
    values = {}
    for line in parse_stream(io.StringIO(re.sub("(?m)^\u200b+", "", unfenced(content)))):
        if only is not None and not ((name := _DOTENV_NAME.match(line.original.string)) and name[1].upper() in only):
            continue
        # The parser counts blank lines as the start of the next entry.
        text = line.original.string
        number = line.original.line + text[: len(text) - len(text.lstrip())].count("\n")
        # It would take PowerShell's `$env:NAME`, or the quote that a spreadsheet puts first, for a part of the name.
        if line.error or (line.key and (line.value is None or line.key.startswith(("$", '"')))):
            raise TaskyardError("invalid_input", f"{path}, line {number}: expected NAME=value.")
        if line.value and is_curly_quoted(line.value) and not text.rstrip().endswith(("'", '"')):
            raise TaskyardError("invalid_input", f"{path}, line {number}: {CURLY_ADVICE}.")
        if line.value and not line.value.isprintable():
            check_backslashes("\n" * (number - 1) + text.lstrip(), str(path))
        if line.key and line.value is not None:
            is_ours = line.key.upper().startswith(("TASKYARD_", "NATS_", "OTEL_", "DEMO_MODE"))
            values[line.key.upper() if is_ours else line.key] = line.value
    return values
