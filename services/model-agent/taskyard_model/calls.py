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

from taskyard import Context, ErrorCode, ToolError
from taskyard.providers import Meter, estimate_tokens, mask, span
from taskyard_model.prices import Prices
from taskyard_model.prompting import ChatMessages
from taskyard_model.providers import connect
from taskyard_model.settings import Choice, ModelSettings, bad_setting

log = logging.getLogger(__name__)

_BY_TOOL_CALL = ("anthropic", "groq", "openrouter")
"""Providers that are asked for JSON by a tool call. Their structured output is always strict, or not for all models."""
_SPAN_NAMES = {"azure": "azure.ai.openai", "google": "gcp.gemini", "google-cloud": "gcp.vertex_ai"}
_CHARS_A_TOKEN = 4
_TRACED_BYTES = 16 * 1024
_FRAMING_TOKENS = 50
"""What a provider puts round the messages."""
_TOOL_TOKENS = 550
"""What it adds to explain how to call a tool."""
_HEADING_TOKENS = 100
"""For the headings and fences that a Prompt's JSON turns into."""


@dataclass
class Reply:
    max_tokens: int
    by_budget: bool
    """Whether the budget set `max_tokens`, and not the setting."""
    text: str = ""
    cut: bool = False
    """Whether it ran into `max_tokens`."""
    response: ModelResponse | None = None

    @property
    def limit(self) -> str:
        source = "all that the budget had left" if self.by_budget else "TASKYARD_MODEL_MAX_TOKENS"
        return f"{self.max_tokens:,} tokens ({source})"

    @property
    def failure(self) -> ErrorCode:
        """The code for a reply that cannot be used."""
        return "over_budget" if self.cut and self.by_budget else "tool_failed"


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
        self.prices = Prices(choice, self.model)

    def meter(self, empty: ChatMessages, schema: dict[str, Any] | None) -> Meter:
        """The meter of a tool whose messages are `empty` when its input holds nothing."""
        fixed = self._count(empty, schema) + _HEADING_TOKENS
        return Meter(rates=self.prices.rates, fixed_tokens=fixed, max_reply=self._settings.model_max_tokens)

    async def ask(self, chat: ChatMessages, name: str, schema: dict[str, Any], ctx: Context) -> Reply:
        """Ask for JSON of this schema. Whether the reply's text is that is for the caller to check."""
        if self._native:
            wanted = OutputObjectDefinition(schema, name=name, strict=False)
            parameters = ModelRequestParameters(output_mode="native", output_object=wanted)
        else:
            tool = ToolDefinition(
                name=name, description=f"Give your {name}.", parameters_json_schema=schema, strict=False, kind="output"
            )
            parameters = ModelRequestParameters(output_mode="tool", output_tools=[tool], allow_text_output=False)
        async with self._call(chat, schema, ctx) as reply:
            with contextlib.suppress(exceptions.ModelEmptyResponseError):
                reply.response = await direct.model_request(
                    self.model,
                    _messages(chat),
                    model_settings={"max_tokens": reply.max_tokens},
                    model_request_parameters=parameters,
                )
        return reply

    async def stream(self, chat: ChatMessages, write: Callable[[str], Awaitable[None]], ctx: Context) -> Reply:
        async with (
            self._call(chat, None, ctx) as reply,
            direct.model_request_stream(
                self.model, _messages(chat), model_settings={"max_tokens": reply.max_tokens}
            ) as events,
        ):
            async for event in events:
                if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                    await write(event.part.content)
                elif isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                    await write(event.delta.content_delta)
            reply.response = events.get()
        return reply

    def _count(self, chat: ChatMessages, schema: dict[str, Any] | None) -> int:
        """The tokens of a request, with the schema of its reply."""
        text = "".join(chat) + (json.dumps(schema) if schema else "")
        added = _FRAMING_TOKENS + (_TOOL_TOKENS if schema and not self._native else 0)
        return estimate_tokens(text.encode(errors="replace")) + added

    def _longest_reply(self, chat: ChatMessages, schema: dict[str, Any] | None, ctx: Context) -> int:
        """What is left of the step's reservation once this prompt is paid for. Raises if that is too little."""
        if (reserved := ctx.reserved) is None:
            return self._settings.model_max_tokens
        meter = Meter(rates=self.prices.rates, fixed_tokens=0, max_reply=self._settings.model_max_tokens)
        tokens = self._count(chat, schema)
        if (longest := meter.longest_reply(tokens, reserved.usd, reserved.tokens)) < meter.least_reply:
            ctx.charge()
            raise ToolError(
                "over_budget",
                f"A prompt of about {tokens:,} tokens leaves {self._choice} no room for a reply, "
                f"within the {reserved.usd:g} USD and {reserved.tokens:,} tokens that the budget gave this call.",
            )
        return longest

    @contextlib.asynccontextmanager
    async def _call(self, chat: ChatMessages, schema: dict[str, Any] | None, ctx: Context) -> AsyncIterator[Reply]:
        longest = self._longest_reply(chat, schema, ctx)
        choice, reply = self._choice, Reply(longest, by_budget=longest < self._settings.model_max_tokens)
        details: dict[str, Any] = {
            "operation.name": "chat",
            "provider.name": _SPAN_NAMES.get(choice.provider, choice.provider),
            "request.model": choice.name,
            "request.max_tokens": longest,
        }
        if self._settings.trace_content:
            details["system_instructions"] = json.dumps(_traced_parts(chat.system))
            details["input.messages"] = json.dumps([{"role": "user", "parts": _traced_parts(chat.user)}])
        with span(f"chat {choice.name}", _genai(details)) as attributes:
            try:
                async with asyncio.timeout(self._settings.seconds):
                    yield reply
            except Exception as error:
                if _cost_nothing(error):
                    ctx.charge()
                raise self._explain(error) from None
            if reply.response is not None:
                attributes |= _genai(self._read_and_charge(chat, reply, reply.response, ctx))

    def _read_and_charge(
        self, chat: ChatMessages, reply: Reply, response: ModelResponse, ctx: Context
    ) -> dict[str, Any]:
        """Read the response and charge for it. Gives what the span should say."""
        arguments = response.tool_calls[0].args if response.tool_calls else response.text
        reply.text = json.dumps(arguments) if isinstance(arguments, dict) else arguments or ""
        reply.cut = response.finish_reason == "length"
        usage = response.usage
        if not usage.total_tokens:  # A server that counts nothing must not be free of the budget.
            sent, received = (len(text) // _CHARS_A_TOKEN for text in ("".join(chat), reply.text))
            usage = RequestUsage(input_tokens=sent, output_tokens=min(received, reply.max_tokens))
        usd = self.prices.of(replace(response, usage=usage))
        ctx.charge(usd=usd, tokens=usage.total_tokens)
        details: dict[str, Any] = {
            "response.model": response.model_name,
            "response.id": response.provider_response_id,
            "usage.input_tokens": usage.input_tokens,
            "usage.output_tokens": usage.output_tokens,
            "usage.cost": usd,
        }
        if self._settings.trace_content:
            details["output.messages"] = json.dumps([{"role": "assistant", "parts": _traced_parts(reply.text)}])
        return details

    def _explain(self, error: Exception) -> ToolError:
        status = error.status_code if isinstance(error, exceptions.ModelHTTPError) else 0
        code: ErrorCode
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
        return str(mask(text, [self._choice.key] if self._choice.key else [], environment=True))


def _genai(details: dict[str, Any]) -> dict[str, Any]:
    return {f"gen_ai.{name}": value for name, value in details.items() if value is not None}


def _traced_parts(text: str) -> list[dict[str, str]]:
    """A message's text in the form of GenAI's span attributes, cut to a size that collectors accept."""
    shown = text.encode()[:_TRACED_BYTES].decode(errors="ignore")
    return [{"type": "text", "content": text if shown == text else f"{shown}… (cut)"}]


def _messages(chat: ChatMessages) -> list[ModelRequest]:
    return [ModelRequest([SystemPromptPart(chat.system), UserPromptPart(chat.user)])]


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


def _code_of(status: int) -> ErrorCode:
    if status == 429:
        return "rate_limited"
    if status in (408, 504):
        return "timeout"
    return "unavailable" if status >= 500 else "tool_failed"


def _said(body: object) -> str:
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message")):
        body = inner
    return " ".join(str(body or "").split())
