"""One request to a model, with its span and its price.

The span's attributes follow OpenTelemetry's GenAI conventions, and `gen_ai.usage.cost` is what was charged. A plan
or a review that is cut at the budget's limit fails with `over_budget`, and an answer that is cut says so. A refused
request is free.
"""

import asyncio
import contextlib
import json
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import direct, exceptions
from pydantic_ai import messages as ai
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.usage import RequestUsage

from taskyard import Context, ErrorCode, ToolError
from taskyard.providers import Meter, estimate_tokens, mask, span
from taskyard_model import failures
from taskyard_model.prices import Prices
from taskyard_model.prompting import ChatMessages
from taskyard_model.providers import connect, keeping_tags
from taskyard_model.replies import AnswerText, arguments, without_reasoning
from taskyard_model.settings import Choice, ModelSettings, bad_setting

log = logging.getLogger(__name__)

_BY_TOOL_CALL = ("anthropic", "groq", "openrouter")
"""Providers that are asked for JSON by a tool call. Their structured output is always strict, or not for all models."""
_SPAN_NAMES = {"azure": "azure.ai.openai", "google": "gcp.gemini", "google-cloud": "gcp.vertex_ai"}
_REASONING_MODEL = re.compile(r"\br1\b|qwq|think|reason", re.IGNORECASE)
_CHARS_A_TOKEN = 4
"""How a call is charged if its server counts no tokens."""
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
    response: ai.ModelResponse

    @property
    def cut(self) -> bool:
        """Whether it ran into `max_tokens`."""
        return self.response.finish_reason == "length"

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
        except (exceptions.UserError, ValueError) as error:
            raise bad_setting(self._hide_keys(f"Cannot use {choice}: {error}")) from None
        self._for_json = keeping_tags(self.model)
        self._native = choice.server not in _BY_TOOL_CALL and self.model.profile.get("supports_json_schema_output")
        self._reasons_in_text = choice.server in ("openai", "ollama") and bool(_REASONING_MODEL.search(choice.name))
        """Whether its text may open with reasoning that only a closing tag marks."""
        self.prices = Prices(choice, self.model)

    def meter(self, empty: ChatMessages, schema: dict[str, Any] | None) -> Meter:
        """The meter of a tool whose messages are `empty` when its input holds nothing."""
        fixed = self._count(empty, schema) + _HEADING_TOKENS
        return Meter(rates=self.prices.rates, fixed_tokens=fixed, max_reply=self._choice.max_tokens)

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
        async with self._call(chat, schema, ctx) as (reply, request):
            reply.response = await direct.model_request(**request, model_request_parameters=parameters)
        return reply

    async def stream(self, chat: ChatMessages, write: Callable[[str], Awaitable[None]], ctx: Context) -> Reply:
        """Ask for text, and write it as it comes. What may be reasoning is held back until that is known."""
        holding, held = self._reasons_in_text, ""
        async with self._call(chat, None, ctx) as (reply, request), direct.model_request_stream(**request) as events:
            async for event in events:
                match event:
                    case ai.PartStartEvent(part=ai.ThinkingPart()):
                        holding = False
                    case (
                        ai.PartStartEvent(part=ai.TextPart(content=piece))
                        | ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=piece))
                    ):
                        held += piece
                        if holding and ">" in piece and (answer := without_reasoning(held)) != held:
                            holding, held = False, answer
                        if not holding:
                            await write(held)
                            held = ""
            reply.response = events.get()
        if not reply.cut:
            await write(held)
        return reply

    def _count(self, chat: ChatMessages, schema: dict[str, Any] | None) -> int:
        """The tokens of a request, with the schema of its reply."""
        text = "".join(chat) + (json.dumps(schema) if schema else "")
        added = _FRAMING_TOKENS + (_TOOL_TOKENS if schema and not self._native else 0)
        return estimate_tokens(text.encode(errors="replace")) + added

    def _longest_reply(self, chat: ChatMessages, schema: dict[str, Any] | None, ctx: Context) -> int:
        """What is left of the step's reservation once this prompt is paid for. Raises if that is too little."""
        if (reserved := ctx.reserved) is None:
            return self._choice.max_tokens
        meter = Meter(rates=self.prices.rates, fixed_tokens=0, max_reply=self._choice.max_tokens)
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
    async def _call(
        self, chat: ChatMessages, schema: dict[str, Any] | None, ctx: Context
    ) -> AsyncIterator[tuple[Reply, dict[str, Any]]]:
        """Gives a Reply, in which the block puts the response, and the arguments of the request."""
        choice, longest = self._choice, self._longest_reply(chat, schema, ctx)
        reply = Reply(longest, longest < choice.max_tokens, ai.ModelResponse([]))
        # The Responses API would keep the prompt, unless it is told not to.
        kept = {"openai_store": False} if type(self.model).__name__ == "OpenAIResponsesModel" else {}
        request = {
            "model": self._for_json if schema else self.model,
            "messages": [ai.ModelRequest([ai.SystemPromptPart(chat.system), ai.UserPromptPart(chat.user)])],
            "model_settings": {"max_tokens": longest, "max_retries": 0} | kept,
        }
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
                    yield reply, request
            except TimeoutError:
                waited = f"did not finish in {self._settings.seconds:g} s (TASKYARD_MODEL_WAIT_SECONDS)"
                raise self._error(("timeout", waited)) from None
            except Exception as error:
                if failures.cost_nothing(error):
                    ctx.charge()
                if isinstance(error, ToolError):
                    raise
                raise self._error(failures.of_error(error), getattr(error, "retry_after", None)) from None
            failure = failures.of_response(reply.response, choice, "".join(chat), streamed=schema is None)
            attributes |= _genai(self._charge(chat, reply, ctx, broke_off=failure == failures.BROKE_OFF))
            if failure:
                raise self._error(failure)
            reasoned = without_reasoning(text := reply.response.text or "") != text and "<think>" not in text
            if reasoned or not (schema or reply.cut):  # A reply that is held to a schema, or cut, may not show it.
                self._reasons_in_text = reasoned

    def _charge(self, chat: ChatMessages, reply: Reply, ctx: Context, *, broke_off: bool) -> dict[str, Any]:
        """Charge for a response, and give what the span should say. One that broke off keeps its reservation."""
        response, usage = reply.response, reply.response.usage
        text = (response.text or "") + "".join(arguments(response))
        if not usage.total_tokens:  # A server that counts nothing must not be free of the budget.
            sent, received = (len(each) // _CHARS_A_TOKEN for each in ("".join(chat), text))
            usage = RequestUsage(input_tokens=sent, output_tokens=min(received, reply.max_tokens))
        given = (response.provider_details or {}).get("finish_reason")
        reason = "error" if broke_off else response.finish_reason or given
        details: dict[str, Any] = {
            "response.model": response.model_name,
            "response.id": response.provider_response_id,
            "response.finish_reasons": [reason] if reason else None,
        }
        if not broke_off:
            ctx.charge(usd=(usd := self.prices.of(replace(response, usage=usage))), tokens=usage.total_tokens)
            details["usage.input_tokens"], details["usage.output_tokens"] = usage.input_tokens, usage.output_tokens
            details["usage.cost"] = usd
        if self._settings.trace_content:
            message = {"role": "assistant", "parts": _traced_parts(text), "finish_reason": reason}
            details["output.messages"] = json.dumps([message])
        return details

    def _error(self, failure: failures.Failure, retry_after: float | None = None) -> ToolError:
        message = f"The model {self._choice} {self._hide_keys(failure[1])[:500].rstrip('.: ')}."
        log.warning("%s", message)
        # The provider's words reach the caller, as an answer's do.
        return ToolError(failure[0], AnswerText().add(message), retry_after=retry_after)

    def _hide_keys(self, text: str) -> str:
        return str(mask(text, [self._choice.key] if self._choice.key else [], environment=True))


def _genai(details: dict[str, Any]) -> dict[str, Any]:
    return {f"gen_ai.{name}": value for name, value in details.items() if value is not None}


def _traced_parts(text: str) -> list[dict[str, str]]:
    """A message's text in the form of GenAI's span attributes, cut to a size that collectors accept."""
    shown = text.encode(errors="replace")[:_TRACED_BYTES].decode(errors="ignore")
    return [{"type": "text", "content": text if shown == text else f"{shown}… (cut)"}]
