"""Has the local model choose a tool and write its input, held to the tool's schema token by token."""

import json
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date

import numpy as np
from llguidance import LLMatcher, LLTokenizer

from taskyard import ToolError
from taskyard.providers import Filling, Offer
from taskyard_model.local.chat import Chat
from taskyard_model.local.config import MAX_TOKENS
from taskyard_model.local.decoder import Decoder, Logits
from taskyard_model.local.schemas import grammar

MAX_REPLY = 256
_TOOLS = 3
_PROMPT_TOKENS = 900
"""A further tool is shown only while the prompt stays within this, since reading it takes most of a call's time."""
_DRAFT_TOKENS = 4
_DECLINES_BELOW = 0.02
"""The probability of calling any tool."""
_SURE_TO_CALL = 0.9
_SURE_OF_TOKEN = 0.5
"""The model is sure if its call has the probability above, and each of the call's tokens has this one."""


@dataclass
class Reply:
    prompt_tokens: int
    to_call: float = 0.0
    """The probability that the model gave to calling a tool at all."""
    tokens: list[int] = field(default_factory=list)
    odds: list[float] = field(default_factory=list)
    """The probability of each token. It is 1 for one that the grammar forced."""
    filling: Filling = field(default_factory=Filling)


class Filler:
    """It makes one call at a time, and blocks."""

    def __init__(self, decoder: Decoder, chat: Chat, vocabulary: LLTokenizer) -> None:
        self._decoder, self._chat, self._vocabulary = decoder, chat, vocabulary

    def fill(self, request: str, offers: Sequence[Offer], today: date, budget: int, stop: threading.Event) -> Reply:
        """Spend up to `budget` tokens, or until `stop` is set. A reply that is not whole by then declines."""
        tools = self._shown(request, offers, today)
        if not tools:
            return Reply(0)
        prompt = self._chat.prompt(request, tools, today)
        if len(prompt) > MAX_TOKENS - MAX_REPLY:
            limit = f"The local model reads up to {MAX_TOKENS - MAX_REPLY:,} tokens"
            raise ToolError("invalid_input", f"{limit}, and this request with its tool has {len(prompt):,}.")
        if len(prompt) >= budget:
            raise ToolError("over_budget", f"The prompt has {len(prompt):,} tokens, and the budget gave {budget:,}.")
        reply = Reply(len(prompt), float(_softmax(self._decoder.logits(prompt)[0])[self._chat.call]))
        if reply.to_call < _DECLINES_BELOW:
            return reply
        matcher = self._matcher(tools)
        source, longest = self._chat.encode(f" {request}"), min(MAX_REPLY, budget - len(prompt)) - 1
        while not (matcher.is_stopped() or stop.is_set()):
            forced = matcher.compute_ff_tokens()
            if len(reply.tokens) + len(forced) + _DRAFT_TOKENS >= longest:
                return reply
            matcher.consume_tokens(forced)
            reply.tokens += forced
            reply.odds += [1.0] * len(forced)
            if not matcher.is_stopped():
                self._write([*prompt, self._chat.call], reply, matcher, source)
        if matcher.is_accepting():
            call = json.loads(self._vocabulary.decode_str(reply.tokens))
            sure = reply.to_call >= _SURE_TO_CALL and min(reply.odds) >= _SURE_OF_TOKEN
            pieces = [self._vocabulary.decode_bytes([token]) for token in reply.tokens]
            of_name, of_inputs = odds_of(pieces, reply.odds)
            reply.filling = Filling(
                capability=tools[call["name"]].capability,
                input=call["arguments"],
                sure=sure,
                odds=min(reply.to_call, of_name),
                input_odds=of_inputs,
            )
        return reply

    def _shown(self, request: str, offers: Sequence[Offer], today: date) -> dict[str, Offer]:
        """The first few tools whose schemas make a grammar, under names like those that the model was trained on."""
        tools: dict[str, Offer] = {}
        for offer in offers[:_TOOLS]:
            one = {offer.capability.replace("-", "_"): offer}
            is_short = not tools or len(self._chat.prompt(request, tools | one, today)) <= _PROMPT_TOKENS
            if is_short and not self._matcher(one).is_error():
                tools = tools | one
        return tools

    def _matcher(self, tools: dict[str, Offer]) -> LLMatcher:
        schemas = {name: tool.input_schema for name, tool in tools.items()}
        return LLMatcher(self._vocabulary, grammar(schemas), log_level=0)

    def _write(self, before: list[int], reply: Reply, matcher: LLMatcher, source: list[int]) -> None:
        """Add the likeliest token that the grammar allows. The same pass adds more, if they copy the request."""
        draft = self._draft(reply.tokens, source)
        draft = draft[: matcher.validate_tokens(draft)]
        rows = self._decoder.logits([*before, *reply.tokens, *draft], len(draft) + 1)
        for row, drafted in zip(rows, [*draft, None], strict=True):
            allowed = np.frombuffer(matcher.compute_logit_bias(), np.uint8)[: len(row)] > 0
            token = int(np.where(allowed, row, -np.inf).argmax())
            matcher.consume_token(token)
            reply.tokens.append(token)
            reply.odds.append(float(_softmax(row)[token]))
            if token != drafted or matcher.is_stopped():
                return

    def _draft(self, written: list[int], source: list[int]) -> list[int]:
        """What follows the last token where the request has it, since most values are copied."""
        last = self._vocabulary.decode_bytes(written[-1:]).strip()
        for at, token in enumerate(source if last.isalnum() else (), 1):
            if self._vocabulary.decode_bytes([token]).strip() == last:
                return source[at : at + _DRAFT_TOKENS]
        return []


def odds_of(pieces: Sequence[bytes], odds: Sequence[float]) -> tuple[float, dict[str, float]]:
    """The lowest probability among the tokens of a call's name, and among those of each input's value."""
    # In Latin-1 a character is a byte, so positions hold where a token ends within a character.
    text, decoder = b"".join(pieces).decode("latin-1"), json.JSONDecoder()
    by_byte = [each for piece, each in zip(pieces, odds, strict=True) for _ in piece]
    at = text.index('"arguments": {') + len('"arguments": {')
    of_name, of_inputs = min(by_byte[: at - 1]), {}
    while text[at] == '"':
        colon = decoder.raw_decode(text, at)[1]
        end = decoder.raw_decode(text, colon + len(": "))[1]
        of_inputs[json.loads(text[at:colon].encode("latin-1"))] = min(by_byte[colon + len(": ") : end])
        at = end + len(", ") * (text[end] == ",")
    return of_name, of_inputs


def _softmax(row: Logits) -> Logits:
    raised: Logits = np.exp(row - row.max())
    return raised / np.float32(raised.sum())
