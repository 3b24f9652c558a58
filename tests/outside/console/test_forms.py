"""The form that the console makes from a JSON Schema: what is typed, and the JSON that would be sent."""

import datetime
import decimal
import json
from typing import Literal

import pytest
from playwright.sync_api import expect
from pydantic import BaseModel, Field, SecretStr

from tests.outside.console.accessibility import assert_accessible
from tests.outside.console.helpers import button

pytestmark = pytest.mark.outside

DRAW = """async ([schema, initial]) => {
  const { schemaForm } = await import("./console/forms/form.js");
  const { readJson } = await import("./console/forms/json.js");
  window.form = schemaForm(readJson(schema), { initial: initial ? readJson(initial) : undefined });
  const [page, title] = [document.createElement("div"), document.createElement("h1")];
  page.className = "page";
  title.textContent = "A form";
  page.append(title, form.node);
  document.querySelector("main").replaceChildren(page);
}"""
READ = "() => { try { return JSON.stringify(form.read()); } catch (error) { return error.code; } }"


class Line(BaseModel):
    sku: str = Field(pattern=r"^\d+$")
    count: int = Field(1, ge=1, le=2**63 - 1)


class Address(BaseModel):
    city: str
    forward: "Address | None" = None


class Order(BaseModel):
    code: str
    number: int = 0
    weight: float | None = None
    price: decimal.Decimal | None = None
    gift: bool = True
    speed: Literal["slow", "fast"] = "slow"
    note: str | None = "none"
    day: datetime.date | None = None
    moment: datetime.datetime | None = None
    token: SecretStr | None = None
    address: Address | None = None
    lines: list[Line] = []
    extra: dict[str, int | str] = {}


@pytest.fixture
def draw(visit):
    page = visit("alice", "nowhere", timezone_id="America/New_York")

    def draw_form(initial=None, schema=None):
        page.evaluate(DRAW, [json.dumps(schema or Order.model_json_schema()), initial])
        return page

    return draw_form


def field(page, name):
    return page.get_by_label(name, exact=True)


def test_only_what_was_filled_in_is_sent_and_exactly_as_it_was_typed(draw):
    page = draw()
    field(page, "Code").fill("007")
    assert page.evaluate(READ) == '{"code":"007"}'

    typed = {"Number": "-9223372036854775809", "Weight": "0.30000000000000004", "Price": "1234567890.123456789"}
    for name, text in (typed | {"Day": "2027-03-01", "Moment": "2027-07-01T09:30", "Token": "hush"}).items():
        field(page, name).fill(text)
    field(page, "Gift").select_option("No")
    field(page, "Speed").select_option("fast")
    field(page, "Null for Note").check()
    field(page, "City").fill("Oslo\nNorway")
    button(page, "Add to Lines").click()
    field(page, "Sku").fill("0042")
    field(page, "Extra").fill('{"n": 12345678901234567890}')

    assert page.evaluate(READ) == (
        '{"code":"007","number":-9223372036854775809,"weight":0.30000000000000004,'
        '"price":"1234567890.123456789","gift":false,"speed":"fast","note":null,"day":"2027-03-01",'
        '"moment":"2027-07-01T09:30:00-04:00","token":"hush",'
        '"address":{"city":"Oslo\\nNorway"},"lines":[{"sku":"0042"}],"extra":{"n":12345678901234567890}}'
    )
    expect(field(page, "Token")).to_have_attribute("type", "password")
    assert "hush" not in page.evaluate("JSON.stringify(form.preview())")
    assert_accessible(page)
    button(page, "Edit as JSON").click()
    assert "hush" in page.evaluate(READ)
    assert "hush" not in page.evaluate("JSON.stringify(form.preview())")


def test_what_cannot_be_read_for_sure_is_refused_beside_its_field(draw):
    page = draw('{"code": "a", "lines": [{"sku": "1"}]}')
    for name, text, message in (
        ("Code", "", "Fill this in."),
        ("Weight", "1,5", "no comma"),
        ("Weight", "1 500", "no comma"),
        ("Weight", "1e999", "too large"),
        ("Weight", "12345678901234567.89", "would arrive as 12345678901234568."),
        ("Weight", "1e-999", "would arrive as 0."),
        ("Number", "1.5", "whole number"),
        ("Number", "0x10", "whole number"),
        ("Count", "0", "at least 1."),
        ("Count", str(2**63), f"at most {2**63 - 1}."),
        ("Sku", "x", "a match for"),
        ("Moment", "2027-03-14T02:30", "clocks skip"),
        ("Extra", '{"a": 1, "a": 2}', "same name twice"),
        ("Extra", "{a: 1}", "not JSON"),
    ):
        before = field(page, name).input_value()
        field(page, name).fill(text)
        assert page.evaluate(READ) == "form", text
        expect(field(page, name)).to_be_focused()
        expect(page.locator("[aria-invalid] + .error")).to_contain_text(message)
        field(page, name).fill(before)
    field(page, "Day").press("1")
    assert page.evaluate(READ) == "form"

    assert page.evaluate("form.refuse({message: 'data.lines[0].sku: it is sold out.'})")
    expect(field(page, "Sku")).to_be_focused()


def test_an_initial_value_comes_back_unchanged_even_if_it_does_not_fit(draw):
    for initial in (
        '{"code":"","number":"${quote.count}","weight":1.50,"note":"a\\r\\nb","moment":"2027-01-01T00:00:00.5Z"}',
        '{"code":"a","weight":null,"speed":"warp","day":"2027-02-30","address":{"city":"x","zip":1},"lines":[]}',
        '{"code":"a","address":{"city":"x","forward":{"city":"y"}},"extra":{}}',
        '{"code":"a","__proto__":1}',
    ):
        page = draw(initial)
        assert page.evaluate(READ) == initial
        if button(page, "Edit as JSON").count():
            button(page, "Edit as JSON").click()
            assert page.evaluate(READ) == initial
            button(page, "Edit as a form").click()
            assert page.evaluate(READ) == initial


def test_a_schema_that_no_control_fits_is_typed_as_json(draw):
    for schema in ({"$ref": "#"}, {"type": ["string", "integer"]}, {"prefixItems": [{}], "type": "array"}):
        page = draw(schema=schema)
        field(page, "Input").fill('["007"]')
        assert page.evaluate(READ) == '["007"]'
