"""The pydantic-ai model for a choice. Its provider and profile know the API, and import only their own SDK.

A new provider needs its name in `settings.py`, a case here if it takes more than a key, and its package in the extra
`model`. If it must be asked for JSON by a tool call, it goes in `_BY_TOOL_CALL` in `calls.py`. Its key is listed in
`taskyard_cli/local/environment.py` and `compose.yaml`, and its API in `tests/unit/model/wire.py`.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable
from typing import Any, cast
from urllib.parse import urlsplit

from pydantic_ai.models import Model, infer_model
from pydantic_ai.profiles.openai import OpenAIModelProfile, openai_model_profile
from pydantic_ai.providers import infer_provider_class

from taskyard import ToolError
from taskyard_model.settings import Choice, bad_setting

_ADDED_BY_SDK = {"anthropic": "/v1", "groq": "/openai/v1"}


def connect(choice: Choice) -> Model:
    """Make the model's client. No request is sent yet."""
    make: Any = infer_provider_class(choice.server)
    provider = make(**_arguments(choice, make.credential_env_vars))
    host = urlsplit(provider.base_url).hostname or ""
    if choice.server == "openai" and not choice.api and not f".{host}".endswith(".openai.com"):
        from pydantic_ai.models.openai import OpenAIChatModel

        # Many servers pass over `max_completion_tokens`, and only OpenAI's reasoning models refuse `max_tokens`.
        reasons = bool(openai_model_profile(choice.name.rpartition("/")[2]).get("openai_supports_reasoning"))
        profile = OpenAIModelProfile(openai_chat_supports_max_completion_tokens=reasons or host.endswith(".azure.com"))
        return OpenAIChatModel(choice.name, provider=provider, profile=profile)
    return infer_model(f"{choice.server}{choice.api}:{choice.name}", lambda _: provider)


def keeping_tags(model: Model) -> Model:
    """The same model, with its text as it was written. pydantic-ai would cut `<think>` out of a JSON string too."""
    make: Any = type(model)
    profile = {**model.profile, "thinking_tags": ("\0<", ">\0")}
    return cast(Model, make(model.model_name, provider=model.provider, profile=profile))


def _arguments(choice: Choice, key_variables: tuple[str, ...]) -> dict[str, Any]:
    url = choice.base_url and choice.base_url.removesuffix(_ADDED_BY_SDK.get(choice.server, ""))
    key = choice.key
    match choice.server:
        case "azure":
            return {"openai_client": _azure_client(choice)}
        case "anthropic" if _variable("ANTHROPIC_FEDERATION_RULE_ID") and not key:
            from anthropic import AsyncAnthropic, DefaultAsyncHttpxClient

            http = DefaultAsyncHttpxClient(follow_redirects=False)
            return {"anthropic_client": AsyncAnthropic(base_url=url, http_client=http)}
        case "google-cloud" if not key:
            if not (project := _variable("GOOGLE_CLOUD_PROJECT")):
                raise bad_setting(f"{choice} needs GOOGLE_CLOUD_PROJECT, or a key in TASKYARD_MODEL_API_KEY.")
            # From Gemini 3 on, no single region serves them.
            is_global = choice.name.startswith("gemini-") and not choice.name.startswith(("gemini-1.", "gemini-2."))
            location = _variable("GOOGLE_CLOUD_LOCATION") or ("global" if is_global else None)
            return {"project": project, "location": location, "base_url": url}
        case "ollama":
            url = (url or _variable("OLLAMA_BASE_URL") or "http://127.0.0.1:11434").rstrip("/")
            return {"api_key": key, "base_url": url if urlsplit(url).path else f"{url}/v1"}
        case "openai" if url:
            key = key or "none"  # A key for OpenAI that happens to be in the environment is not for another server.
    if not (key := key or next(filter(None, map(_variable, key_variables)), None)):
        raise bad_setting(
            f"{choice} needs a key. Set {key_variables[0]}, or TASKYARD_MODEL_API_KEY for TASKYARD_MODEL's provider."
        )
    return {"api_key": key, "base_url": url}


def _variable(name: str) -> str | None:
    """One of a provider's own variables, which only that provider's model reads."""
    return os.environ.get(name, "").strip() or None


def _azure_client(choice: Choice) -> object:
    """A client of the v1 API, which serves every model, or of the dated version that the operator named."""
    from openai import AsyncAzureOpenAI, AsyncOpenAI, DefaultAsyncHttpxClient

    if not (address := choice.base_url or _variable("AZURE_OPENAI_ENDPOINT")):
        raise bad_setting(f"{choice} needs an address. Set TASKYARD_MODEL_BASE_URL or AZURE_OPENAI_ENDPOINT.")
    # The portal shows a deployment's whole address, and the SDK adds that part itself.
    parts = urlsplit(address)
    endpoint = parts._replace(path=f"{parts.path}/".partition("/openai/")[0].rstrip("/"), query="").geturl()
    version = choice.api_version or _variable("OPENAI_API_VERSION") or "v1"
    key = choice.key or _variable("AZURE_OPENAI_API_KEY")
    # The SDK's own client would take the key and the prompt to wherever a redirect leads.
    http = DefaultAsyncHttpxClient(follow_redirects=False)
    if version == "v1" or "/openai/v1" in parts.path:
        return AsyncOpenAI(base_url=f"{endpoint}/openai/v1", api_key=key or _entra_token(), http_client=http)
    identity = None if key else _entra_token()
    return AsyncAzureOpenAI(
        azure_endpoint=endpoint, api_version=version, api_key=key, azure_ad_token_provider=identity, http_client=http
    )


def _entra_token() -> Callable[[], Awaitable[str]]:
    from azure.core.exceptions import AzureError
    from azure.identity import DefaultAzureCredential, get_bearer_token_provider

    fetch = get_bearer_token_provider(DefaultAzureCredential(), "https://cognitiveservices.azure.com/.default")

    async def token() -> str:
        try:
            return await asyncio.to_thread(fetch)
        except AzureError:
            raise ToolError("unavailable", "Azure gave no token for this identity, and no key is set.") from None

    return token
