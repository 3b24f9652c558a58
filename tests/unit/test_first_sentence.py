"""An answer's first sentence and its comparisons, for tools that the planner has never heard of."""

import csv
import io
from datetime import date
from typing import Annotated, Any

import pytest
import pytest_asyncio
from pydantic import Field

from taskyard import Agent, ToolError, testing
from taskyard_cli.display.plain_text import to_text
from taskyard_utility.calculator import calculate

pytestmark = pytest.mark.asyncio(loop_scope="module")

shop = Agent("shop")
READS = {"scope": "shop:read", "risk": "low", "idempotent": True}
GOODS = {"tea": (4.5, "GBP", 0.25), "rice": (2.0, "GBP", 1.5), "sake": (900.0, "JPY", 1.2)}
LINE = {"title": "{place} readings", "chart": {"rows": "days", "x": "day", "y": "level", "unit": "{unit}"}}


@shop.tool(**READS)
def product(sku: str) -> dict[str, Any]:
    """A product."""
    if sku not in GOODS:
        raise ToolError("no_data", f"There is no {sku}.")
    price, currency, weight = GOODS[sku]
    return {"price": price, "currency": currency, "per": "box" if sku == "rice" else "tin", "weight_kg": weight}


@shop.tool(**READS)
def sums(formula: Annotated[str, Field(json_schema_extra={"format": "expression"})]) -> dict[str, float]:
    """Arithmetic."""
    return {"result": calculate(formula)}


@shop.tool(**READS, view={"text": ["That makes {converted:money} {quote}."]})
def change(amount: float, base: str, quote: str) -> dict[str, Any]:
    """Changes money."""
    return {"converted": amount * 2, "base": base, "quote": quote}


@shop.tool(**READS)
def postage(weight: float) -> dict[str, Any]:
    """What a parcel costs to send."""
    return {"cost": weight * 8, "currency": "CHF"}


@shop.tool(**READS, view={"text": ["Use a {size} carton."]})
def carton(weight: float) -> dict[str, str]:
    """The carton for a parcel."""
    return {"size": "small" if weight < 1 else "large"}


@shop.tool(**READS, view=LINE)
def readings(place: str, unit: str, levels: list[float | None]) -> dict[str, Any]:
    """A series."""
    days = [{"day": f"2027-01-{day:02}", "level": level} for day, level in enumerate(levels, 1)]
    return {"place": place, "unit": unit, "days": days}


TIDE = {"text": ["Tides from {first}."], "chart": {"rows": "tides", "x": "day", "y": "height", "unit": "m"}}


@shop.tool(**READS, view=TIDE, examples=["tide in Oslo on March 3", "the tide at Bergen tomorrow"])
def tide(city: str, day: date) -> dict[str, Any]:
    """The tide on a day."""
    return {"first": str(day), "tides": [{"day": str(day), "height": 1.5}]}


@shop.tool(
    **READS,
    view={"text": ["It is {sky}.", "Pollen is {pollen}."]},
    examples=["pollen in Oslo on March 3", "the air and pollen at Bergen tomorrow"],
)
def air(city: str, day: date) -> dict[str, Any]:
    """The air and the pollen on a day."""
    return {"sky": "clear", "pollen": 7}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def client():
    async with testing.mesh(shop) as mesh:
        yield mesh.client


@pytest.fixture
def ask(client):
    return lambda *steps: client.ask({"steps": list(steps)})


def step(name, capability, **given):
    return {"id": name, "capability": capability, "input": given}


def goods(text):
    return [step(sku, "product", sku=sku) for sku in GOODS if f"${{{sku}." in text]


def lines(*series):
    return [step(f"s{n}", "readings", place=p, unit=u, levels=levels) for n, (p, u, levels) in enumerate(series)]


@pytest.mark.parametrize(
    ("formula", "sentence"),
    [
        ("${tea.price} * 10", "10 tins of tea are worth £45.00."),
        ("1 * (${tea.price})", "1 tin of tea is worth £4.50."),
        ("${tea.price} * 2 + 3 * ${rice.price}", "2 tins of tea and 3 boxes of rice are worth £15.00 in total."),
        ("${rice.price} - ${tea.price}", "The price of rice minus the price of tea is -£2.50."),
        ("(${rice.price} + 1) / 2", "(the price of rice plus 1) divided by 2 is £1.50."),
        ("${tea.price} / ${rice.price}", "The price of tea divided by the price of rice is 2.25."),
        ("${tea.price} + ${sake.price}", "The price of tea plus the price of sake is 904.5."),
        ("${tea.price} * ${rice.price}", "The price of tea times the price of rice is 9."),
        ("${tea.weight_kg} + ${rice.weight_kg}", "The weight of tea plus the weight of rice is 1.75 kg."),
        ("max(${tea.price}, ${rice.price})", "The highest of the price of tea and the price of rice is £4.50."),
        ("${tea.price} * 10 / 100", "10% of the price of tea is £0.45."),
        ("${rice.price} * (1 - 25 / 100)", "The price of rice minus 25% is £1.50."),
        ("${tea.price} // 2", "The result is 2."),
    ],
)
async def test_a_formula_is_said_with_its_unit_if_that_is_certain(ask, formula, sentence):
    result = await ask(*goods(formula), step("sum", "sums", formula=formula))
    assert to_text(result.answer).splitlines()[0] == sentence


async def test_a_total_of_converted_holdings_comes_before_its_parts(ask):
    steps = []
    for sku, count in (("tea", 4), ("sake", 2)):
        steps += [step(sku, "product", sku=sku), step(f"{sku}-n", "sums", formula=f"${{{sku}.price}} * {count}")]
        steps += [step(f"{sku}-e", "change", amount=f"${{{sku}-n.result}}", base=f"${{{sku}.currency}}", quote="EUR")]
    result = await ask(*steps, step("total", "sums", formula="${tea-e.converted} + ${sake-e.converted}"))
    assert result.answer.splitlines()[0] == (
        "4 tins of tea and 2 tins of sake are worth €3,636.00 in total. "
        "4 tins of tea are worth €36.00. 2 tins of sake are worth €3,600.00."
    )


@pytest.mark.parametrize(
    ("last", "begins"),
    [
        (step("last", "postage", weight="${rice.weight_kg}"), "The cost for rice is 12.00 CHF."),
        (step("last", "carton", weight="${rice.weight_kg}"), "Use a large carton."),
        (step("last", "change", amount="${rice.price}", base="GBP", quote="EUR"), "The price of rice is €4.00."),
        (step("last", "change", amount="${rice.price}", base="JPY", quote="EUR"), "That makes 4.00 EUR."),
    ],
)
async def test_a_chain_begins_with_its_end(ask, last, begins):
    assert (await ask(step("rice", "product", sku="rice"), last)).answer.splitlines()[0] == begins


async def test_a_chain_that_broke_claims_no_answer(ask):
    steps = [step("a", "product", sku="tea"), step("b", "sums", formula="${a.price} * 2")]
    result = await ask(*steps, step("c", "sums", formula="${b.result} / 0"))
    assert (result.status, "worth" in result.answer) == ("partial", False)


async def test_a_loop_is_one_table_that_names_its_subjects_and_its_failures(ask):
    result = await ask(step("all", "product", sku="${item}") | {"for_each": ["tea", "rice", "gin"]})
    table, _ = result.artifacts
    assert (table.steps, table.columns[:3]) == (["all"], ["Sku", "Price", "Currency"])
    assert [row[:2] for row in table.rows] == [["tea", 4.5], ["rice", 2.0]]
    assert "There is no gin." in result.answer


async def test_a_loop_that_filters_another_has_the_only_table(ask):
    every = step("all", "product", sku="${item}") | {"for_each": list(GOODS)}
    heavy = step("heavy", "postage", weight="${item.weight_kg}") | {"for_each": "${all.items}"}
    result = await ask(every, heavy | {"if": "item.weight_kg > 1.0"})
    assert [(each.steps, len(each.rows)) for each in result.artifacts if each.kind == "table"] == [(["heavy"], 2)]
    assert result.answer.endswith("**all** ran for 3 items.")


async def test_series_share_a_table_a_scale_and_a_file(ask):
    result = await ask(*lines(("Ayr", "GBP", [10, None, 9, 15]), ("Ube", "JPY", [2000, 2200, 1000, 1500])))
    table, chart, _, file = result.artifacts
    assert result.answer.startswith("From 2027-01-01 to 2027-01-04, Ayr rose 50.00% and Ube fell 25.00%.")
    assert [row[:4] for row in table.rows] == [["Ayr", 10, 15, 50], ["Ube", 2000, 1500, -25]]
    assert (chart.columns, chart.unit) == (["day", "Ayr", "Ube"], "per cent since 2027-01-01")
    assert [row[1:] for row in chart.rows] == [[0, 0], [0, 10], [-10, -50], [50, -25]]
    rows = list(csv.reader(io.StringIO(file.content)))
    assert (rows[0], rows[2]) == (["day", "Ayr (GBP)", "Ube (JPY)"], ["2027-01-02", "", "2200.0"])
    assert "Ayr, Ube readings\n▅▅▄█  Ayr\n▅▅▁▃  Ube\n" in to_text(result.answer)


@pytest.mark.parametrize(
    ("series", "drawn", "said"),
    [
        ([("A", "°C", [1, 5]), ("B", "°C", [20, 10])], [[[1, 20], [5, 10]]], "A rose by 4 °C and B fell by 10 °C"),
        ([("A", "m", [2, 3]), ("B", "m", [4, 4])], [[[2, 4], [3, 4]]], "A rose 50.00% and B was flat"),
        ([("A", "USD", [1, 2, 4]), ("B", "USD", [None, 5, 5])], [[[0, 0], [100, 0]]], "only the span"),
        ([("A", "°C", [1, 5]), ("B", "m", [2, 3])], [[[1], [5]], [[2], [3]]], "a chart of its own"),
        ([("A", "m", [1, 2]), ("A", "m", [None, None, 3, 4])], [[[1], [2]], [[3], [4]]], "A from 2027-01-03"),
    ],
)
async def test_lines_share_a_chart_only_on_a_scale_that_is_fair(ask, series, drawn, said):
    result = await ask(*lines(*series))
    assert [[row[1:] for row in each.rows] for each in result.artifacts if each.kind == "chart"] == drawn
    assert (said in result.answer, result.answer.count("```mermaid")) == (True, len(drawn))


async def test_a_subtask_s_chart_keeps_its_real_numbers(ask):
    steps = lines(("A", "USD", [1, 2]), ("B", "USD", [50, 40]))
    inner, outer = await ask(*steps), await ask({"id": "inner", "task": {"steps": steps}})
    assert [(each.rows, each.content) for each in outer.artifacts] == [(e.rows, e.content) for e in inner.artifacts]


@pytest.mark.parametrize(
    ("text", "sentence"),
    [
        ("tide in Rome on 2030-05-02", "The height of Rome for 2030-05-02 is 1.5 m."),
        ("pollen in Rome on 2030-05-02", "The pollen in Rome on 2030-05-02 is 7."),
    ],
)
async def test_a_figure_for_one_day_names_that_day(client, text, sentence):
    assert to_text((await client.ask({"text": text})).answer).splitlines()[0] == sentence
