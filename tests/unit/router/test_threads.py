"""Replies, follow-ups and exports."""

import functools

import pytest

from taskyard.contract.messages import PreviousTask
from taskyard_router.catalog.index import Index
from taskyard_router.planning import plan
from tests.unit.router.conftest import WEDNESDAY, manifests
from tests.unit.router.test_strangers import agent


@pytest.fixture(scope="module")
def talk(model, built_in):
    """The reply to the last of some texts on one thread, given as "first / second"."""
    index = Index([*built_in, *manifests(agent)], model, functools.cache(model.encode))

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
        ("price and news for Nvidia and Intel / and AMD", "stock-quote AMD; company-news AMD"),
        ("what are 25 shares of Apple worth in euros / and AMD?", f"stock-quote AMD; {WORTH} EUR"),
        ("what are 25 shares of Apple worth in euros / in yen?", f"stock-quote AAPL; {WORTH} JPY"),
        ("what are 25 shares of Apple worth / in yen?", f"stock-quote AAPL; {WORTH} JPY"),
        ("100 dollars in euros / in yen?", "exchange-rate 100 USD JPY"),
        ("100 dollars in euros / what about 250", "exchange-rate 250 USD EUR"),
        ("weather in Oslo / and in Paris? / and tomorrow?", "weather tomorrow Paris"),
        ("weather in Oslo tomorrow / and today?", "weather Oslo"),
        ("weather in Oslo and AAPL price / what about Leeds and Rome / and in Bern", "weather Bern"),
        ("How did AAPL do last week? / and over six months?", "price-history 6mo AAPL"),
        ("who was Alan Turing / and Grace Hopper?", "wikipedia Grace Hopper"),
        ("best hotels in Rome / and in Paris?", "web-search best hotels in Paris"),
        ("AAPL price / and the news?", "company-news AAPL"),
        ("AAPL price / what do analysts say about it", "analyst-ratings AAPL"),
        ("AAPL price / what's its market cap", "fundamentals AAPL"),
        ("weather in Oslo / and the time?", "time Oslo"),
    ],
)
def test_a_text_leans_on_its_thread(talk, texts, steps):
    reply = talk(texts)
    assert (brief(reply), reply.question) == (steps, None)


@pytest.mark.parametrize(
    "texts",
    [
        "AAPL price / banana",
        "AAPL price / and in Paris?",
        "AAPL price / what's the weather",
        "AAPL price / and the news about the election",
        "AAPL price / and 10 years of Apple history",
        "weather in Oslo / banana",
        "weather in Oslo / what about Nvidia",
        "weather in Oslo / what time is it",
        "weather in Oslo tomorrow / weather in Rome",
        "refund $35 on order B-9 / yes",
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


def test_a_no_is_final(talk):
    assert talk("refund $35 on order B-9 next week / no").steps == []
    assert "refund" not in talk("refund $35 on order B-9 next week / no / yes").routes


@pytest.mark.parametrize(
    "texts",
    ["export that", "AAPL price / as CSV", "download this as a spreadsheet", "Can I get that in Excel, please?"],
)
def test_an_export_has_no_steps(talk, texts):
    assert (talk(texts).export, talk(texts).steps) == (True, [])


@pytest.mark.parametrize("text", ["export tariffs on steel", "how to export a CSV in Excel", "download excel"])
def test_talk_of_exports_is_not_one(talk, text):
    assert not talk(f"AAPL price / {text}").export
