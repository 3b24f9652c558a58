"""A pydantic-ai model for each provider. Each imports only its own SDK, and none retries."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from pydantic_ai.models import Model

from taskyard import ToolError
from taskyard_model.settings import Choice, bad_setting

_NO_KEY = "none"
"""OpenAI's SDK insists on a key, and a local server ignores it."""


def connect(choice: Choice) -> Model:
    """Make the model's client. No request is sent yet."""
    return _BY_PROVIDER[choice.provider](choice)


def _variable(name: str) -> str | None:
    """One of a provider's own variables, which only that provider's model reads."""
    return os.environ.get(name, "").strip() or None


def _key(choice: Choice, *variables: str) -> str:
    if key := choice.key or next(filter(None, map(_variable, variables)), None):
        return key
    raise bad_setting(
        f"{choice} needs a key. Set {variables[0]}, or TASKYARD_MODEL_API_KEY for TASKYARD_MODEL's provider."
    )


def _openai(choice: Choice) -> Model:
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    # A key for OpenAI that happens to be in the environment is not for another server.
    key = (choice.key or _NO_KEY) if choice.base_url else _key(choice, "OPENAI_API_KEY")
    provider = OpenAIProvider(base_url=choice.base_url, api_key=key)
    provider.client.max_retries = 0
    return OpenAIChatModel(choice.name, provider=provider)


def _ollama(choice: Choice) -> Model:
    from pydantic_ai.models.ollama import OllamaModel
    from pydantic_ai.providers.ollama import OllamaProvider

    url = (choice.base_url or _variable("OLLAMA_BASE_URL") or "http://127.0.0.1:11434").rstrip("/")
    provider = OllamaProvider(base_url=url if urlsplit(url).path else f"{url}/v1", api_key=choice.key)
    provider.client.max_retries = 0
    return OllamaModel(choice.name, provider=provider)


def _openrouter(choice: Choice) -> Model:
    from pydantic_ai.models.openrouter import OpenRouterModel
    from pydantic_ai.providers.openrouter import OpenRouterProvider

    provider = OpenRouterProvider(base_url=choice.base_url, api_key=_key(choice, "OPENROUTER_API_KEY"))
    provider.client.max_retries = 0
    return OpenRouterModel(choice.name, provider=provider)


def _azure(choice: Choice) -> Model:
    from openai import AsyncAzureOpenAI, DefaultAsyncHttpxClient
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.azure import AzureProvider

    if not (endpoint := choice.base_url or _variable("AZURE_OPENAI_ENDPOINT")):
        raise bad_setting(
            f"{choice} needs its resource's address. Set TASKYARD_MODEL_BASE_URL or AZURE_OPENAI_ENDPOINT."
        )
    if not (version := choice.api_version or _variable("OPENAI_API_VERSION")):
        raise bad_setting(f"{choice} needs an API version, such as 2024-10-21. Set TASKYARD_MODEL_API_VERSION.")
    key = choice.key or _variable("AZURE_OPENAI_API_KEY")
    parts = urlsplit(endpoint)
    client = AsyncAzureOpenAI(
        # The portal shows a deployment's whole address, and the SDK adds that part itself.
        azure_endpoint=parts._replace(path=f"{parts.path}/".partition("/openai/")[0], query="").geturl(),
        api_version=version,
        api_key=key,
        azure_ad_token_provider=None if key else _entra_token(),
        max_retries=0,
        # The SDK's own client would take the key and the prompt to wherever a redirect leads.
        http_client=DefaultAsyncHttpxClient(follow_redirects=False),
    )
    return OpenAIChatModel(choice.name, provider=AzureProvider(openai_client=client))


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


def _anthropic(choice: Choice) -> Model:
    from anthropic import AsyncAnthropic, DefaultAsyncHttpxClient
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    federated = _variable("ANTHROPIC_FEDERATION_RULE_ID") and not choice.key
    key = None if federated else _key(choice, "ANTHROPIC_API_KEY")
    client = AsyncAnthropic(
        api_key=key,
        base_url=choice.base_url and choice.base_url.removesuffix("/v1"),
        max_retries=0,
        http_client=DefaultAsyncHttpxClient(follow_redirects=False),
    )
    return AnthropicModel(choice.name, provider=AnthropicProvider(anthropic_client=client))


def _google(choice: Choice) -> Model:
    from google.genai.types import HttpRetryOptions
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider
    from pydantic_ai.providers.google_cloud import GoogleCloudProvider

    once = HttpRetryOptions(attempts=1)
    if choice.provider == "google":
        key = _key(choice, "GOOGLE_API_KEY", "GEMINI_API_KEY")
        return GoogleModel(
            choice.name, provider=GoogleProvider(api_key=key, base_url=choice.base_url, retry_options=once)
        )
    project = None if choice.key else _variable("GOOGLE_CLOUD_PROJECT")
    if not (choice.key or project):
        raise bad_setting(f"{choice} needs GOOGLE_CLOUD_PROJECT, or a key in TASKYARD_MODEL_API_KEY.")
    cloud = GoogleCloudProvider(api_key=choice.key, project=project, base_url=choice.base_url, retry_options=once)
    return GoogleModel(choice.name, provider=cloud)


def _groq(choice: Choice) -> Model:
    from pydantic_ai.models.groq import GroqModel
    from pydantic_ai.providers.groq import GroqProvider

    url = choice.base_url and choice.base_url.removesuffix("/openai/v1")
    provider = GroqProvider(base_url=url, api_key=_key(choice, "GROQ_API_KEY"))
    provider.client.max_retries = 0
    return GroqModel(choice.name, provider=provider)


_BY_PROVIDER = {
    "openai": _openai,
    "azure": _azure,
    "anthropic": _anthropic,
    "google": _google,
    "google-cloud": _google,
    "groq": _groq,
    "openrouter": _openrouter,
    "ollama": _ollama,
}
