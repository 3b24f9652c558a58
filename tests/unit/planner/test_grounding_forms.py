"""A value may be in a request in another form, and a word may only say again what a value or the tool says."""

from types import SimpleNamespace

import msgspec
import pytest

from taskyard.contract.messages.prompt import Filling
from taskyard_planner.engine.planning import one_call
from taskyard_planner.model.grounding.reading import check
from tests.unit.planner.test_grounding import NUMBER, SWITCH, TEXT, WEDNESDAY, read, tool


def about(kind, description):
    return kind | {"description": description}


INNS = tool(
    "inns",
    "Find hotels in a city.",
    "city",
    city=about(TEXT, "The city and its state or country"),
    state=TEXT,
    hotel=TEXT,
    arrive=TEXT,
    leave=TEXT,
    rooms=about(NUMBER, "How many rooms"),
    nights=about(NUMBER, "The stay, in days"),
    rating=about(NUMBER, "The lowest rating"),
    currency=TEXT | {"default": "USD"},
    language=TEXT,
    style=about(TEXT, "A style, such as rustic"),
    band={"enum": ["low", "high"]},
    pets=SWITCH,
    board=about(NUMBER, "1 for breakfast, 2 for dinner"),
    photos=SWITCH | {"default": True},
)
MOTELS = tool("motels", "Find hotels.", "city", city=about(TEXT, "The city and state"))
TIDES = tool("tides", "The tides at a town.", "town", town=TEXT, month=NUMBER, year=NUMBER, at=TEXT)
BMI = tool(
    "bmi",
    "Work out the body mass index.",
    "height",
    height=about(NUMBER, "In inches"),
    weight=about(NUMBER, "In kg"),
)
GAS = tool("gas", "The velocity of a gas.", "gas", gas=TEXT, start=NUMBER, density=NUMBER, formula=TEXT)
ROOTS = tool("roots", "The roots of a quadratic equation.", "a b c", a=NUMBER, b=NUMBER, c=NUMBER)
GROWTH = tool(
    "growth",
    "The growth of a fund.",
    "size",
    size=about(NUMBER, "In millions"),
    rate=about(NUMBER, "The rate, as a decimal"),
)
SQUARE = tool("square", "A square's area.", "side", side=NUMBER, unit=about(TEXT, "The default is cm"))
PAGE = tool("page", "Fetch a user's page.", "url", url=about(TEXT, "As in https://example.com/users/{name}"))
CLEAN = tool("clean", "Clean a room.", "room_number", "high", room_number=TEXT, town=TEXT, wait=about(NUMBER, "In min"))
BASKET = tool("basket", "Price goods.", "goods", goods={}, counts={"description": "In the same order as the goods"})
LYON = {"city": "Lyon"}


@pytest.mark.parametrize(
    ("text", "which", "given"),
    [
        ("Hotels in Waco, Texas", INNS, {"city": "Waco, TX"}),
        ("Hotels in Denver", INNS, {"city": "Denver, CO"}),
        ("Hotels in Denver", INNS, {"city": "Denver", "state": "Colorado"}),
        ("Hotels in Lyon, France", INNS, LYON),
        ("Hotels in Lyon, in Swiss francs and in Spanish", INNS, LYON | {"currency": "CHF", "language": "es"}),
        ("Hotels in Lyon, in USD", INNS, LYON),
        ("Hotels in Lyon from May 3 to 5", INNS, LYON | {"arrive": "2026-05-03", "leave": "2026-05-05"}),
        ("Hotels in Lyon, 3-5 May 2027", INNS, LYON | {"arrive": "2027-05-03", "leave": "2027-05-05"}),
        ("Find a room in Lyon for two weeks", INNS, LYON | {"rooms": 1, "nights": 14}),
        ("Hotels in Lyon for a week", INNS, LYON | {"nights": 7}),
        ("Hotels in Lyon rated 3 out of 5", INNS, LYON | {"rating": 3}),
        ("Hotels in Lyon with dinner", INNS, LYON | {"board": 2}),
        ("Find the Carlton in Lyon", INNS, LYON | {"hotel": "Carlton Hotel"}),
        ("historic hotels in Lyon, if possible", INNS, LYON | {"style": "historical"}),
        ("Hotels in Lyon. Check if they are open or not.", INNS, LYON),
        ("Tides at Hull in April of last year", TIDES, {"town": "Hull", "month": 4, "year": 2025}),
        ("Tides at Hull tomorrow at noon UTC", TIDES, {"town": "Hull", "at": "2026-03-12T12:00:00Z"}),
        ("Tides at Hull tomorrow", TIDES, {"town": "Hull", "at": "2026-03-12T00:00:00"}),
        ("My BMI at 6 feet 2 inches and 80 KG", BMI, {"height": 74, "weight": 80}),
        ("What is the speed of Ne (Neon), from rest?", GAS, {"gas": "Ne", "start": 0}),
        ("The velocity of argon at 2.5 x 10^-3", GAS, {"gas": "argon", "density": 0.0025}),
        ("The velocity of argon at 3/4", GAS, {"gas": "argon", "density": 0.75}),
        ("The velocity of argon by 4t^2", GAS, {"gas": "argon", "formula": "4*t**2"}),
        ("The roots of x^2 - 7x + 6 = 0", ROOTS, {"a": 1, "b": -7, "c": 6}),
        ("The growth of $2.5 billion", GROWTH, {"size": 2500}),
        ("Fetch the page of kim", PAGE, {"url": "https://example.com/users/kim"}),
    ],
)
def test_another_form_of_the_same_value_runs(text, which, given):
    reading = read(text, which, given)

    assert (reading.input, reading.missing, reading.guessed, reading.dropped) == (given, [], [], [])


@pytest.mark.parametrize(
    ("text", "which", "given"),
    [
        ("Hotels in Portland", INNS, {"city": "Portland, OR"}),
        ("Hotels in Paris, Texas", INNS, {"city": "Paris"}),
        ("Hotels in Paris, Texas", INNS, {"city": "Paris, France"}),
        ("hotels in paris, texas", INNS, {"city": "Paris, France"}),
        ("hotels in Gary", INNS, {"city": "Gary, IN"}),
        ("Hotels in Austria", INNS, {"city": "Australia"}),
        ("Hotels in Lyon, in Canadian dollars", INNS, LYON | {"currency": "USD"}),
        ("Hotels in Lyon, in Canadian dollars", INNS, LYON),
        ("Hotels in Lyon for two weeks", INNS, LYON | {"nights": 2}),
        ("Hotels in Lyon for a month", INNS, LYON | {"nights": 1}),
        ("Hotels in Lyon, with a few rooms", INNS, LYON | {"rooms": 1}),
        ("Hotels in Lyon rated 3 out of 10", INNS, LYON | {"rating": 3}),
        ("Hotels in Lyon with Dinner", INNS, LYON | {"board": 1}),
        ("hotels in Lyon for pets", INNS, LYON),
        ("rustic hotels in Lyon", INNS, LYON),
        ("tea, milk and 3 jam", BASKET, {"goods": ["tea", "milk", "jam"], "counts": [3]}),
        ("cheap hotels in Lyon", INNS, LYON | {"band": "low"}),
        ("a bare list of hotels in Lyon", INNS, LYON | {"photos": False}),
        ("hotels in Lyon at easter", INNS, LYON | {"arrive": "2026-04-05"}),
        ("Tides at Hull tomorrow at noon", TIDES, {"town": "Hull", "at": "2026-03-12T12:00:00Z"}),
        ("Tides at Hull tomorrow at 9 pm", TIDES, {"town": "Hull", "at": "2026-03-12T00:00:00"}),
        ("My BMI at 6 feet 2 inches", BMI, {"height": 72}),
        ("My BMI at 70 inches and 150 lbs", BMI, {"height": 70, "weight": 150}),
        ("The velocity of Neon (Argon)", GAS, {"gas": "Neon"}),
        ("The roots of 2x^2 - 7x + 6", ROOTS, {"a": 2, "b": 7, "c": 6}),
        ("The roots of 2x^3 + 7x + 6", ROOTS, {"a": 2, "b": 7, "c": 6}),
        ("The growth of 5 EUR", GROWTH, {"size": 5}),
        ("Fetch the page of kim", PAGE, {"url": "https://example.com/users/tim"}),
        ("Clean room 4 in Lyon, France", CLEAN, {"room_number": "4", "town": "Lyon"}),
        ("Clean room 4 in 2 hours", CLEAN, {"room_number": "4", "wait": 2}),
        ("Clean room 4 in America", CLEAN, {"room_number": "4", "town": "USA"}),
        ("Clean room 4 and the rest", CLEAN, {"room_number": "4", "wait": 0}),
        ("Clean room 4 if possible", CLEAN, {"room_number": "4"}),
    ],
)
def test_a_form_that_could_mean_something_else_is_a_question(text, which, given):
    reading = read(text, which, given)

    assert reading.guessed or reading.dropped or reading.missing


@pytest.mark.parametrize(
    ("text", "which", "given", "runs"),
    [
        ("Clean room twelve", CLEAN, {"room_number": "twelve"}, {"room_number": "12"}),
        ("Clean room forty-one", CLEAN, {"room_number": "41"}, {"room_number": "41"}),
        ("Tides at Hull on May 2", TIDES, {"town": "Hull", "at": "2023-05-02"}, {"town": "Hull", "at": "2026-05-02"}),
        ("Hotels in Boise", MOTELS, {"city": "Boise"}, {"city": "Boise, ID"}),
        ("Tides at Seven", TIDES, {"town": "Seven"}, {"town": "Seven"}),
        ("Tides at Portland", TIDES, {"town": "Portland, OR"}, {"town": "Portland"}),
        ("The growth of 3 million at 4%", GROWTH, {"size": 3, "rate": 4}, {"size": 3, "rate": 0.04}),
        ("A square with a side of 3 feet", SQUARE, {"side": 3}, {"side": 3, "unit": "feet"}),
        ("decent hotels in Lyon", INNS, LYON | {"arrive": "2023-10-01", "rating": 4, "pets": False}, LYON),
        ("decent hotels in Lyon", INNS, LYON | {"style": "rustic"}, LYON),
    ],
)
def test_a_slip_with_one_remedy_is_mended(text, which, given, runs):
    reading = read(text, which, given)

    assert (reading.input, reading.missing, reading.guessed, reading.dropped) == (runs, [], [], [])


@pytest.mark.parametrize("text", ["Hotels in Lyon near the Opera", "Hotels in Lyon for 2"])
def test_a_question_offers_no_made_up_date(text):
    reading = read(text, INNS, LYON | {"arrive": "2023-10-01"})

    assert reading.dropped
    assert reading.input == LYON


def test_an_optional_choice_that_the_model_drew_by_lot_is_left_out():
    reading = check("decent hotels in Lyon", INNS, LYON | {"band": "low"}, WEDNESDAY, {"band": 0.55})

    assert (reading.input, reading.guessed) == (LYON, [])


@pytest.mark.parametrize(
    ("text", "changes", "odds", "input_odds", "asks"),
    [
        ("Tides at Hull", {}, 0.6, {"town": 0.9, "at": 0.1}, False),
        ("Tides at Hull", {}, 0.4, {}, True),
        ("Tides at Hull", {}, 0.6, {"town": 0.4}, True),
        ("Tides at Hull", {"risk": "high"}, 0.6, {}, True),
        ("Tides at Hull", {"examples": ["tides at Dover"]}, 0.6, {}, False),
        ("poems on tides at Hull", {"examples": ["tides at Dover"]}, 0.6, {}, True),
    ],
)
def test_better_than_even_odds_do_only_for_a_harmless_tool(monkeypatch, text, changes, odds, input_odds, asks):
    which = msgspec.structs.replace(TIDES, **changes)
    step = SimpleNamespace(input={"brief": {"tools": [{"capability": "tides"}]}})
    state = SimpleNamespace(plans=[SimpleNamespace(steps=[step])], known_secrets=[])
    monkeypatch.setattr(one_call.prompt, "request", lambda _: text)
    filling = Filling(capability="tides", input={"town": "Hull", "at": "2023-01-01"}, odds=odds, input_odds=input_odds)
    box, allowed = SimpleNamespace(tools={"tides": [which]}), SimpleNamespace(first=lambda tools: tools[0])

    planned = one_call.planned(state, filling, box, allowed, WEDNESDAY)

    assert planned.steps[0].input == {"town": "Hull"}
    assert bool(planned.routing.question) is asks
