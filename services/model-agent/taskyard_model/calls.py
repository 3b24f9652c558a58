"""One request to a model: its span, its price, and its failure as one of the contract's codes."""

import asyncio
import contextlib
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import direct, exceptions
from pydantic_ai.messages import (
    ModelRequest,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    SystemPromptPart,
    TextPart,
    TextPartDelta,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.usage import RequestUsage

from taskyard import Context, ToolError, logs, tracing
from taskyard.errors import Code
from taskyard.secrets import scrub
from taskyard_model.prompting import Prompt
from taskyard_model.providers import connect
from taskyard_model.settings import Choice, ModelSettings, bad_setting

log = logging.getLogger(__name__)

_USUAL = RequestUsage(input_tokens=1_500, output_tokens=500)
"""What a call reserves. The most that it could cost would keep a small budget from making any."""
_BY_TOOL_CALL = ("anthropic", "groq", "openrouter")
"""Their structured output is always strict, or is only for some of their models."""
_SPAN_NAMES = {"azure": "azure.ai.openai", "google": "gcp.gemini", "google-cloud": "gcp.vertex_ai"}
_CHARS_A_TOKEN = 4


@dataclass
class Reply:
    text: str = ""
    cut: bool = False
    """Whether it ran into the limit on tokens."""
    response: ModelResponse | None = None


class LanguageModel:
    def __init__(self, choice: Choice, settings: ModelSettings) -> None:
        self._choice = choice
        self._settings = settings
        try:
            self.model = connect(choice)
            self._native = choice.provider not in _BY_TOOL_CALL and self.model.profile.get(
                "supports_json_schema_output"
            )
        except (exceptions.UserError, ValueError) as error:
            raise bad_setting(self._hide_keys(f"Cannot use {choice}: {error}")) from None
        self.usual_usd = self._price(ModelResponse([], usage=_USUAL, model_name=choice.name))
        self.usual_tokens = _USUAL.total_tokens

    async def ask(self, prompt: Prompt, name: str, schema: dict[str, Any], ctx: Context) -> Reply:
        """The reply's text should be JSON of this schema."""
        if self._native:
            wanted = OutputObjectDefinition(schema, name=name, strict=False)
            parameters = ModelRequestParameters(output_mode="native", output_object=wanted)
        else:
            tool = ToolDefinition(
                name=name, description=f"Give your {name}.", parameters_json_schema=schema, strict=False, kind="output"
            )
            parameters = ModelRequestParameters(output_mode="tool", output_tools=[tool], allow_text_output=False)
        async with self._call(prompt, ctx) as reply:
            with contextlib.suppress(exceptions.ModelEmptyResponseError):
                reply.response = await direct.model_request(
                    self.model,
                    _messages(prompt),
                    model_settings={"max_tokens": self._settings.max_tokens},
                    model_request_parameters=parameters,
                )
        return reply

    async def stream(self, prompt: Prompt, write: Callable[[str], Awaitable[None]], ctx: Context) -> Reply:
        async with (
            self._call(prompt, ctx) as reply,
            direct.model_request_stream(
                self.model, _messages(prompt), model_settings={"max_tokens": self._settings.max_tokens}
            ) as events,
        ):
            async for event in events:
                if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                    await write(event.part.content)
                elif isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                    await write(event.delta.content_delta)
            reply.response = events.get()
        return reply

    @contextlib.asynccontextmanager
    async def _call(self, prompt: Prompt, ctx: Context) -> AsyncIterator[Reply]:
        choice, reply = self._choice, Reply()
        facts: dict[str, Any] = {
            "provider.name": _SPAN_NAMES.get(choice.provider, choice.provider),
            "request.model": choice.name,
            "request.max_tokens": self._settings.max_tokens,
        }
        if self._settings.trace_content:
            facts["system_instructions"] = json.dumps(
                [{"type": "text", "content": tracing.excerpt(prompt.system.encode())}]
            )
            facts["input.messages"] = tracing.message_list("user", prompt.user)
        with tracing.span(f"chat {choice.name}", tracing.genai_attributes("chat", facts), kind="client") as span:
            try:
                async with asyncio.timeout(self._settings.seconds):
                    yield reply
            except Exception as error:
                if _cost_nothing(error):
                    ctx.charge()
                raise self._explain(error) from None
            if reply.response is not None:
                span.attributes |= tracing.genai_attributes("chat", self._settle(prompt, reply, reply.response, ctx))

    def _settle(self, prompt: Prompt, reply: Reply, response: ModelResponse, ctx: Context) -> dict[str, Any]:
        """Read the response and charge for it. Gives what the span should say."""
        arguments = response.tool_calls[0].args if response.tool_calls else response.text
        reply.text = json.dumps(arguments) if isinstance(arguments, dict) else arguments or ""
        reply.cut = response.finish_reason == "length"
        usage = response.usage
        if not usage.total_tokens:  # A server that counts nothing must not be free of the budget.
            sent, received = (len(text) // _CHARS_A_TOKEN for text in ("".join(prompt), reply.text))
            usage = RequestUsage(input_tokens=sent, output_tokens=received)
        usd = self._price(replace(response, usage=usage))
        ctx.charge(usd=usd or 0.0, tokens=usage.total_tokens)
        facts = {
            "response.model": response.model_name,
            "response.id": response.provider_response_id,
            "usage.input_tokens": usage.input_tokens,
            "usage.output_tokens": usage.output_tokens,
            "usage.cost": usd,
            "output.messages": tracing.message_list("assistant", reply.text) if self._settings.trace_content else None,
        }
        return {name: value for name, value in facts.items() if value is not None}

    def _price(self, response: ModelResponse) -> float | None:
        if response.usage.cost is not None:
            return float(response.usage.cost)
        # On Azure, only the response names the model. Elsewhere it may name a version that the table lacks.
        for name in filter(None, (response.model_name, self._choice.name)):
            named = replace(
                response, model_name=name, provider_name=self.model.system, provider_url=self.model.base_url
            )
            with contextlib.suppress(LookupError, ValueError):
                return float(named.cost().total_price)
        return None

    def _explain(self, error: Exception) -> ToolError:
        status = error.status_code if isinstance(error, exceptions.ModelHTTPError) else 0
        code: Code
        if ours := next((each for each in _causes(error) if isinstance(each, ToolError)), None):
            return ours
        if isinstance(error, TimeoutError):
            code, cause = "timeout", f"did not finish in {self._settings.seconds:g} s (TASKYARD_MODEL_WAIT_SECONDS)"
        elif status in (401, 403) or isinstance(error, exceptions.ModelAuthenticationError):
            # What the provider says is left out, since some quote part of the key.
            code, cause = "unavailable", f"refused the key or identity (HTTP {status})"
        elif status:
            code = _code_of(status)
            cause = f"answered HTTP {status}: {self._hide_keys(_said(getattr(error, 'body', '')))[:300]}"
        elif isinstance(error, exceptions.ModelTimeoutError):
            code, cause = "timeout", "did not answer in time"
        elif isinstance(error, exceptions.ModelConnectionError):
            code, cause = "unavailable", "cannot be reached, or broke off"
        elif isinstance(error, exceptions.ModelInvalidResponseError) or _from_json(error):
            # The SDK's words quote scraps of the reply, in which a key would be too short to recognise.
            code, cause = "tool_failed", "gave a reply that is not in its API's form. Check TASKYARD_MODEL_BASE_URL"
        else:
            code, cause = "tool_failed", f"failed with {type(error).__name__}: {self._hide_keys(str(error))[:300]}"
        message = f"The model {self._choice} {cause.rstrip('.: ')}."
        log.warning("%s", message)
        return ToolError(code, message, retry_after=getattr(error, "retry_after", None))

    def _hide_keys(self, text: str) -> str:
        return scrub(text, logs.provider_keys() | set(filter(None, [self._choice.key])))


def _messages(prompt: Prompt) -> list[ModelRequest]:
    return [ModelRequest([SystemPromptPart(prompt.system), UserPromptPart(prompt.user)])]


def _causes(error: BaseException | None) -> list[BaseException]:
    return [error, *_causes(error.__cause__)] if error else []


def _from_json(error: Exception) -> bool:
    return any(isinstance(each, json.JSONDecodeError) for each in _causes(error))


def _cost_nothing(error: Exception) -> bool:
    """Whether the request was turned away. After any other failure the reservation stands, as the best guess."""
    if isinstance(error, exceptions.ModelHTTPError):
        return not error.in_stream
    # Each SDK has its own HTTP library, and they share these names.
    return any(type(each).__name__ in ("ConnectError", "ConnectTimeout", "ToolError") for each in _causes(error))


def _code_of(status: int) -> Code:
    if status == 429:
        return "rate_limited"
    if status in (408, 504):
        return "timeout"
    return "unavailable" if status >= 500 else "tool_failed"


def _said(body: object) -> str:
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message")):
        body = inner
    return " ".join(str(body or "").split())
