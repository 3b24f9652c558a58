"""A model's one call is held against the request: each value comes from it, and no part of it is lost."""

import random
from datetime import date

import pytest

from taskyard.contract.manifest import Manifest
from taskyard.contract.messages.prompt import Filling
from taskyard.contract.messages.routing import Pending, Route, RouteReply
from taskyard.contract.task import Step
from taskyard_planner.engine.inputs import Planned
from taskyard_planner.engine.planning.one_call import yields_to
from taskyard_planner.model.grounding.reading import check

WEDNESDAY = date(2026, 3, 11)
TEXT, NUMBER, SWITCH = {"type": "string"}, {"type": "number"}, {"type": "boolean"}


def tool(name, description, required, risk="low", vocabulary=None, **fields):
    schema = {"type": "object", "properties": fields, "required": required.split()}
    details = {"description": description, "input_schema": schema, "vocabulary": vocabulary or {}}
    return Manifest(name=name, capabilities=[name], scope="a:run", risk=risk, idempotent=risk == "low", **details)


TRAINS = tool(
    "find-trains",
    "Find trains between two stations.",
    "origin target",
    origin=TEXT,
    target=TEXT,
    day=TEXT,
    time=TEXT,
    seats=NUMBER | {"default": 1},
    sleeper=SWITCH,
    travel_class={"enum": ["economy", "business"], "default": "economy"},
    longest=NUMBER | {"description": "The longest journey, in minutes"},
)
LOAN = tool("loan-cost", "The cost of a loan.", "amount rate", amount=NUMBER, rate=NUMBER, periods=NUMBER)
QUOTE = tool(
    "quote",
    "A share's price.",
    "symbol",
    vocabulary={"symbol": {"AAPL": ["Apple"]}},
    symbol=TEXT,
    period={"enum": ["1mo", "6mo", "1y"]},
)
READ = tool("read", "Read a file, a mailbox or an order.", "what", what=TEXT, lines={"type": "array", "items": NUMBER})
REFUND = tool("refund", "Refund an amount on an order.", "order amount", "high", order=TEXT, amount=NUMBER)
TRIP = {"origin": "Oslo", "target": "Bergen"}


def read(text, which, given):
    return check(text, which, given, WEDNESDAY)


@pytest.mark.parametrize(
    ("text", "which", "given"),
    [
        ("trains from oslo to bergen", TRAINS, TRIP),
        ("Trains from Oslo to Bergen today", TRAINS, TRIP),
        ("Trains from Oslo to Bergen tomorrow at 7:30 pm", TRAINS, TRIP | {"day": "2026-03-12", "time": "19:30"}),
        ("Trains from Oslo to Bergen on Friday", TRAINS, TRIP | {"day": "2026-03-13"}),
        ("Trains from Oslo to Bergen on the 2nd of May", TRAINS, TRIP | {"day": "2026-05-02"}),
        ("Twenty-one business seats from Oslo to Bergen", TRAINS, TRIP | {"seats": 21, "travel_class": "business"}),
        ("A sleeper from Oslo to Bergen", TRAINS, TRIP | {"sleeper": True}),
        ("From Oslo to Bergen, but not a sleeper", TRAINS, TRIP | {"sleeper": False}),
        ("A loan of $1.5 million at 4%, paid monthly", LOAN, {"amount": 1500000, "rate": 0.04, "periods": 12}),
        ("A loan of 12,500 at minus 0.5 percent", LOAN, {"amount": 12500, "rate": -0.5}),
        ("Apple's price over six months", QUOTE, {"symbol": "AAPL", "period": "6mo"}),
        ("Read lines 3, 4 and 9 of /srv/a_b.txt.", READ, {"what": "/srv/a_b.txt", "lines": [3, 4, 9]}),
        ("Please refund twenty on order A-17", REFUND, {"order": "A-17", "amount": 20}),
    ],
)
def test_a_call_that_says_what_the_request_says_runs_as_it_is(text, which, given):
    reading = read(text, which, given)

    assert (reading.input, reading.missing, reading.guessed, reading.dropped) == (given, [], [], [])


@pytest.mark.parametrize(
    ("text", "which", "given", "name"),
    [
        ("Trains from Oslo to the coast", TRAINS, TRIP, "target"),
        ("Trains from Oslo to Bergen tomorrow", TRAINS, TRIP | {"day": "2026-03-13"}, "day"),
        ("Trains from Oslo to Bergen on 04/05/2026", TRAINS, TRIP | {"day": "2026-04-05"}, "day"),
        ("Trains from Oslo to Bergen at 7 pm", TRAINS, TRIP | {"time": "07:00"}, "time"),
        ("From Oslo to Bergen, but not a sleeper", TRAINS, TRIP | {"sleeper": True}, "sleeper"),
        ("A loan of 5 million at 4%", LOAN, {"amount": 5, "rate": 4}, "amount"),
        ("Refund 5 on order red fox", REFUND, {"order": "the fox is red", "amount": 5}, "order"),
        ("Read my notes", READ, {"what": "A. " * 60 + "@"}, "what"),
        ("A cheap loan of 500", LOAN, {"amount": 500, "rate": 500}, "rate"),
        ("A loan of 500 at -2%", LOAN, {"amount": 500, "rate": 2}, "rate"),
        ("Apple's price over six years", QUOTE, {"symbol": "AAPL", "period": "6mo"}, "period"),
        ("Read order A-17", READ, {"what": "A-1"}, "what"),
        ("Read sam@example.com", READ, {"what": "sam.example.com"}, "what"),
        ("Read line 90071992547409931 of x", READ, {"what": "x", "lines": [90071992547409930]}, "lines"),
    ],
)
def test_a_value_that_the_request_does_not_give_is_a_guess(text, which, given, name):
    assert read(text, which, given).guessed == [name]


@pytest.mark.parametrize(
    ("text", "which", "given", "part"),
    [
        ("Trains from Oslo to Bergen via Voss", TRAINS, TRIP, "Voss"),
        ("Trains from Oslo to Bergen for 3", TRAINS, TRIP, "3"),
        ("Trains from Oslo to Bergen tomorrow", TRAINS, TRIP, "tomorrow"),
        ("Trains from Oslo to Bergen next week", TRAINS, TRIP, "next week"),
        ("business trains from Oslo to Bergen", TRAINS, TRIP, "business"),
        ("Trains from Oslo to Bergen within 7 hours", TRAINS, TRIP | {"longest": 7}, "7 hours"),
        ("Find trains from Oslo to Bergen and book the earliest", TRAINS, TRIP, "book"),
        ("price of apple and nvidia", QUOTE, {"symbol": "AAPL"}, "nvidia"),
        ("Read order A-17 if it rains", READ, {"what": "A-17"}, "if it rains"),
        ("What is the term of a loan of 500 at 2%?", LOAN, {"amount": 500, "rate": 2}, "term"),
        ("Delete order A-17", READ, {"what": "A-17"}, "Delete"),
        ("Read sam@example.com", READ, {"what": "example.com"}, "sam@example.com"),
        ("Read every file except notes", READ, {"what": "notes"}, "except"),
        ("Don't refund 20 on order A-17", REFUND, {"order": "A-17", "amount": 20}, "Don't"),
        ("refund 20 on order A-17 if it is late", REFUND, {"order": "A-17", "amount": 20}, "if it is late"),
        ("Did we refund 20 on order A-17?", REFUND, {"order": "A-17", "amount": 20}, "Did"),
        ("How do I refund 20 on order A-17?", REFUND, {"order": "A-17", "amount": 20}, "How"),
        ("refund 20 euros on order A-17", REFUND, {"order": "A-17", "amount": 20}, "euros"),
    ],
)
def test_a_part_that_no_input_takes_is_named(text, which, given, part):
    assert read(text, which, given).dropped[:1] == [part]


def test_what_the_model_makes_up_from_nothing_is_left_out_or_asked_for():
    reading = read("Find trains from Oslo", TRAINS, TRIP | {"day": "2023-01-01", "seats": 1})

    assert (reading.input, reading.missing, reading.guessed) == ({"origin": "Oslo"}, ["target"], [])


@pytest.mark.parametrize("seed", range(5))
def test_no_changed_or_omitted_number_passes(seed):
    draw = random.Random(seed)
    for _ in range(50):
        lines = draw.sample(range(-50, 5000), draw.randint(2, 6))
        text, at = f"Read lines {', '.join(map(str, lines))} of notes", draw.randrange(len(lines))
        changed = [*lines[:at], lines[at] + 9000, *lines[at + 1 :]]

        assert not read(text, READ, {"what": "notes", "lines": lines}).dropped
        assert read(text, READ, {"what": "notes", "lines": changed}).guessed == ["lines"]
        assert read(text, READ, {"what": "notes", "lines": lines[:at] + lines[at + 1 :]}).dropped == [str(lines[at])]


@pytest.mark.parametrize("seed", range(5))
def test_any_text_and_any_value_can_be_checked(seed):
    draw = random.Random(seed)
    pieces = [
        *"-.,:/%'\"(\\*$ ²٣éßİ",
        "31",
        "0",
        "1e999",
        "may ",
        "Sept",
        "pm",
        "hundred ",
        "9" * 30,
        "00/00/0000",
        "T",
    ]
    for _ in range(100):
        text, value = ("".join(draw.choices(pieces, k=draw.randint(1, 12))) for _ in range(2))
        given = {"what": draw.choice([value, [value], {value: None}, 10**400, True]), "lines": [draw.random()]}

        assert read(text, READ, given).input.keys() <= given.keys()


@pytest.mark.parametrize(
    ("by_rules", "their_question", "our_question", "sure", "yields"),
    [
        ("search", None, "confirm", True, True),
        ("other", None, "confirm", False, True),
        ("other", None, "confirm", True, False),
        ("search", "input", "input", True, True),
        ("search", "input", "confirm", False, False),
        ("search", "confirm", "confirm", False, False),
        ("other", "input", "input", False, False),
    ],
)
def test_a_doubtful_reading_gives_way_only_to_a_plan_of_rules_that_asks_less(
    by_rules, their_question, our_question, sure, yields
):
    def routing(capability, kind):
        pending = [Pending(kind=kind)] if kind else []
        return RouteReply(steps=[Step(capability=capability)], question=kind, pending=pending)

    ours = routing("search", our_question)

    assert yields_to(routing(by_rules, their_question), Planned(ours.steps, True, ours), Filling(sure=sure)) is yields


@pytest.mark.parametrize(("theirs", "yields"), [(REFUND, True), (READ, False)])
def test_a_doubtful_reading_gives_way_to_a_deed_that_only_lacks_an_input(theirs, yields):
    routes, steps = {theirs.name: Route(tools=[theirs.ref()])}, [Step(capability=theirs.name)]
    by_rules = RouteReply(routes=routes, steps=steps, question="Which?", pending=[Pending(kind="input")])
    ours = Planned([Step(capability="quote")], True, RouteReply(question="Yes or no?", pending=[Pending()]))

    assert yields_to(by_rules, ours, Filling(sure=True)) is yields


@pytest.mark.parametrize(
    ("text", "is_negated"),
    [
        ("refund 20 on every order except A-17", True),
        ("don't refund 20 on order A-17", True),
        ("refund 20 on order A-17 next week", False),
    ],
)
def test_a_reading_that_leaves_out_a_negation_is_marked(text, is_negated):
    assert read(text, REFUND, {"order": "A-17", "amount": 20}).is_negated is is_negated
