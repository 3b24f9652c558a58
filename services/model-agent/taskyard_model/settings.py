"""model-agent's own settings. No other service reads them."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

from taskyard import TaskyardError
from taskyard.config.files import read_text
from taskyard.config.settings import load_settings
from taskyard.contract.errors import did_you_mean
from taskyard.contract.metering import Rate

ROLES = ("plan", "review", "answer")
_PROVIDERS = ("openai", "azure", "anthropic", "google", "google-cloud", "groq", "openrouter", "ollama")
_ALIASES = {"gemini": "google", "google-gla": "google", "google-vertex": "google-cloud", "openai-chat": "openai"}
_PRICE = re.compile(r"(\S+?)\s*=\s*([0-9]{1,5}(?:\.[0-9]+)?)\s*/\s*([0-9]{1,5}(?:\.[0-9]+)?)")


@dataclass(frozen=True)
class Choice:
    """A model, and how to reach it."""

    provider: str
    name: str
    base_url: str | None = field(default=None, repr=False)
    key: str | None = field(default=None, repr=False)
    rate: Rate | None = None
    """Its price, if the operator gave one."""

    def __str__(self) -> str:
        return f"{self.provider}:{self.name}"


@dataclass(frozen=True)
class ModelSettings:
    choices: dict[str, Choice]
    """By role."""
    max_tokens: int
    seconds: float
    """For one call. It is less than the planner waits, so that the planner hears the cause."""
    system_prompt: str | None
    domain_context: str | None
    skills: Path | None
    trace_content: bool


def read_settings() -> ModelSettings:
    shared = load_settings()
    max_tokens = setting("TASKYARD_MODEL_MAX_TOKENS") or "4096"
    if not (max_tokens.isdecimal() and len(max_tokens) < 8 and int(max_tokens)):
        raise bad_setting(f"TASKYARD_MODEL_MAX_TOKENS is {max_tokens[:40]!r}. Give a whole number, such as 4096.")
    skills = setting("TASKYARD_SKILLS")
    return ModelSettings(
        choices=_priced({role: _choice(role) for role in ROLES}),
        max_tokens=int(max_tokens),
        seconds=shared.model_wait_seconds * 0.9,
        system_prompt=_system_prompt(),
        domain_context=setting("TASKYARD_DOMAIN_CONTEXT"),
        skills=Path(skills).expanduser() if skills else None,
        trace_content=shared.trace_content,
    )


def setting(variable: str) -> str | None:
    return os.environ.get(variable, "").strip() or None


def bad_setting(message: str) -> TaskyardError:
    return TaskyardError("invalid_input", message)


def _choice(role: str) -> Choice:
    main = _provider_and_name("TASKYARD_MODEL")
    own = f"TASKYARD_MODEL_{role.upper()}"
    provider, name = _provider_and_name(own) if setting(own) else main
    if provider != main[0]:
        return Choice(provider, name)  # One provider's key never goes to another.
    key = setting("TASKYARD_MODEL_API_KEY")
    if key and not (key.isascii() and key.isprintable()):
        raise bad_setting("TASKYARD_MODEL_API_KEY holds a line break or a character that is not ASCII.")
    return Choice(provider, name, _base_url(), key)


def _priced(choices: dict[str, Choice]) -> dict[str, Choice]:
    """The choices with their prices from TASKYARD_MODEL_PRICES, which names a model with or without its provider."""
    names = {name for choice in choices.values() for name in (choice.name, str(choice))}
    rates = {}
    for entry in filter(None, map(str.strip, (setting("TASKYARD_MODEL_PRICES") or "").split(","))):
        if not (found := _PRICE.fullmatch(entry)):
            raise bad_setting(
                f"TASKYARD_MODEL_PRICES has {entry[:100]!r}. Give NAME=IN/OUT, in USD for a million tokens, "
                "such as my-model=0.25/2."
            )
        if found[1] not in names:
            hint = did_you_mean(found[1], names)
            raise bad_setting(f"TASKYARD_MODEL_PRICES names {found[1][:100]!r}, which is not a model in use.{hint}")
        rates[found[1]] = Rate(float(found[2]), float(found[3]))
    return {role: replace(each, rate=rates.get(str(each), rates.get(each.name))) for role, each in choices.items()}


def _provider_and_name(variable: str) -> tuple[str, str]:
    text = setting(variable) or ""
    provider, _, name = (part.strip() for part in text.partition(":"))
    if not name:
        now = f"is {text[:100]!r}" if text else "is not set"
        raise bad_setting(f"{variable} {now}. Give provider:name, such as openai:gpt-5.4-mini or ollama:qwen3.")
    provider = _ALIASES.get(provider.lower(), provider.lower())
    if provider not in _PROVIDERS:
        raise bad_setting(
            f"{variable} names the provider {provider[:40]!r}.{did_you_mean(provider, _PROVIDERS)} The providers are: "
            f"{', '.join(_PROVIDERS)}. For another with OpenAI's API, use openai:NAME and TASKYARD_MODEL_BASE_URL."
        )
    return provider, name


def _base_url() -> str | None:
    if not (url := setting("TASKYARD_MODEL_BASE_URL")):
        return None
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and len(url.split()) == 1
    except ValueError:
        valid = False
    if not valid:  # It is not quoted, since it may hold a password.
        raise bad_setting("TASKYARD_MODEL_BASE_URL must be an address such as http://localhost:8080/v1.")
    return url.rstrip("/").removesuffix("/chat/completions")


def _system_prompt() -> str | None:
    if not (name := setting("TASKYARD_SYSTEM_PROMPT")):
        return None
    try:
        text = read_text(Path(name).expanduser()).strip()
    except TaskyardError as error:
        raise bad_setting(f"TASKYARD_SYSTEM_PROMPT must name a text file. {error.message}") from None
    if not text:
        raise bad_setting(f"TASKYARD_SYSTEM_PROMPT names {name}, which is empty.")
    return text
