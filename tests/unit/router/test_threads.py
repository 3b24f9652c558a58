"""Replies, follow-ups and exports."""

import functools
from datetime import date

import msgspec
import pytest

from taskyard import Agent
from taskyard.contract.messages.routing import Pending, PreviousTask
from taskyard.contract.task import Step
from taskyard_router.catalog.index import Index
from taskyard_router.planning import plan
from tests.unit.router.conftest import WEDNESDAY, manifests
from tests.unit.router.test_strangers import agent


@pytest.fixture(scope="module")
def talk(model, built_in):
    return talker(Index([*built_in, *manifests(agent)], model, functools.cache(model.encode)))


def talker(index):
    """A function for the reply to the last of some texts on one thread, given as "first / second"."""

    def last_reply(texts):
        previous = None
        for text in texts.split(" / "):
            reply = plan(index, text, WEDNESDAY, previous)
            previous = PreviousTask(text=text, steps=reply.steps, question=reply.question, pending=reply.pending)
        return reply

    return last_reply


def brief(reply):
    return "; ".join(" ".join([s.capability, *(str(s.input[key]) for key in sorted(s.input))]) for s in reply.steps)


WORTH = "calculator (${stock-quote.price}) * 25; exchange-rate ${calculator.result} ${stock-quote.currency}"


@pytest.mark.parametrize(
    ("texts", "steps"),
    [
        ("what's the stock price? / AAPL", "stock-quote AAPL"),
        ("what's the stock price? / apple", "stock-quote AAPL"),
        ("what's the stock price? / for Apple please", "stock-quote AAPL"),
        ("what's the stock price? / hmm / Zorblax", "stock-quote Zorblax"),
        ("what's the stock price? / weather in Oslo", "weather Oslo"),
        ("what's the stock price? / AMD news", "company-news AMD"),
        ("what's the weather / Paris", "weather Paris"),
        ("what's the weather / leeds tomorrow", "weather tomorrow leeds"),
        ("what's the weather / 2 + 2", "calculator 2 + 2"),
        ("what's the weather / how do magnets work", "web-search how do magnets work"),
        ("convert 100 dollars / euros", "exchange-rate 100 USD EUR"),
        ("100 dollars in pesos / MXN", "exchange-rate 100 USD MXN"),
        ("what are 25 shares worth in euros / Apple", f"stock-quote AAPL; {WORTH} EUR"),
        ("get the stock price and multiply it by 2 / AMD", "stock-quote AMD; calculator (${stock-quote.price}) * 2"),
        ("find flights / Boston / Lima", "flight-search Lima Boston"),
        ("find flights / to Lima / Boston", "flight-search Lima Boston"),
        ("refund an order / B-9 / $35", "refund 35 B-9"),
        ("refund $35 on order B-9 next week / yes", "refund 35 B-9"),
        ("refund $35 on order B-9 / and order B-10? / yes please", "refund 35 B-10"),
        ("AAPL price / and for AMD?", "stock-quote AMD"),
        ("AAPL price / what about Nvidia and Intel", "stock-quote NVDA; stock-quote INTC"),
        ("AAPL price / in yen?", "stock-quote AAPL; exchange-rate ${stock-quote.price} ${stock-quote.currency} JPY"),
        ("price and news for Nvidia and Intel / what about AMD", "stock-quote AMD; company-news AMD"),
        ("what are 25 shares of Apple worth in euros / and AMD?", f"stock-quote AMD; {WORTH} EUR"),
        ("what are 25 shares of Apple worth in euros / in yen?", f"stock-quote AAPL; {WORTH} JPY"),
        ("what are 25 shares of Apple worth / in yen?", f"stock-quote AAPL; {WORTH} JPY"),
        ("100 dollars in euros / in yen?", "exchange-rate 100 USD JPY"),
        ("100 dollars in euros / what about 250", "exchange-rate 250 USD EUR"),
        ("weather in Oslo / and in Paris? / and tomorrow?", "weather tomorrow Paris"),
        ("weather in Oslo tomorrow / and today?", "weather Oslo"),
        ("weather in Oslo and AAPL price / what about Leeds and Rome / Bern instead", "weather Bern"),
        ("How did AAPL do last week? / and over six months?", "price-history 6mo AAPL"),
        ("who was Alan Turing / and Grace Hopper?", "wikipedia Grace Hopper"),
        ("best hotels in Rome / and in Paris?", "web-search best hotels in Paris"),
        ("AAPL price / and the news?", "company-news AAPL"),
        ("AAPL price / what do analysts say about it", "analyst-ratings AAPL"),
        ("AAPL price / what's its market cap", "fundamentals AAPL"),
        ("weather in Oslo / and the time?", "time Oslo"),
        ("What is the weather? / tomorrow / Berlin", "weather tomorrow Berlin"),
        ("AAPL price / double that", "stock-quote AAPL; calculator (${stock-quote.price}) * 2"),
        ("6 * 7 / plus 8", "calculator 6 * 7; calculator (${calculator.result}) + 8"),
        ("100 dollars in euros / the other way round", "exchange-rate 100 EUR USD"),
        ("100 dollars in euros / yen instead of dollars", "exchange-rate 100 JPY EUR"),
        ("weather in Oslo / again", "weather Oslo"),
        ("price and news for Apple / just the news", "company-news AAPL"),
        ("2 + 2 / what about 3 * 4", "calculator 3 * 4"),
        ("what's the weather / Nice", "weather Nice"),
        ("weather in Oslo / and Great Falls?", "weather Great Falls"),
        ("weather tomorrow / today / Berlin", "weather Berlin"),
        ("convert 100 dollars / make it 200 / euros", "exchange-rate 200 USD EUR"),
        (
            "100 dollars in euros and yen / and pounds",
            "; ".join(f"exchange-rate 100 USD {c}" for c in ("EUR", "JPY", "GBP")),
        ),
        ("refund $35 on order B-9 / add order B-10 / yes", "refund 35 B-10"),
    ],
)
def test_a_text_leans_on_its_thread(talk, texts, steps):
    reply = talk(texts)
    assert (brief(reply), reply.question) == (steps, None)


@pytest.mark.parametrize(
    "texts",
    [
        "AAPL price / banana",
        "AAPL price / what's the weather",
        "AAPL price / and the news about the election",
        "AAPL price / and 10 years of Apple history",
        "weather in Oslo / banana",
        "AAPL price / who wrote It",
        "weather in Oslo / what time is it",
        "weather in Oslo tomorrow / weather in Rome",
    ],
)
def test_an_unrelated_text_ignores_the_thread(talk, texts):
    assert talk(texts) == talk(texts.split(" / ")[-1])


@pytest.mark.parametrize(
    ("texts", "asked"),
    [
        ("what's the stock price? / I don't know", "Which company"),
        ("what's the weather / yes", "Which place"),
        ("convert 100 dollars / banana", "Which currency to convert to"),
        ("refund an order / B-9", "What amount"),
        ("refund order B-9 / €35", "What amount"),
        ("refund order B-9 next week / $35", "next week"),
        ("refund $35 on order B-9 / and order B-10?", "again: refund (order id: B-10, amount: 35)"),
        ("refund $35 on order B-9 / and order B-10? / yes but later", "again: refund"),
    ],
)
def test_it_asks_and_keeps_the_plan(talk, texts, asked):
    reply = talk(texts)
    assert asked in reply.question
    assert len(reply.steps) == 1


@pytest.mark.parametrize(
    ("text", "symbols"),
    [
        ("and Microsoft?", "AAPL NVDA MSFT"),
        ("add Microsoft and AMD to the chart", "AAPL NVDA MSFT AMD"),
        ("Microsoft too please", "AAPL NVDA MSFT"),
        ("can you include Microsoft", "AAPL NVDA MSFT"),
        ("compare them with Microsoft", "AAPL NVDA MSFT"),
        ("add Apple", "AAPL NVDA"),
        ("drop Nvidia", "AAPL"),
        ("just Nvidia", "NVDA"),
        ("all but Nvidia", "AAPL"),
        ("not Nvidia", "AAPL"),
        ("forget about Apple", "NVDA"),
        ("everything except for Apple", "NVDA"),
        ("Microsoft instead", "MSFT"),
        ("Microsoft instead of Apple", "MSFT NVDA"),
        ("replace Nvidia with Tesla and AMD", "AAPL TSLA AMD"),
        ("not Apple, Microsoft", "MSFT NVDA"),
    ],
)
def test_a_comparison_keeps_its_subjects(talk, text, symbols):
    reply = talk(f"Compare Apple and Nvidia over six months / {text}")
    assert (brief(reply), reply.sure) == ("; ".join(f"price-history 6mo {each}" for each in symbols.split()), True)


@pytest.mark.parametrize(
    ("text", "as_one_request"),
    [
        ("and 50 shares?", "50 shares of Apple"),
        ("what about fifty", "50 shares of Apple"),
        ("what are 2.5 shares worth?", "2.5 shares of Apple"),
        ("add 5 shares", "30 shares of Apple"),
        ("and 10 shares of Microsoft", "10 shares of Microsoft"),
        ("add 10 Microsoft", "25 shares of Apple and 10 shares of Microsoft"),
        ("add 10 Microsoft / make it 40 shares of Apple", "40 shares of Apple and 10 shares of Microsoft"),
        ("add 10 Microsoft / remove Apple", "10 shares of Microsoft"),
    ],
)
def test_holdings_keep_their_currency(talk, text, as_one_request):
    reply = talk(f"what are 25 shares of Apple worth in euros / {text}")
    assert (reply.steps, reply.sure) == (talk(f"what are {as_one_request} worth in euros").steps, True)


@pytest.mark.parametrize(
    ("texts", "named"),
    [
        ("AAPL price / and Microsoft if it rose", "if it rose"),
        ("AAPL price / and Microsoft in 2019", "2019"),
        ("AAPL price / and in Paris?", "in Paris"),
        ("AAPL price / remove Microsoft", "remove Microsoft"),
        ("weather in Oslo / what about Nvidia", "Nvidia"),
        ("what's the weather / Berlin unless it snows", "unless"),
        ("25 shares of Apple in euros / and 50 shares last year", "last year"),
        ("25 shares of Apple in euros / add 10 Microsoft / 3 shares", "whose count"),
        ("AAPL price if it rose / and Microsoft?", "MSFT"),
        ("refund $35 on order B-9 / yes", "No question is open"),
    ],
)
def test_words_that_nothing_took_lead_to_a_question(talk, texts, named):
    assert named in talk(texts).question


@pytest.fixture(scope="module")
def index(model, built_in):
    return Index(built_in, model, functools.cache(model.encode))


def test_a_model_s_reading_is_answered_by_rules(model, built_in):
    tools = [msgspec.structs.replace(tool, text="model") for tool in built_in if "weather" in tool.capabilities]
    index, steps = Index(tools, model), [Step(id="weather", capability="weather", input={"date": "tomorrow"})]
    pending = [Pending(kind="input", step="weather", input="location"), Pending(text="Yes or no?")]
    asked = plan(index, "Oslo", WEDNESDAY, PreviousTask(steps=steps, question="Any words.", pending=pending))
    reply = plan(index, "yes", WEDNESDAY, PreviousTask(steps=asked.steps, question="Others.", pending=asked.pending))
    assert (asked.question, brief(reply), reply.question, reply.sure) == (
        "Yes or no?",
        "weather tomorrow Oslo",
        None,
        True,
    )
    assert plan(index, "and Rome?", WEDNESDAY, PreviousTask(steps=reply.steps)).steps == []


@pytest.mark.parametrize(("text", "inputs"), [("no", [{"public": False}]), ("yes", [{"public": True}]), ("cancel", [])])
def test_yes_or_no_is_the_value_of_a_boolean_that_was_asked_for(model, text, inputs):
    reports = Agent("reports")

    @reports.tool(scope="reports:write", examples=["publish the report"])
    def publish(public: bool):
        """Publish the report."""

    pending = [Pending(kind="input", step="a", input="public")]
    previous = PreviousTask(steps=[Step(id="a", capability="publish")], question="Public?", pending=pending)
    assert [step.input for step in plan(Index(manifests(reports), model), text, WEDNESDAY, previous).steps] == inputs


def test_a_plan_whose_question_was_kept_only_as_words_is_shown_again(index):
    steps = [Step(id="a", capability="weather", input={"location": "Oslo"})]
    reply = plan(index, "yes", WEDNESDAY, PreviousTask(steps=steps, question="Which date should weather use?"))
    assert ([each.kind for each in reply.pending], "Oslo" in reply.question) == (["confirm"], True)


@pytest.mark.parametrize(
    ("text", "form", "extent"),
    [
        ("export all", "csv", "all"),
        ("can you put all three in one spreadsheet", "csv", "them"),
        ("export the chart", "csv", "last"),
        ("show it as a table", "table", "them"),
        ("show the chart as a table", "table", "them"),
        ("plot everything", "chart", "all"),
        ("how do they compare?", "comparison", "them"),
    ],
)
def test_data_is_asked_for_in_a_form(talk, text, form, extent):
    reply = talk(f"AAPL price / {text}")
    assert (reply.export, reply.form, reply.extent) == (True, form, extent)


@pytest.mark.parametrize(
    ("text", "unit"), [("5 miles in km", "km"), ("20 celsius in fahrenheit", "°F"), ("2 + 2", None)]
)
def test_a_conversion_names_its_unit(talk, text, unit):
    assert talk(text).units.get("calculator") == unit


hotel = Agent("hotel")


@hotel.tool(
    scope="hotel:write",
    examples=[
        "Book room 204 for Maria Lopez on March 3 for 2 nights",
        "reserve room 17 for John Smith on Friday for 5 nights with breakfast",
        "book room 310 for Aiko tomorrow",
    ],
)
def book_room(room_number: str, guest: str, day: date, nights: int = 1, breakfast: bool = False):
    """Book a hotel room for a guest."""


@hotel.tool(scope="hotel:read", risk="low", idempotent=True, examples=["the bill for room 204", "balance of room 17"])
def room_bill(room_number: str):
    """Show the bill of a room."""


@hotel.tool(scope="hotel:write", examples=["Send towels and soap to room 204", "deliver pillows to room 17"])
def send_items(room_number: str, items: list[str]):
    """Deliver items to a room."""


@hotel.tool(
    scope="hotel:read",
    risk="low",
    idempotent=True,
    examples=["occupancy from March 1 to March 9", "occupancy last week"],
)
def occupancy(start_date: date, end_date: date | None = None):
    """The hotel's occupancy over a period."""


@pytest.fixture(scope="module")
def desk(model):
    return talker(Index(manifests(hotel), model, functools.cache(model.encode)))


@pytest.mark.parametrize(
    ("text", "given"),
    [
        ("Will Smith", {"guest": "Will Smith"}),
        ("for Ann Lee", {"guest": "Ann Lee"}),
        ('"Hold On"', {"guest": "Hold On"}),
        ("Ann Lee for 3 nights", {"guest": "Ann Lee", "nights": 3}),
        ("Ann Lee, with breakfast", {"guest": "Ann Lee", "breakfast": True}),
        ("Friday instead / Ann", {"guest": "Ann", "day": "2026-03-13"}),
        ("Ann on Friday", {"guest": "Ann", "day": "2026-03-13"}),
        ("actually make it room 14 / Ann", {"guest": "Ann", "room_number": "14"}),
    ],
)
def test_a_name_that_was_asked_for_takes_only_its_own_words(desk, text, given):
    reply = desk(f"book room 12 tomorrow / {text}")
    assert [step.input for step in reply.steps] == [{"room_number": "12", "day": "2026-03-12"} | given]
    assert reply.question is None


def test_a_period_that_was_asked_for_has_both_ends(desk):
    assert brief(desk("occupancy / last week")) == "occupancy 2026-03-08 2026-03-02"


def test_a_reply_with_no_label_does_not_change_what_a_deed_already_has(desk):
    reply = desk("book room 12 for Ann / 70F")
    assert (reply.steps[0].input["room_number"], "70F" in reply.question) == ("12", True)


def test_a_list_that_was_asked_for_has_its_items(desk):
    assert desk("send to room 12 / towels, soap and ice").steps[0].input["items"] == ["towels", "soap", "ice"]


@pytest.mark.parametrize(
    "text", ["wait", "I don't know", "I'm not sure who", "hold on, let me check", "why?", "hmm, I forgot her name"]
)
def test_hesitation_is_no_name(desk, text):
    reply = desk(f"book room 12 tomorrow / {text}")
    assert ("guest" in reply.steps[0].input, [each.input for each in reply.pending]) == (False, ["guest"])


@pytest.mark.parametrize(
    "texts",
    [
        "book room 12 tomorrow / Ann if she confirms",
        "book room 12 tomorrow / Friday",
        "book a room for Ann tomorrow / room 12 and room 14",
        "book room 12 for Ann tomorrow / again",
        "book room 12 for Ann tomorrow / and room 14",
    ],
)
def test_a_doubtful_reply_runs_no_deed_unasked(desk, texts):
    reply = desk(texts)
    assert (set(reply.routes), [each.kind for each in reply.pending]) == ({"book-room"}, ["confirm"])


@pytest.mark.parametrize(
    ("text", "changed"),
    [
        ("no, room 14", {"room_number": "14"}),
        ("yes but for 3 nights", {"nights": 3}),
        ("yes, with breakfast", {"breakfast": True}),
        ("Bob, not Ann", {"guest": "Bob"}),
    ],
)
def test_a_reading_can_be_corrected(desk, text, changed):
    reply = desk(f"book room 12 for Ann tomorrow if it is free / {text}")
    assert reply.steps[0].input == {"room_number": "12", "guest": "Ann", "day": "2026-03-12"} | changed
    assert reply.question.startswith("My best reading is now")


def test_a_reply_that_forbids_the_deed_is_a_no(desk):
    assert desk("book a room for Ann tomorrow / don't book room 12").steps == []


def test_a_reply_that_was_not_understood_is_named(talk):
    assert talk("refund order B-9 / €35").question.startswith("I could not use “€35”. What amount?")


@pytest.mark.parametrize(
    "texts",
    [
        "yes",
        "thanks",
        "refund $35 on order B-9 / double that",
        "AAPL price / why is that?",
        "price of Apple and Nvidia / sort them by price",
        "price of Apple and Nvidia / export it as JSON",
    ],
)
def test_words_that_only_refer_back_are_not_searched_for(talk, texts):
    reply = talk(texts)
    assert (reply.steps, bool(reply.question), reply.sure) == ([], True, False)


def test_a_no_is_final(talk):
    assert talk("refund $35 on order B-9 next week / no").steps == []
    assert "refund" not in talk("refund $35 on order B-9 next week / no / yes").routes


@pytest.mark.parametrize(
    "texts",
    ["export that", "AAPL price / as CSV", "download this as a spreadsheet", "Can I get that in Excel, please?"],
)
def test_an_export_has_no_steps(talk, texts):
    assert (talk(texts).export, talk(texts).steps) == (True, [])


@pytest.mark.parametrize(
    "text", ["export tariffs on steel", "how to export a CSV in Excel", "download excel", "a table for two"]
)
def test_talk_of_exports_is_not_one(talk, text):
    assert not talk(f"AAPL price / {text}").export
