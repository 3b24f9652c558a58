"""Why a call to a model failed, or why its response cannot be used, as one of the contract's codes and a cause.

A wrong key, a spent quota, a dead endpoint, a 5xx or a stream that breaks off is `unavailable`. A 429 is
`rate_limited`, and a 408, a 504 or a late reply is `timeout`. Any other refusal, a content filter, or a prompt that
the server cut is `tool_failed`.
"""

import json
import re

from pydantic_ai import exceptions as errors
from pydantic_ai.messages import ModelResponse

from taskyard import ErrorCode, ToolError
from taskyard.providers import estimate_tokens
from taskyard_model.settings import Choice

Failure = tuple[ErrorCode, str]
BROKE_OFF: Failure = ("unavailable", "broke off before the end of its reply")

_CODES: list[tuple[type[Exception], ErrorCode]] = [
    (errors.ModelRateLimitError, "rate_limited"),
    (errors.ModelTimeoutError, "timeout"),
    (errors.ModelQuotaExceededError, "unavailable"),
    (errors.ModelAuthenticationError, "unavailable"),
    (errors.ModelUnavailableError, "unavailable"),
    (errors.ModelServerError, "unavailable"),
]
_REMEDIES = {
    "tokens per minute": "The longest reply counts too, so a lower TASKYARD_MODEL_MAX_TOKENS may fit",
    "api version": "Without TASKYARD_MODEL_API_VERSION and OPENAI_API_VERSION, Azure's v1 API serves every model",
    "v1/responses": "Name it as openai-responses:NAME",
}
_ALSO_STOP = ("eos", "eos_token", "end_turn", "stop_sequence")
"""What other servers with OpenAI's API call `stop`."""
_UNSPLIT = re.compile(r"[^\w\n]?[^\W\d]+|\d{1,3}|[^\w\s]+")
"""The pieces that tokenizers cut a text into first. Each is one token or more."""


def of_error(error: Exception) -> Failure:
    if isinstance(error, errors.ModelHTTPError):
        code: ErrorCode = next((code for kind, code in _CODES if isinstance(error, kind)), "tool_failed")
        if error.status_code == 401:  # What the provider says is left out, since some quote part of the key.
            return code, "refused the key or identity (HTTP 401)"
        said = _said(error.body)
        remedy = next((f"{remedy}. It " for sign, remedy in _REMEDIES.items() if sign in said.lower()), "")
        cause = f"answered HTTP {error.status_code}" + (f". {remedy}said: {said}" if remedy else f": {said}")
        return "timeout" if error.status_code == 504 else code, cause
    if isinstance(error, errors.ModelTimeoutError):
        return "timeout", "did not answer in time"
    if isinstance(error, errors.ModelConnectionError):
        return "unavailable", "cannot be reached, or broke off"
    if isinstance(error, errors.ModelEmptyResponseError):
        return "tool_failed", "gave an empty reply"
    if isinstance(error, errors.ModelInvalidResponseError) or isinstance(error.__cause__, json.JSONDecodeError):
        # The SDK's words quote scraps of the reply, in which a key would be too short to recognise.
        return "tool_failed", "gave a reply that is not in its API's form. Check TASKYARD_MODEL_BASE_URL"
    return "tool_failed", f"failed with {type(error).__name__}: {error}"


def cost_nothing(error: Exception) -> bool:
    """Whether the request was turned away. After any other failure the reservation stands, as the best guess."""
    if isinstance(error, errors.ModelHTTPError):
        return not error.in_stream
    return isinstance(error, ToolError) or getattr(error, "phase", None) in ("pool", "connect")


def of_response(response: ModelResponse, choice: Choice, prompt: str, *, streamed: bool) -> Failure | None:
    """What is wrong with a response, unless the model read the whole prompt and stopped, or reached its limit."""
    details = response.provider_details or {}
    reason, given = response.finish_reason, details.get("finish_reason") or details.get("block_reason")
    if reason == "content_filter":
        words = ": ".join(filter(None, (given, details.get("refusal"))))
        return "tool_failed", f"refused, or its provider's content filter did ({words})"
    if _lost_its_start(prompt, counted := response.usage.input_tokens, choice):
        return "tool_failed", (
            f"read only {counted:,} tokens of a prompt of about {estimate_tokens(prompt.encode(errors='replace')):,}, "
            "since its context is too small. Raise that on its server, as with OLLAMA_CONTEXT_LENGTH=32768"
        )
    # pydantic-ai reads a missing reason as `stop`, which is safe only where the reply came in one piece.
    if streamed and not given:
        return BROKE_OFF
    # With `error` alone, Groq hands back a call that missed the schema, which is read like any other.
    ended = reason in ("stop", "length", "tool_call") or given in _ALSO_STOP
    if streamed and response.tool_calls:
        return "tool_failed", "did not finish its reply (it called a tool)"
    if given and (not ended or given == "model_context_window_exceeded"):
        return "tool_failed", f"did not finish its reply ({given})"
    return None


def _lost_its_start(prompt: str, counted: int, choice: Choice) -> bool:
    """Whether the server counted fewer tokens than the prompt has. Ollama cuts one to fit, and says nothing."""
    least = min(len(_UNSPLIT.findall(prompt)), len(prompt) // 4) * 0.9
    past_usual_size = min((counted - 2**power for power in range(9, 21)), key=abs)
    if choice.server != "ollama":  # Some proxies leave cached tokens out, so a low count alone proves nothing.
        return counted < least and abs(past_usual_size) <= 4
    if past_usual_size in (-1, 0):
        return counted < estimate_tokens(prompt.encode(errors="replace"))
    return 500 < counted < least  # No context is smaller, so a lower figure is not a count of the prompt.


def _said(body: object) -> str:
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message")):
        body = inner
    return " ".join(str(body or "").split())
