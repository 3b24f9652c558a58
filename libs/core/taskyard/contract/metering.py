"""What a call to a language model can cost. The planner reserves by this, and model-agent keeps within it."""

import re
from typing import Annotated

from msgspec import Meta, Struct

_LEAST_REPLY = 64
"""The fewest tokens of reply that are worth a call. A shorter one is paid for, and cut before it says anything."""
_TOKEN = re.compile(rb"[ ]?(?:[A-Za-z][a-z]{0,3}(?![a-z]{12})|[A-Za-z]|[\"{}\[\]:,]{1,2})|.", re.DOTALL)
_COUNTED_BYTES = 256 * 1024
"""Beyond these, each byte counts as a token, so that a huge input does not hold up the planner."""

_Usd = Annotated[float, Meta(ge=0, le=1e6)]
_Tokens = Annotated[int, Meta(ge=0, le=10**9)]


class Rate(Struct, frozen=True, omit_defaults=True):
    """USD for a million tokens, when the prompt has more than `above` of them."""

    input: _Usd
    output: _Usd
    above: _Tokens = 0

    def usd(self, prompt: int, reply: int) -> float:
        return (prompt * self.input + reply * self.output) / 1e6


class Meter(Struct, frozen=True, kw_only=True):
    """The prices and limits of a tool that sends its input to a language model."""

    rates: Annotated[list[Rate], Meta(min_length=1, max_length=16)]
    """In the order of `above`."""
    fixed_tokens: _Tokens
    """The tokens that the tool adds to its input to make the prompt."""
    max_reply: _Tokens

    @property
    def least_reply(self) -> int:
        return min(_LEAST_REPLY, self.max_reply)

    def rate(self, prompt: int) -> Rate:
        return next((rate for rate in reversed(self.rates) if prompt > rate.above), self.rates[0])

    def longest_reply(self, prompt: int, usd: float | None, tokens: int | None) -> int:
        """How many tokens of reply fit beside a prompt, within these limits. None is no limit."""
        rate, longest = self.rate(prompt), self.max_reply
        if tokens is not None:
            longest = min(longest, tokens - prompt)
        if usd is not None:
            # The ledger rounds to billionths of a dollar, and that must not cost a token.
            left = usd - rate.usd(prompt, 0) + 0.5e-9
            if left < 0:
                return 0
            if rate.output:
                longest = int(min(longest, left * 1e6 / rate.output))
        return max(longest, 0)


def estimate_tokens(text: bytes) -> int:
    """The number of tokens in a text. It errs high, since each provider has its own tokenizer and few publish it.

    A short word is one token and a long one several. Each digit, and each byte outside ASCII, is one.
    """
    return _TOKEN.subn(b"", text[:_COUNTED_BYTES])[1] + max(len(text) - _COUNTED_BYTES, 0)
