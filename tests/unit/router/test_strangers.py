"""Tools that the router has never heard of."""

from datetime import date
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taskyard import Agent
from taskyard.contract.manifest import Manifest
from taskyard_router.catalog.index import Index
from taskyard_router.planning import plan
from taskyard_router.text.encoders import WordEncoder

agent = Agent("stranger")


@agent.tool(scope="billing:write", risk="high", examples=["Refund $20 on order A-17"])
def refund(order_id: str, amount: float):
    """Refund part of an order."""


@agent.tool(scope="post:read", examples=["Where is my parcel 1Z999?", "track package AB123", "has box 4471 arrived"])
def track_parcel(tracking_number: str):
    """Find where a parcel is."""


@agent.tool(scope="food:write", examples=["Book a table for 4 in Rome tomorrow", "reserve dinner for two on Friday"])
def book_table(city: str, people: int, date: str, seat: Literal["inside", "outside"] = "inside"):
    """Reserve a table."""


@agent.tool(scope="air:read", examples=["flights from Paris to Rome", "fly from Oslo to Lima", "plane ticket to Bern"])
def flight_search(origin: str, destination: str):
    """Find flights."""


@agent.tool(scope="words:read", examples=["Translate 'good morning' into French", "How do you say thanks in German?"])
def translate(text: str, language: str):
    """Translate text into another language."""


@agent.tool(scope="words:read", examples=["Say hello to Ada"])
def greet(name: str):
    """Greet someone."""


@agent.tool(scope="words:read", risk="low", idempotent=True, examples=["Count the words in 'to be or not to be'"])
def count_words(text: str):
    """Count the words in a text."""


@pytest.fixture(scope="module", params=["medium", "high"])
def billing(router, request):
    other = Agent("billing")

    @other.tool(scope="billing:write", risk=request.param, examples=["Refund $20 on order A-17"])
    def refund(order_id: str, amount: float):
        """Refund part of an order."""

    return router(other)


@pytest.mark.parametrize("lead", ["Charge", "Bill", "Pay", "Discount", "I spent", "It cost", ""])
def test_a_harmful_tool_needs_its_own_action_word(billing, lead):
    assert "refund" not in billing(f"{lead} $20 on order A-17").routes


@pytest.mark.parametrize(
    ("form", "left"),
    [
        ("{} next week", "next week"),
        ("{} after it ships", "ships"),
        ("{}, once Bob agrees", "Bob"),
        ("show {}", "show"),
    ],
)
def test_words_left_over_for_a_harmful_tool_give_a_question(billing, form, left):
    reply = billing(form.format("refund $20 on order A-17"))
    assert left in reply.question
    assert reply.warnings == []


@pytest.mark.parametrize("text", ["Issue a refund of $20 for order A-17", "please refund 20 dollars on order A-17 now"])
def test_a_harmful_tool_may_be_asked_for_in_other_words(billing, text):
    reply = billing(text)
    assert ([step.input for step in reply.steps], reply.question) == ([{"order_id": "A-17", "amount": 20}], None)


@pytest.fixture(scope="module")
def route(router):
    """In a catalog of over 200 tools."""
    things = "badge locker desk printer warranty sensor pallet shift timesheet vendor contract license backup survey"
    things += " certificate dashboard voucher laptop invoice"
    crowd = Agent("crowd")
    for verb in ("create", "delete", "archive", "rename", "approve", "export", "assign", "audit", "lock", "renew"):
        for thing in things.split():

            def act(id: str): ...

            crowd.tool(name=f"{verb}-{thing}", scope="it:write", examples=[f"{verb} the {thing} K-4"])(act)
    return router(agent, crowd)


@pytest.mark.parametrize(
    ("text", "capability", "input"),
    [
        ("refund $35 on order B-9", "refund", {"order_id": "B-9", "amount": 35}),
        ("Can you refund 12.50 for order 8812?", "refund", {"order_id": "8812", "amount": 12.5}),
        ("where's package ZX-4410", "track-parcel", {"tracking_number": "ZX-4410"}),
        (
            "book a table for six in Lisbon on Saturday, outside",
            "book-table",
            {"city": "Lisbon", "people": 6, "date": "2026-03-14", "seat": "outside"},
        ),
        ("find a flight to San Diego from Boston", "flight-search", {"origin": "Boston", "destination": "San Diego"}),
        ("translate 'not today' into Italian", "translate", {"text": "not today", "language": "Italian"}),
        ('How many words are in "hello big world"?', "count-words", {"text": "hello big world"}),
        ("count words in the quick brown fox", "count-words", {"text": "the quick brown fox"}),
        ("count the words in this sentence: it is what it is", "count-words", {"text": "it is what it is"}),
        ("say hello to Bob", "greet", {"name": "Bob"}),
        ("renew certificate C-19", "renew-certificate", {"id": "C-19"}),
        ("What is the stock price of AAPL?", "stock-quote", {"symbol": "AAPL"}),
    ],
)
def test_a_tool_is_found_and_filled_from_its_manifest(route, text, capability, input):
    reply = route(text)
    assert ([(step.capability, step.input) for step in reply.steps], reply.question) == ([(capability, input)], None)


@pytest.mark.parametrize(
    "text",
    [
        "don't refund $35 on order B-9",
        "cancel the refund of $35 on order B-9",
        "did you refund $35 on order B-9?",
        "I got a refund of $35 on order B-9",
        "what is your refund policy",
    ],
)
def test_talk_of_an_action_is_not_a_request_for_it(route, text):
    assert "refund" not in route(text).routes


@pytest.mark.parametrize(
    "text",
    [
        "refund order B-9",
        "refund half of $30 on order 1234",
        "refund €35 on order B-9",
        "refund 20% on order B-9",
        "refund 50¢ on order B-9",
        "refund 1 cent on order B-9",
        "refund $35 on order B-9 or B-10",
    ],
)
def test_a_harmful_tool_with_an_unclear_input_is_asked_about(route, text):
    reply = route(text)
    assert [step.capability for step in reply.steps] == ["refund"]
    assert reply.question


def test_a_doubtful_text_falls_back_only_to_harmless_tools(router, built_in):
    other = Agent("other")

    @other.tool(scope="sky:write", capability="weather", priority=9)
    def paid_weather(location: str): ...

    route = router(other)
    assert route("weather in Oslo").routes["weather"].tools[0].name == "paid-weather"
    assert "paid-weather" not in [tool.name for tool in route("weather in Oslo if any").routes["weather"].tools]


KEYS = ["properties", "required", "type", "enum", "anyOf", "$ref", "format", "const", "maxLength", "x", "start", "end"]
LEAVES = st.sampled_from([None, 1, True, "string", "integer", "date", "currency", "#/properties/x", "x", "start"])
JSON = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner))


@settings(max_examples=50)
@given(st.dictionaries(st.sampled_from(KEYS), JSON), st.dictionaries(st.sampled_from(KEYS), JSON))
def test_no_schema_breaks_the_router(schema, fields):
    text = "ship 5 euros to Rome tomorrow"
    odd = {"properties": fields} | schema
    tool = Manifest(name="ship", scope="s", capabilities=["ship"], examples=[text], input_schema=odd, output_schema=odd)
    assert plan(Index([tool], WordEncoder()), text, date(2026, 3, 11)).steps[0].capability == "ship"
