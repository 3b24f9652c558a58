"""model-agent's settings, and the choice of a model for each role."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import Field, PositiveFloat, field_validator

from taskyard import TaskyardError
from taskyard.providers import EnvironmentSettings, Rate, did_you_mean, read_text
from taskyard_embeddings.local_model import Source, source_of

ROLES = ("fill", "plan", "review", "answer")
_PROVIDERS = ("openai", "azure", "anthropic", "google", "google-cloud", "groq", "openrouter", "deepseek", "ollama")
_ALIASES = {"gemini": "google", "google-gla": "google", "google-vertex": "google-cloud"}
_APIS = {"openai-chat": "-chat", "openai-responses": "-responses", "azure-responses": "-responses"}
_HOSTS = {"api.deepseek.com": "deepseek", "api.groq.com": "groq"}
_PRICE = re.compile(r"(\S+?)\s*=\s*([0-9]{1,5}(?:\.[0-9]+)?)\s*/\s*([0-9]{1,5}(?:\.[0-9]+)?)")


@dataclass(frozen=True)
class Choice:
    """A model, and how to reach it."""

    provider: str
    name: str
    api: str
    """`-chat` or `-responses` if the operator named one of OpenAI's two APIs, and else empty."""
    given_max_tokens: int | None
    base_url: str | None = field(default=None, repr=False)
    key: str | None = field(default=None, repr=False)
    api_version: str | None = None
    rate: Rate | None = None
    """Its price, if the operator gave one."""

    @property
    def server(self) -> str:
        """The provider whose dialect is spoken, which the address may give away."""
        address = urlsplit(self.base_url if self.provider == "openai" and self.base_url and not self.api else "")
        return "ollama" if address.port == 11434 else _HOSTS.get(address.hostname or "", self.provider)

    @property
    def max_tokens(self) -> int:
        """The longest reply. Groq counts it against the limit for a minute, which may be only 6,000 tokens."""
        return self.given_max_tokens or (2048 if self.server == "groq" else 4096)

    def __str__(self) -> str:
        return f"{self.provider}:{self.name}"


class ModelSettings(EnvironmentSettings):
    """docs/models.md and .env.example describe each."""

    model: str = ""
    model_fill: str = ""
    model_plan: str = ""
    model_review: str = ""
    model_answer: str = ""
    model_base_url: str | None = Field(None, repr=False)
    model_api_key: str | None = Field(None, repr=False)
    model_api_version: str | None = None
    model_prices: str = ""
    model_max_tokens: int | None = None
    model_threads: int | None = Field(None, ge=1, le=256)
    model_wait_seconds: PositiveFloat = 120
    """How long the planner waits for one call. It reads the same variable, with the same default."""
    system_prompt: str | None = None
    """The text of the file that the variable names. The rules for data and for each job's reply still follow it."""
    domain_context: str | None = None
    skills: Path | None = None
    trace_content: bool = False

    @property
    def seconds(self) -> float:
        """The timeout of one call. It is less than the planner waits, so that the planner hears the cause."""
        return self.model_wait_seconds * 0.9

    @cached_property
    def choices(self) -> dict[str, Choice]:
        """The provider's model for each role that has one."""
        for role in ROLES:
            own, variable = getattr(self, f"model_{role}"), self.variable(f"model_{role}")
            if own and (role != "fill" or not source_of(own)) and (source_of(own) or source_of(self.model)):
                raise bad_setting(
                    f"{variable} cannot be {own[:100]!r} here. The local model only chooses and fills a tool. To use "
                    "it beside another, name that one in TASKYARD_MODEL, and set TASKYARD_MODEL_FILL=local."
                )
        roles = () if source_of(self.model) else [role for role in ROLES if role != "fill" or not self.local]
        return _priced({role: self._choice(role) for role in roles}, self.model_prices)

    @cached_property
    def local(self) -> Source | None:
        """The model that runs in this process, if one does."""
        return source_of(self.model_fill or self.model)

    def _choice(self, role: str) -> Choice:
        main = _parsed("TASKYARD_MODEL", self.model)
        own = getattr(self, f"model_{role}")
        provider, name, api = _parsed(self.variable(f"model_{role}"), own) if own else main
        # One provider's key never goes to another.
        base_url, key = (self.model_base_url, self.model_api_key) if provider == main[0] else (None, None)
        return Choice(provider, name, api, self.model_max_tokens, base_url, key, self.model_api_version)

    @field_validator("model_max_tokens", mode="before")
    @classmethod
    def _is_count(cls, text: str) -> str:
        if not (text.isdecimal() and len(text) < 8 and int(text)):
            raise bad_setting(f"TASKYARD_MODEL_MAX_TOKENS is {text[:40]!r}. Give a whole number, such as 4096.")
        return text

    @field_validator("model_api_key")
    @classmethod
    def _is_key(cls, key: str) -> str:
        if not (key.isascii() and key.isprintable()):
            raise bad_setting("TASKYARD_MODEL_API_KEY holds a line break or a character that is not ASCII.")
        return key

    @field_validator("model_base_url")
    @classmethod
    def _is_address(cls, url: str) -> str:
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and len(url.split()) == 1
        except ValueError:
            valid = False
        if not valid:  # It is not quoted, since it may hold a password.
            raise bad_setting("TASKYARD_MODEL_BASE_URL must be an address such as http://localhost:8080/v1.")
        return url.rstrip("/").removesuffix("/chat/completions")

    @field_validator("system_prompt")
    @classmethod
    def _read_file(cls, name: str) -> str:
        try:
            text = read_text(Path(name).expanduser()).strip()
        except TaskyardError as error:
            raise bad_setting(f"TASKYARD_SYSTEM_PROMPT must name a text file. {error.message}") from None
        if not text:
            raise bad_setting(f"TASKYARD_SYSTEM_PROMPT names {name}, which is empty.")
        return text


def bad_setting(message: str) -> TaskyardError:
    return TaskyardError("invalid_input", message)


def _priced(choices: dict[str, Choice], prices: str) -> dict[str, Choice]:
    """The choices with their prices from TASKYARD_MODEL_PRICES, which names a model with or without its provider."""
    names = {name for choice in choices.values() for name in (choice.name, str(choice))}
    rates = {}
    for entry in filter(None, map(str.strip, prices.split(","))):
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


def _parsed(variable: str, text: str) -> tuple[str, str, str]:
    """The provider, the model's name, and the API."""
    provider, _, name = (part.strip() for part in text.partition(":"))
    if not name:
        now = f"is {text[:100]!r}" if text else "is not set"
        raise bad_setting(
            f"{variable} {now}. Give provider:name, such as openai:gpt-5.4-mini or ollama:qwen3, or local."
        )
    api = _APIS.get(provider.lower(), "")
    provider = _ALIASES.get(provider.lower(), provider.lower().removesuffix(api))
    if provider not in _PROVIDERS:
        raise bad_setting(
            f"{variable} names the provider {provider[:40]!r}.{did_you_mean(provider, _PROVIDERS)} The providers are: "
            f"{', '.join(_PROVIDERS)}. For another with OpenAI's API, use openai:NAME and TASKYARD_MODEL_BASE_URL."
        )
    return provider, name, api
