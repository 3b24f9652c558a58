"""A plan runs unasked only if every part of the request is accounted for."""

from datetime import datetime, time
from pathlib import Path
from typing import Annotated, Literal

import pytest
from msgspec.structs import replace
from pydantic import Field

from taskyard import Agent
from taskyard.contract.messages.routing import PreviousTask
from taskyard_router.catalog.index import Index
from taskyard_router.planning import plan
from taskyard_utility.calculator import calculate
from tests.unit.router.conftest import WEDNESDAY, manifests

agent = Agent("office")


def reads(*examples):
    return agent.tool(scope="office:read", risk="low", idempotent=True, examples=list(examples))


def writes(*examples):
    return agent.tool(scope="office:write", examples=list(examples))


@writes("Refund $20 on order A-17", "refund order B-2, 15 dollars", "issue a refund of $5 for order C-3")
def refund(order_id: str, amount: float):
    """Refund part of an order."""


@reads("find order A-17", "where is order B-2?", "show order C-3")
def find_order(order_id: str):
    """Find an order."""


@writes(
    "email ann@example.com saying 'hello'", "send an email to bo@example.org: it is done", "mail cy@example.com 'ok'"
)
def send_email(to: str, body: str):
    """Send an email."""


@writes("scale checkout to 3 replicas", "set the replicas of billing to 5", "scale the gateway service to 2")
def scale_service(service: str, replicas: int):
    """Set how many replicas a service has."""


@writes("restart checkout", "restart the billing service", "bounce gateway")
def restart_service(service: str):
    """Restart a service."""


@reads("show the logs of service checkout", "get 50 log lines from billing", "tail the gateway logs")
def service_logs(service: str, lines: int = 100):
    """Get a service's latest log lines."""


@reads("list the files in /var/log", "what is in /tmp?", "show the folder ~/work")
def list_folder(path: Path, include_hidden: bool = False):
    """List a folder."""


@reads("list open incidents", "show the incidents", "which incidents are open?")
def list_incidents(open: bool = True, severity: Literal["low", "high"] | None = None):
    """List incidents."""


@reads("look up the element Fe", "what is the element helium?", "atomic mass of carbon")
def element(symbol: Annotated[str, Field(description="An element's symbol or name")]):
    """Look up a chemical element."""


@writes("set an alarm for 7am", "wake me at 06:30", "alarm at noon")
def set_alarm(at: time):
    """Set an alarm."""


@writes("set a timer for 5 minutes", "start a 10 minute timer", "timer 3 minutes")
def set_timer(minutes: int):
    """Set a timer."""


@writes(
    "remind me to call Ann tomorrow at 9am", "remind me on Friday at 17:00 to pay rent", "remind me to eat today at 1pm"
)
def remind(text: str, when: datetime):
    """Set a reminder."""


@writes("tag ticket T-1 with bug and urgent", "add the tag billing to ticket T-2", "tag T-3 as stale")
def tag_ticket(ticket_id: str, tags: list[str]):
    """Put tags on a ticket."""


@writes("turn on the kitchen lights", "switch the hall lights off", "turn off the lights in the living room")
def switch_lights(room: str, on: bool):
    """Turn a room's lights on or off."""


@pytest.fixture(scope="module")
def index(model, built_in):
    return Index([*built_in, *manifests(agent)], model)


@pytest.fixture(scope="module")
def route(index):
    return lambda text: plan(index, text, WEDNESDAY)


def brief(reply):
    return "; ".join(" ".join([step.capability, *map(str, step.input.values())]) for step in reply.steps)


BOTH = "price-history AAPL 6mo; price-history NVDA 6mo"


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("How have Apple and Nvidia done over six months?", BOTH),
        ("How do Apple and Nvidia compare over six months?", BOTH),
        ("Compare Apple and Nvidia over half a year", BOTH),
        ("apple vs nvidia, last 6 months", BOTH),
        ("Which did better over the past six months, Apple or Nvidia?", BOTH),
        ("Amazon's share price, not Apple's", "stock-quote AMZN"),
        ("1 rupee in Zimbabwe dollars", "exchange-rate INR ZWG 1"),
        ("5 dollars in Egypt pounds", "exchange-rate USD EGP 5"),
        ("weather in Shanghai, using the metric system", "weather Shanghai"),
        ("Berlin forecast for tomorrow, in Celsius please", "weather Berlin tomorrow"),
        ("weather in Tulsa, OK", "weather Tulsa, OK"),
        (
            "refund twenty dollars on order A-17 and email sam@example.com saying sorry",
            "refund A-17 20; send-email sam@example.com sorry",
        ),
        ("email sam@example.com saying 'the build is green'", "send-email sam@example.com the build is green"),
        ("email sam@example.com saying the build is not green", "send-email sam@example.com the build is not green"),
        ("send an email to sam@example.com: ask lee@example.com", "send-email sam@example.com ask lee@example.com"),
        ("scale payments to 4 replicas", "scale-service payments 4"),
        ("please restart the payments service", "restart-service payments"),
        ("get the last 20 log lines of service search", "service-logs search 20"),
        ("show me 5 log lines for auth-api", "service-logs auth-api 5"),
        ("what is in the folder /srv/data?", "list-folder /srv/data"),
        ("list the files in ./build/out, including hidden ones", "list-folder ./build/out True"),
        ("list the files in '/srv/my data' without hidden files", "list-folder /srv/my data False"),
        ("list incidents that are no longer open", "list-incidents False"),
        ("which high severity incidents aren't open?", "list-incidents False high"),
        ("look up the element gold", "element gold"),
        ("atomic mass of Na", "element Na"),
        ("set an alarm for 6:45 pm", "set-alarm 18:45"),
        ("set a timer for 2 hours", "set-timer 120"),
        ("set a timer for half an hour", "set-timer 30"),
        ("remind me to water the plants tomorrow at 8pm", "remind water the plants 2026-03-12T20:00:00"),
        ("tag ticket T-9 with docs, easy and ui", "tag-ticket T-9 ['docs', 'easy', 'ui']"),
        ("turn off the bedroom lights", "switch-lights bedroom False"),
        ("switch the garage lights on", "switch-lights garage True"),
    ],
)
def test_a_request_that_is_accounted_for_is_sure(route, text, steps):
    reply = route(text)
    assert (brief(reply), reply.question, reply.warnings, reply.sure) == (steps, None, [], True)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("price and news for AAPL and AMD, only those that moved over 2%", "“only those that moved over 2%”"),
        ("news for Tesla except about Musk", "except about Musk"),
        ("price of AAPL and gold", "“gold”"),
        ("What was Coca Cola's gross margin in FY2021?", "no figures for “gross margin in FY2021”"),
        ("price of Apple in bitcoin", "“bitcoin”"),
        ("What are 25 shares of Apple and Microsoft worth in euros?", "“25”"),
        ("Apple's P/E in 2019", "no figures for “in 2019”"),
        ("refund $20 on order A-17 and $30 on order B-2", "order id: B-2, amount: 30"),
        ("get the first 20 log lines of service search", "“first”"),
        ("set an alarm for 7am on Friday", "“Friday”"),
        ("Apple revenue last year", "no figures for “last year”"),
        ("weather in Virginia on St. Patrick's day", "St. Patrick"),
        ("weather in Oslo at 7pm", "“7pm”"),
        ("what is the population of France divided by 2", "sums"),
        ("refund $20 on order A-17 if it is late", "cannot check “if it is late”"),
        ("if it rains in London, refund $35 on order B-9", "cannot check"),
        ("restart payments unless it is busy", "cannot check"),
        ("restart payments tomorrow", "“tomorrow”"),
        ("Apple price at the end of 2024", "end"),
        ("restart payments and billing", "That is 2 calls"),
        ("email sam@example.com saying go ahead if the tests pass", "not sure"),
        ("list archived incidents", "“archived”"),
        ("list the incidents of the Berlin office", "Berlin"),
        ("show the logs of payments from yesterday", "yesterday"),
        ("buy 10 shares of Nvidia", "“buy”"),
    ],
)
def test_what_is_left_over_is_shown_and_a_yes_runs_the_best_reading(index, route, text, said):
    asked = route(text)
    assert said in asked.question
    assert (asked.sure, asked.warnings, [each.kind for each in asked.pending]) == (False, [], ["confirm"])
    assert "cached_seconds" not in brief(asked)

    reply = plan(
        index, "yes", WEDNESDAY, PreviousTask(steps=asked.steps, question=asked.question, pending=asked.pending)
    )

    assert (brief(reply), reply.question, reply.sure) == (brief(asked), None, True)


@pytest.mark.parametrize(
    ("text", "missing", "words"),
    [
        ("show me the local weather", "location", "Which place?"),
        ("the highest temperature this week", "location", "Which place?"),
        ("weather for Valentine's Day", "location", "Which place?"),
        ("what is the time in my city", "zone", "Which place?"),
        ("hourly forecast", "location", "Which place?"),
        ("weather in Boston for Thanksgiving", "date", "Which date?"),
        ("100 euros in Surinamese dollars", "quote", "Which currency to convert to?"),
        ("scale payments by 2 replicas", "replicas", "How many replicas?"),
        ("scale payments to 2 more replicas", "replicas", "How many replicas?"),
        ("refund twenty dollars on order A-17 and email sam@example.com", "body", "What body?"),
        ("email sam@example.com; refund $20 on order A-17 if it is late", "body", "cannot check"),
        ("set an alarm for 7 o'clock", "at", "9am"),
        ("the sine of 30", "expression", "Which calculation?"),
    ],
)
def test_a_missing_or_unclear_value_is_asked_for(route, text, missing, words):
    reply = route(text)
    assert {each.input for each in reply.pending if each.kind == "input"} == {missing}
    assert words in reply.question
    assert all(missing not in step.input for step in reply.steps)
    assert "web-search" not in reply.routes


@pytest.mark.parametrize(
    "text",
    [
        "email sam@example.com",
        "send the report to Bob",
        "book a table for two",
        "please water the plants",
        "can you wake me up at 7",
        "turn off the lights",
        "delete the files in /srv/data",
        "AAPL price and email it to sam@example.com",
    ],
)
def test_a_deed_that_no_tool_does_is_never_searched_for(by_meaning, text):
    reply = by_meaning(text)
    assert (reply.steps, reply.pending, reply.sure) == ([], [], False)
    assert "No tool here can do" in reply.question


@pytest.mark.parametrize(
    "text", ["book recommendations about climate change", "email etiquette", "how do I delete my account"]
)
def test_a_topic_with_such_a_word_is_searched_for(by_meaning, text):
    assert (brief(by_meaning(text)), by_meaning(text).question) == (f"web-search {text}", None)


@pytest.mark.parametrize("text", ["When did the Battle of Hastings take place?", "Why was London so cold?"])
def test_when_or_why_something_came_about_is_searched_for(by_meaning, text):
    assert (brief(by_meaning(text)), by_meaning(text).question) == (f"web-search {text}", None)


@pytest.mark.parametrize(
    "text",
    ["What are 25 shares of Apple and 10 shares of Microsoft worth in euros?", "25 Apple and 10 Microsoft in euros"],
)
def test_each_holding_is_converted_and_they_are_summed(route, text):
    reply = route(text)
    assert reply.sure
    assert [step.input["expression"] for step in reply.steps if step.capability == "calculator"] == [
        "(${stock-quote.price}) * 25",
        "(${stock-quote-2.price}) * 10",
        "(${exchange-rate.converted}) + (${exchange-rate-2.converted})",
    ]


def test_holdings_are_put_in_one_currency_before_they_are_summed(route):
    *_, conversion, total = route("total value of 5 Tesla shares and 3 Toyota shares").steps
    assert conversion.input["quote"] == "${stock-quote.currency}"
    assert total.input == {"expression": "(${calculator.result}) + (${exchange-rate.converted})"}


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("What is negative 3 squared?", 9),
        ("minus 2 to the power of 4", 16),
        ("10 minus 3 squared", 1),
        ("what is 5 factorial", 120),
        ("100 / 5 factorial", 100 / 120),
        ("0 factorial", 1),
        ("2 times pi", 6.283185307),
    ],
)
def test_the_calculator_reads_what_the_router_writes(route, text, result):
    [step] = route(text).steps
    assert calculate(step.input["expression"]) == pytest.approx(result)


TICKERS = (
    "AAPL MSFT NVDA AMD INTC TSLA AMZN META GOOG NFLX DIS KO PEP JPM BAC WMT NKE ORCL CSCO IBM UBER PFE BA XOM CVX"
)


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (f"price of {', '.join(TICKERS.split())}", "may make 24"),
        (" and ".join(f"{n} + {n}" for n in range(40)), "up to 12 parts"),
        (" and ".join(f"what is {n} times {n}" for n in range(14)), "up to 12 parts"),
        (" and ".join(f"restart service-{n}" for n in range(14)), "up to 12 parts"),
    ],
)
def test_a_limit_is_named(route, text, limit):
    reply = route(text)
    assert (limit in reply.question, reply.steps) == (True, [])


@pytest.fixture(scope="module")
def mislabelled(model, built_in):
    """The same tools, declared harmless, so that only their words show that they do something."""
    tools = [replace(tool, risk="low", idempotent=True) for tool in manifests(agent)]
    index = Index([*built_in, *tools], model)
    return lambda text: plan(index, text, WEDNESDAY)


@pytest.mark.parametrize(
    "text",
    [
        "I refunded $20 on order A-17",
        "we scaled checkout to 3 replicas",
        "checkout was scaled to 3 replicas",
        "I was going to restart checkout",
        "we might restart checkout",
        "did you restart checkout",
        "restart checkout?",
        "the refund of $20 on order A-17",
        "tell me about the refund of $20 on order A-17",
        "refund $20 off order A-17",
        "restart the slow service",
        "restart the failing service",
        "restart the other service",
        "scale the picture to 3",
    ],
)
def test_a_deed_that_is_not_plainly_ordered_is_not_done(route, mislabelled, text):
    for reply in (route(text), mislabelled(text)):
        assert reply.question or list(reply.routes) == ["web-search"]


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("restart the shipping service", "restart-service shipping"),
        ("we need to restart checkout", "restart-service checkout"),
        ("could you restart checkout?", "restart-service checkout"),
        ("quotes for Apple, Nvidia and Tesla except Tesla", "stock-quote AAPL; stock-quote NVDA"),
        ("weather in Paris and London except London", "weather Paris"),
        ("weather in Toronto tonight", "weather Toronto 2026-03-11"),
        ("Olly, what is the weather in Oslo?", "weather Oslo"),
        ("Microsoft since the start of the year", "price-history MSFT 2026-01-01"),
        ("price of Apple rather than Microsoft", "stock-quote AAPL"),
        ("Nvidia from January to March 2025", "price-history NVDA 2025-01-01 2025-03-31"),
        ("Nvidia between March and May", "price-history NVDA 2025-03-01 2025-05-31"),
        ("can I get a refund of $5 on order C-9?", "refund C-9 5"),
        (
            "email al@example.com: it broke and was not fixed",
            "send-email al@example.com it broke and was not fixed",
        ),
        ("5 less than 20", "calculator 20 - 5"),
        ("half of Apple's price", "stock-quote AAPL; calculator (${stock-quote.price}) * 0.5"),
    ],
)
def test_plain_wording_near_to_a_doubtful_one_runs(route, text, steps):
    reply = route(text)
    assert (brief(reply), reply.question) == (steps, None)


@pytest.mark.parametrize(
    "text", ["email sam", "call olga", "pay rent", "order pizza", "unassign OPS-1", "translate hello into French"]
)
def test_a_bare_order_is_never_searched_for(by_meaning, text):
    reply = by_meaning(text)
    assert reply.steps == []
    assert "No tool here can do" in reply.question


@pytest.mark.parametrize("text", ["email etiquette", "book reviews", "call of duty", "text editor for mac"])
def test_a_topic_that_opens_with_such_a_verb_is_searched_for(by_meaning, text):
    assert brief(by_meaning(text)) == f"web-search {text}"


def test_a_number_in_another_unit_is_not_offered(route):
    reply = route("scale checkout to 3 hours")
    assert (brief(reply), reply.pending[0].input) == ("scale-service checkout", "replicas")


@pytest.mark.parametrize(
    ("first", "route"),
    [("Show me GitHub repos for chess engines and", "github-search"), ("Search for hotels in Rome.", "web-search")],
)
def test_a_question_after_a_search_is_a_request_of_its_own(by_meaning, first, route):
    reply = by_meaning(f"{first} is there any news about the chess championship?")
    assert list(reply.routes) == [route, "news-search"]


def test_the_one_number_of_a_tool_with_no_examples_may_be_called_a_number(router):
    numbers = Agent("numbers")

    @numbers.tool(scope="numbers:read", risk="low", idempotent=True)
    def look(n: int):
        """Look a number up."""

    reply = router(numbers)("Look up the number 5")
    assert (brief(reply), reply.question) == ("look 5", None)


def test_a_yes_is_asked_for_only_once_the_inputs_are_there(route):
    reply = route("refund order A-17 by cheque")
    assert [each.kind for each in reply.pending] == ["input", "confirm"]
    assert "cheque" in reply.question
    assert "Reply yes" not in reply.question


@pytest.mark.parametrize(
    "text", ["price of Apple", "Hi! Prices of Apple, Disney and Intel in yen", "Berlin forecast for tomorrow, please"]
)
def test_a_sure_request_is_encoded_at_most_twice(route, model, monkeypatch, text):
    route(text)
    phrases, encode = [], model.encode
    monkeypatch.setattr(model, "encode", lambda phrase: phrases.append(phrase) or encode(phrase))
    assert route(text).sure
    assert len(phrases) <= 2
