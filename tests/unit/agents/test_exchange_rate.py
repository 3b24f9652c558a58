import pytest

LATEST = "/v1/latest"


async def test_an_amount_is_converted_at_the_days_rate(tools, replay, replies):
    replay.on(LATEST, replies["frankfurter/2025-06-13-EUR.json"], base="EUR", symbols="USD")
    output = await tools.call("exchange-rate", base="eur", quote="usd", amount=250)
    rate, dollars, day = replies.pick((1.28, 320, "2031-03-04"), (1.1512, 287.8, "2025-06-13"))
    assert (output["rate"], output["converted"], output["as_of"]) == (rate, dollars, day)
    assert tools.render("exchange-rate", output).startswith(f"250.00 EUR is {dollars:.2f} USD, at a rate of {rate}.")
    assert (await tools.call("exchange-rate", base="USD", quote="EUR", amount=dollars))["converted"] == 250


async def test_a_small_rate_keeps_its_digits_because_it_is_worked_out_from_the_euros(tools, replay):
    day = {"amount": 1, "date": "2026-01-02"}
    replay.on(LATEST, day | {"base": "KRW", "rates": {"GBP": 0.00051}}, base="KRW")
    replay.on(LATEST, day | {"base": "EUR", "rates": {"GBP": 0.874174, "KRW": 1700}}, base="EUR", symbols="KRW,GBP")

    output = await tools.call("exchange-rate", base="KRW", quote="GBP", amount=10_000_000)

    assert (output["rate"], output["converted"]) == (0.00051422, 5142.2)
    assert "5,142.20 GBP, at a rate of 0.000514" in tools.render("exchange-rate", output)


async def test_rates_that_are_already_multiplied_are_not_multiplied_again(tools, replay, replies):
    replay.on(LATEST, replies["frankfurter/latest-amount-unknown-dropped.json"])
    euros, dollars = replies.pick((200, 250), (1234.56, 1447.15))
    assert (await tools.call("exchange-rate", base="EUR", quote="USD", amount=euros))["converted"] == dollars
    assert (await tools.error("exchange-rate", base="EUR", quote="BYN")).code == "no_data"


@pytest.mark.parametrize(("base", "converted"), [("GBp", 4), ("GBX", 4), ("gbp", 400)])
async def test_pence_are_not_read_as_pounds(tools, replay, base, converted):
    replay.on(LATEST, {"base": "EUR", "date": "2026-01-02", "rates": {"GBP": 0.8, "USD": 1}}, symbols="GBP,USD")
    assert (await tools.call("exchange-rate", base=base, quote="USD", amount=320))["converted"] == converted


async def test_a_currency_is_worth_itself_with_no_request(tools, replay):
    assert (await tools.call("exchange-rate", base="EUR", quote="EUR", amount=3))["converted"] == 3
    assert not replay.requests


async def test_an_unknown_currency_is_no_data_and_a_malformed_one_is_refused(tools):
    assert (await tools.error("exchange-rate", base="XBT", quote="EUR")).code == "no_data"
    assert (await tools.error("exchange-rate", base="USD,JPY", quote="EUR")).code == "invalid_input"
