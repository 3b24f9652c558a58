import pytest

LATEST = "/v1/latest"


async def test_an_amount_is_converted_at_the_days_rate(tools, replay, recordings):
    replay.on(LATEST, recordings / "frankfurter/latest-USD.json", base="USD", symbols="EUR")
    output = await tools.call("exchange-rate", base="usd", quote="eur", amount=250)
    assert (output["rate"], output["converted"], output["as_of"]) == (0.8531, 213.275, "2025-12-17")
    assert tools.render("exchange-rate", output).startswith("250.00 USD is 213.28 EUR, at a rate of 0.8531.")


async def test_rates_that_are_already_multiplied_are_not_multiplied_again(tools, replay, recordings):
    replay.on(LATEST, recordings / "frankfurter/latest-amount-unknown-dropped.json")
    assert (await tools.call("exchange-rate", base="EUR", quote="USD", amount=1234.56))["converted"] == 1447.15
    assert (await tools.error("exchange-rate", base="EUR", quote="BYN")).code == "no_data"


@pytest.mark.parametrize(("base", "converted"), [("GBp", 4), ("GBX", 4), ("gbp", 400)])
async def test_pence_are_not_read_as_pounds(tools, replay, base, converted):
    replay.on(LATEST, {"amount": 1, "base": "GBP", "date": "2026-01-02", "rates": {"USD": 1.25}}, base="GBP")
    assert (await tools.call("exchange-rate", base=base, quote="USD", amount=320))["converted"] == converted


async def test_a_currency_is_worth_itself_with_no_request(tools, replay):
    assert (await tools.call("exchange-rate", base="EUR", quote="EUR", amount=3))["converted"] == 3
    assert not replay.requests


async def test_an_unknown_currency_is_no_data_and_a_malformed_one_is_refused(tools):
    assert (await tools.error("exchange-rate", base="XBT", quote="EUR")).code == "no_data"
    assert (await tools.error("exchange-rate", base="USD,JPY", quote="EUR")).code == "invalid_input"
