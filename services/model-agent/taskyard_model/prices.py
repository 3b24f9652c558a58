"""What a model costs: by the operator's setting, by the price table, or else by where it runs.

A model on this machine (loopback, `localhost` or `host.docker.internal`) that the table lacks is free. The table is
never downloaded. Unless the operator gave a price, a reply that states its own cost is charged by that.
"""

import contextlib
import ipaddress
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from urllib.parse import urlsplit

from genai_prices import Usage
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelPrice, PriceCalculation, TieredPrices
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model
from pydantic_ai.usage import RequestUsage

from taskyard.providers import Rate
from taskyard_model.settings import Choice

_THIS_MACHINE = ("localhost", "host.docker.internal", "host.containers.internal")
_FREE = Rate(0, 0)


class Prices:
    """One model's rates for reserving a call, and the charge for a response."""

    def __init__(self, choice: Choice, model: Model) -> None:
        self._choice = choice
        self._model = model
        self.is_guess = False
        """Whether the rate is the provider's highest, for want of the model's own."""
        if choice.rate is not None:
            self.rates = [choice.rate]
        elif listed := self._look_up(ModelResponse([], usage=RequestUsage(input_tokens=1)), choice.name):
            self.rates = _rates(listed.model_price)
        elif _is_on_this_machine(choice, model.base_url):
            self.rates = [_FREE]
        else:
            self.rates, self.is_guess = [_highest_rate(model)], True

    def of(self, response: ModelResponse) -> float:
        """What a response cost, in USD."""
        usage = response.usage
        if self._choice.rate is None:
            if usage.cost is not None:
                return float(usage.cost)
            # On Azure, only the response names the model. Elsewhere it may name a version that the table lacks.
            for name in filter(None, (response.model_name, self._choice.name)):
                if listed := self._look_up(response, name):
                    return float(listed.total_price)
        return self.rates[-1].usd(usage.input_tokens, usage.output_tokens)

    def _look_up(self, response: ModelResponse, name: str) -> PriceCalculation | None:
        named = replace(response, model_name=name, provider_name=self._model.system, provider_url=self._model.base_url)
        try:
            return named.cost()
        except (LookupError, ValueError):
            return None


def _is_on_this_machine(choice: Choice, url: str | None) -> bool:
    if choice.provider == "ollama" and choice.name.endswith((":cloud", "-cloud")):
        return False  # A local Ollama passes these on to its maker's servers.
    host = urlsplit(url or "").hostname or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host in _THIS_MACHINE or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def _rates(price: ModelPrice) -> list[Rate]:
    """A rate for each length of prompt at which the price changes."""
    tiered = [each for each in (price.input_mtok, price.output_mtok) if isinstance(each, TieredPrices)]
    rates = []
    for above in sorted({0, *(tier.start for each in tiered for tier in each.tiers)}):
        prompt = above + 1000
        sent = price.calc_price(Usage(input_tokens=prompt))["total_price"]
        both = price.calc_price(Usage(input_tokens=prompt, output_tokens=10**6))["total_price"]
        rates.append(Rate(float(sent * 10**6 / prompt), float(both - sent), above))
    return rates


def _highest_rate(model: Model) -> Rate:
    rates = [rate for price in _prices_of_provider(model) for rate in _rates(price)]
    return Rate(max(rate.input for rate in rates), max(rate.output for rate in rates))


def _prices_of_provider(model: Model) -> Iterator[ModelPrice]:
    """All the prices of a model's provider, found by its address or else its name. Ollama counts as OpenAI."""
    table = get_snapshot()
    for name, url in ((None, model.base_url), (model.system, None), ("openai", None)):
        with contextlib.suppress(LookupError):
            provider = table.find_provider(None, name, url)
            break
    # Azure and Google also sell other makers' models.
    makers = {provider.id, *(provider.fallback_model_providers or ())}
    for maker in table.providers:
        if maker.id in makers:
            yield from (each.get_prices(datetime.now(UTC)) for each in maker.models)
