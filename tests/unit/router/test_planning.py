"""Text, as the built-in agents' manifests route it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taskyard.contract import references
from taskyard.contract.messages import encode
from taskyard_router.threads.wording import is_only_a_reply


def steps(reply):
    return [(step.capability, *step.input.values()) for step in reply.steps]


PLAIN = {
    "What is the stock price of AAPL?": [("stock-quote", "AAPL")],
    "Summarize analyst recommendations and share the latest news for NVDA": [
        ("analyst-ratings", "NVDA"),
        ("company-news", "NVDA"),
    ],
    "weather in London": [("weather", "London")],
    "15% of 80": [("calculator", "15 / 100 * 80")],
    "convert 100 USD to EUR": [("exchange-rate", "USD", "EUR", 100)],
    "search github for pydantic": [("github-search", "pydantic")],
    "Wikipedia Python (programming language)": [("wikipedia", "Python (programming language)")],
}
HARDER = {
    "price and latest news for Nvidia and AMD": [
        ("stock-quote", "NVDA"),
        ("stock-quote", "AMD"),
        ("company-news", "NVDA"),
        ("company-news", "AMD"),
    ],
    "Johnson and Johnson stock price": [("stock-quote", "JNJ")],
    "amzn?": [("stock-quote", "AMZN")],
    "$meta": [("stock-quote", "META")],
    "BF.B": [("stock-quote", "BF-B")],
    "how is disney doing": [("stock-quote", "DIS")],
    "stock price of nvidea": [("stock-quote", "NVDA")],
    "price of AAPL and ZZZZ": [("stock-quote", "AAPL"), ("stock-quote", "ZZZZ")],
    "Tesla P/E ratio": [("fundamentals", "TSLA")],
    "AAPL price history for the past 3 months": [("price-history", "AAPL", "3mo")],
    "Tesla stock chart since 2020": [("price-history", "TSLA", "2020-01-01")],
    "AAPL price and latest news about the election": [("stock-quote", "AAPL"), ("news-search", "election")],
    "AAPL price and who wrote Dune": [("stock-quote", "AAPL"), ("web-search", "who wrote Dune")],
    "how many yen is 50 dollars": [("exchange-rate", "USD", "JPY", 50)],
    "5 dollars in yen and euros": [("exchange-rate", "USD", "JPY", 5), ("exchange-rate", "USD", "EUR", 5)],
    "weather in Trinidad and Tobago": [("weather", "Trinidad and Tobago")],
    "weather in Paris, Rome and Oslo": [("weather", "Paris"), ("weather", "Rome"), ("weather", "Oslo")],
    "What's the weather in Paris, Texas tomorrow?": [("weather", "Paris, Texas", "tomorrow")],
    "will it rain in Salt Lake City on Friday": [("weather", "Salt Lake City", "2026-03-13")],
    "weather and time in Tokyo": [("weather", "Tokyo"), ("time", "Tokyo")],
    "what time is it in UTC+2": [("time", "UTC+2")],
    "what is 2 + 2 and the weather in Paris": [("calculator", "2 + 2"), ("weather", "Paris")],
    "find python repos for web scraping": [("github-search", "python web scraping")],
    "Search Wikipedia for Rust (programming language)": [("wikipedia", "Rust (programming language)")],
    "news about world cup": [("news-search", "world cup")],
    "What is Python?": [("wikipedia", "Python")],
    "What is Kubernetes?": [("wikipedia", "Kubernetes")],
    "Who was Alan Turing?": [("wikipedia", "Alan Turing")],
    "Tell me about London": [("wikipedia", "London")],
    "What is a message broker?": [("wikipedia", "message broker")],
    "How did AAPL do last week?": [("price-history", "AAPL", "2026-03-02", "2026-03-08")],
    "How did AAPL do this week?": [("price-history", "AAPL", "2026-03-09", "2026-03-11")],
    "AAPL price over the past week": [("price-history", "AAPL", "2026-03-04", "2026-03-11")],
    "AAPL over the last 2 weeks": [("price-history", "AAPL", "2026-02-25", "2026-03-11")],
    "AAPL over the last 18 months": [("price-history", "AAPL", "2024-09-11", "2026-03-11")],
    "AAPL performance last quarter": [("price-history", "AAPL", "2025-10-01", "2025-12-31")],
    "AAPL price since June 5": [("price-history", "AAPL", "2025-06-05")],
    "AAPL between 2020 and 2022": [("price-history", "AAPL", "2020-01-01", "2022-12-31")],
    "weather in London in Celsius": [("weather", "London")],
    "weather in Oslo from Friday to Sunday": [("weather", "Oslo", f"2026-03-{day}") for day in (13, 14, 15)],
    "is Netflix stock down": [("stock-quote", "NFLX")],
    "Target stock price": [("stock-quote", "TGT")],
    "AAPL Price Target": [("analyst-ratings", "AAPL")],
    "nasdaq and dow today": [("stock-quote", "^IXIC"), ("stock-quote", "^DJI")],
    "EURUSD": [("exchange-rate", "EUR", "USD")],
    "GOOG": [("stock-quote", "GOOG")],
    "Chase stock price": [("stock-quote", "JPM")],
    "teslla price": [("stock-quote", "TSLA")],
    "Get the price of AAPL and multiply it by 10": [
        ("stock-quote", "AAPL"),
        ("calculator", "(${stock-quote.price}) * 10"),
    ],
    "15% of the price of AAPL": [("stock-quote", "AAPL"), ("calculator", "(${stock-quote.price}) * 15 / 100")],
    "2 minus 5, then square it": [("calculator", "2 - 5"), ("calculator", "(${calculator.result}) ** 2")],
    "weather in Paris tomorrow and Rome on Monday": [
        ("weather", "Paris", "tomorrow"),
        ("weather", "Rome", "2026-03-16"),
    ],
    "weather in Oslo on Friday and in Lima today": [("weather", "Oslo", "2026-03-13"), ("weather", "Lima")],
    "AAPL over 3 months and MSFT over 5 years": [("price-history", "AAPL", "3mo"), ("price-history", "MSFT", "5y")],
    "price of AAPL not MSFT": [("stock-quote", "AAPL")],
    "price and news for AMD not Intel": [("stock-quote", "AMD"), ("company-news", "AMD")],
    "Apple price in euros and yen": [
        ("stock-quote", "AAPL"),
        ("exchange-rate", "${stock-quote.currency}", "EUR", "${stock-quote.price}"),
        ("exchange-rate", "EUR", "JPY", "${exchange-rate.converted}"),
    ],
    "a dozen shares of Apple": [("stock-quote", "AAPL"), ("calculator", "(${stock-quote.price}) * 12")],
    "two and a half million yen in euros": [("exchange-rate", "JPY", "EUR", 2_500_000)],
    "10 divided by 2/5": [("calculator", "10 / (2/5)")],
    "8 to the power of 1/3": [("calculator", "8 ** (1/3)")],
    "2/3 squared": [("calculator", "(2/3) ** 2")],
    "3/4 of 60": [("calculator", "3/4 * 60")],
    "Take 12 away from 90": [("calculator", "90 - 12")],
    "take away 7 from 20": [("calculator", "20 - 7")],
    "Wikipedia page for Mars": [("wikipedia", "Mars")],
    "what is AAPL": [("stock-quote", "AAPL")],
    "what is the Dow": [("stock-quote", "^DJI")],
    "2 plus 3 times 4": [("calculator", "2 + 3 * 4")],
    "AAPL price in yen, then add five": [
        ("stock-quote", "AAPL"),
        ("exchange-rate", "${stock-quote.currency}", "JPY", "${stock-quote.price}"),
        ("calculator", "(${exchange-rate.converted}) + 5"),
    ],
}


@pytest.mark.parametrize(
    ("text", "capability"),
    [
        ("is Zoom down today", "web-search"),
        ("is the Dow down today", "stock-quote"),
        ("is AAPL down today", "stock-quote"),
        ("What is Tesla?", "wikipedia"),
        ("low stock alert settings", "web-search"),
        ("stock photo sites", "web-search"),
        ("wether in madrid", "weather"),
        ("forcast for leeds", "weather"),
        ("AAPL 52 week high", "fundamentals"),
    ],
)
def test_a_near_miss_does_not_mislead(by_meaning, text, capability):
    reply = by_meaning(text)
    assert (list(reply.routes), reply.question, reply.warnings) == ([capability], None, [])


@pytest.mark.parametrize(("text", "expected"), (PLAIN | HARDER).items())
def test_a_request_becomes_its_steps(by_meaning, text, expected):
    reply = by_meaning(text)
    assert (steps(reply), reply.question, reply.warnings) == (expected, None, [])


@pytest.mark.parametrize(("text", "expected"), PLAIN.items())
def test_plain_requests_need_no_model(by_words, text, expected):
    assert steps(by_words(text)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "MSFT Excel tips",
        "restaurant recommendation",
        "apple pie recipe",
        "who founded amazon",
        "who wrote fire and rain",
        "what is IT",
        "is Netflix down",
        "what time does Walmart close",
        "Amazon return policy",
        "history of time zones",
        "time zones in Java explained",
        "how to write a calculator in Rust",
        "how does a calculator work",
        "echo hello",
        "asdf qwer zxcv",
        "東京の天気は",
        "???",
    ],
)
def test_what_is_doubtful_is_searched_for_whole(by_meaning, text):
    assert steps(by_meaning(text)) == [("web-search", text)]


@pytest.mark.parametrize(
    ("text", "capability", "missing"),
    [
        ("stock price", "stock-quote", "symbol"),
        ("weather in Lima, but not on Friday", "weather", "date"),
        ("will it rain tomorrow", "weather", "location"),
        ("weather in Lima next year", "weather", "date"),
        ("100 dollars in pesos", "exchange-rate", "quote"),
        ("convert 5m usd to eur", "exchange-rate", "amount"),
        ("what is 5 plus 3 plus a few more", "calculator", "expression"),
        ("AAPL in the first 3 months of 2024", "price-history", "start"),
        ("AAPL in the last 2 weeks of 2024", "price-history", "start"),
        ("Crate and Barrel stock price", "stock-quote", "symbol"),
    ],
)
def test_an_unclear_input_is_asked_for_and_not_guessed(by_meaning, text, capability, missing):
    reply = by_meaning(text)
    [step] = reply.steps
    assert (step.capability, missing in step.input) == (capability, False)
    assert missing in [each.input for each in reply.pending]


def test_a_step_refers_to_the_output_that_it_needs(by_meaning):
    reply = by_meaning("what are 25 shares of Apple worth in euros")
    assert {step.id: step.input for step in reply.steps} == {
        "stock-quote": {"symbol": "AAPL"},
        "calculator": {"expression": "(${stock-quote.price}) * 25"},
        "exchange-rate": {"base": "${stock-quote.currency}", "quote": "EUR", "amount": "${calculator.result}"},
    }


@pytest.mark.parametrize(
    "text",
    [
        "100 USD to EUR yesterday",
        "Apple market cap in euros",
        "Apple stock price in pesos",
        "temperature in New York in Fahrenheit",
    ],
)
def test_a_value_that_nothing_takes_is_a_question(by_meaning, text):
    reply = by_meaning(text)
    assert (reply.sure, reply.warnings, [each.kind for each in reply.pending]) == (False, [], ["confirm"])
    assert f"{text.split()[-1]}”" in reply.question


def test_a_bare_topic_falls_back_to_the_default(by_meaning):
    tools = by_meaning("What is Kubernetes?").routes["wikipedia"].tools
    assert [tool.capabilities for tool in tools] == [["wikipedia"], ["web-search"]]
    assert len(by_meaning("wikipedia Kubernetes").routes["wikipedia"].tools) == 1


def test_a_choice_gives_its_reason_and_its_candidates(by_meaning):
    choice = by_meaning("What is the stock price of AAPL?").choices["stock-quote"]
    scores = [candidate.score for candidate in choice.candidates]
    assert "vocabulary" in choice.reason
    assert choice.candidates[0].capability == "stock-quote"
    assert scores == sorted(scores, reverse=True)


def test_with_no_default_a_doubtful_text_has_no_tool(router, built_in):
    reply = router(tools=[tool for tool in built_in if tool.text != "default"])("apple pie recipe")
    assert (reply.error.code, reply.steps) == ("no_tool", [])
    assert router(tools=[tool for tool in built_in if tool.text == "never"])("echo hello").error.code == "no_tool"


PIECES = (
    "and , ? . ( ) \" ' $ € % + * / - : ${a.b} $${ 5 1,000 .5 2020 twenty hundred price news weather time in for of to "
    "times multiply it by this months 999 km c f "
    "AAPL apple $meta Paris euros pesos tomorrow March 31 week last ago github shares the what since é 天 \x00 ² ٣"
)


@settings(max_examples=300)
@given(st.text(max_size=60) | st.lists(st.sampled_from(PIECES.split(" ")), max_size=12).map(" ".join))
def test_any_text_gives_a_sound_plan(by_words, text):
    reply = by_words(text)
    assert encode(reply)
    assert bool(reply.steps) != is_only_a_reply(text)
    earlier = set()
    for step in reply.steps:
        assert step.id not in earlier
        assert step.capability != "echo"
        assert reply.routes[step.capability].tools
        assert reply.choices[step.id].reason
        assert {path[0] for path, _ in references.referred_paths(step.input, "input")} <= earlier
        earlier.add(step.id)


@pytest.mark.parametrize("unit", ["x", "AAPL and ", "weather in Paris, ", "1+", "(", "5 usd ", "語"])
def test_the_longest_text_gives_a_small_plan(by_meaning, unit):
    assert 1 <= len(by_meaning((unit * 16_000)[:16_000]).steps) <= 24
