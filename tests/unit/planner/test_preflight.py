"""Mistakes that schemas show are named with their place, and nothing that could work is refused."""

from random import Random

import pytest

from taskyard.contract.errors import Error
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages.routing import Route
from taskyard.contract.steps.mistakes import mistakes_in
from taskyard_planner.engine.planning import preflight
from tests.unit.planner.planner import parse

TEXT = {"type": "string"}


def record(**fields):
    return {"type": "object", "properties": fields}


def manifest(name, output, input=None):
    details = {"output_schema": output, "input_schema": input or {}, "lenient_inputs": []}
    return Manifest(name=name, agent="shop", capabilities=[name], scope="shop:run", **details)


ORDERS = {"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/Order"}}, {"type": "null"}]}
ORDER = record(id=TEXT, late={"type": "boolean"}, tags={"type": "array", "items": TEXT})
TAKES_ID = record(id=TEXT, amount={"type": "number"}) | {"required": ["id"], "additionalProperties": False}
CATALOG = [
    manifest("find", record(email=TEXT, orders=ORDERS, notes={"type": "object"}) | {"$defs": {"Order": ORDER}}),
    manifest("refund", record(receipt=TEXT), TAKES_ID),
    manifest("any", {}),
]
FOUND = {"id": "found", "capability": "find"}
EACH = {"id": "each", "for_each": "${found.orders}"}
REFUND = {"capability": "refund", "input": {"id": "A"}}
CLOSED = record(parcel=TEXT) | {"additionalProperties": False}


def use(value=None, **more):
    return {"capability": "any", "input": {"value": value}} | more


def when(condition):
    return use() | {"if": condition}


def wait(schema=None):
    return {"id": "w", "wait": {"signal": "go", "schema": schema}}


def faults(*steps, catalog=CATALOG, is_subtask=False, **fields):
    task, index = parse({"steps": [FOUND, *steps], **fields}), preflight.ToolIndex(catalog)

    def routes(steps):
        found = {name: index.by_capability.get(name) for step in steps for name in step.capabilities}
        missing = Route(error=Error("no_tool", "No tool offers it."))
        return {name: Route(tools=[tools[0].ref()]) if tools else missing for name, tools in found.items()}

    inner = routes(preflight.unoffered(task.steps, index))
    found = preflight.faults(task, routes(task.steps), inner, index, 0.0, is_subtask=is_subtask)
    return [error.message for error in found.values()]


@pytest.mark.parametrize(
    ("steps", "place", "cause"),
    [
        ([when("found.emial == ''")], "steps[1].if", "Did you mean 'email'?"),
        ([when("has(steps['found'].phone)")], "steps[1].if", "no field 'phone'"),
        ([when("found.orders.exists(o, o.lat)")], "steps[1].if", "found.orders[*].lat"),
        ([when("found.orders[0].lat")], "steps[1].if", "Did you mean 'late'?"),
        ([when("found.orders.length > 0")], "steps[1].if", "in what is a list or null"),
        ([EACH | when("item.lat")], "steps[1].if", "in an item of ${found.orders}"),
        ([EACH | use("${item.total}")], "steps[1].input.value", "It has: id, late, tags"),
        ([EACH | use("${index.id}")], "steps[1].input.value", "a number"),
        ([use("${item.idd}", for_each=[{"id": 1}, {"id": 2}])], "steps[1].input.value", "Did you mean 'id'?"),
        ([EACH | {"task": {"steps": [when("item.lat")]}}], "steps[1].task.steps[0].if", "'lat'"),
        ([EACH | {"task": "refund ${item.idd}"}], "steps[1].task.text", "'idd'"),
        (
            [EACH | {"task": {"steps": [use("${item.id}", for_each="${item.tags}")]}}],
            "steps[1].task.steps[0].input.value",
            "in what is text",
        ),
        ([REFUND | {"undo": use("${output.reciept}")}], "steps[1].undo.input.value", "Did you mean 'receipt'?"),
        ([EACH | REFUND | {"undo": use("${output.items}")}], "steps[1].undo.input.value", "no field 'items'"),
        ([EACH | REFUND, use("${each.receipt}")], "steps[2].input.value", "It has: items"),
        ([EACH | REFUND, use("${item.id}", for_each="${each.items}")], "steps[2].input.value", "It has: receipt"),
        ([wait(), when("w.recieved")], "steps[2].if", "Did you mean 'received'?"),
        ([wait(CLOSED), {"sleep": "${w.data.delay}"}], "steps[2].sleep", "It has: parcel"),
        ([{"id": "s", "sleep": 1}, {"wait": "go-${s.at}"}], "steps[2].wait.signal", "It has: until"),
        ([{"id": "t", "task": {"steps": [FOUND]}}, use("${t.results.found.email}")], "steps[2].input.value", "'email'"),
        ([use(for_each="${found.email}")], "steps[1].for_each", "${found.email} is text"),
        ([EACH | REFUND, use(for_each="${each}")], "steps[2].for_each", "is an object"),
        ([use(undo={"capability": "refund"})], "steps[1].undo.input", "id: Field required"),
        ([use(undo={"capability": "absent"})], "steps[1].undo", "No tool"),
        ([{"task": {"steps": [use(undo={"capability": "absent"})]}}], "steps[1].task.steps[0].undo", "No tool"),
        ([EACH | REFUND | {"input": {"id": "${item.id}", "amount": "lots"}}], "steps[1].input", "valid number"),
        ([{"task": {"steps": [wait({"type": "thing"})]}}], "steps[1].task.steps[0].wait.schema", "no JSON Schema"),
        ([when("params.limit > 5.0")], "steps[1].if", "null"),
        ([{"capability": "refund", "if": "params.limit != null"}], "steps[1].input", "id: Field required"),
    ],
)
def test_a_mistake_is_named_with_its_place(steps, place, cause):
    (message,) = faults(*steps, params={"limit": None})

    assert f"{place}: " in message
    assert cause in message


@pytest.mark.parametrize(
    "steps",
    [
        [when("found.notes.gift == 'yes' && found.email.size() > 0 && found.notes.all(key, found.notes[key].x)")],
        [when("found.orders.filter(o, o.late).exists(found, found.id == '')")],
        [when("found.orders.map(o, {'n': o.id}).exists(o, o.n == '')")],
        [EACH | use("${item.tags.0}") | {"if": "item.late && index < 3"}, use("${each.items.0.whatever}")],
        [use("${item.note}", for_each=[{"id": 1}]) | {"if": "has(item.note)"}],
        [use("${item.a.email}", for_each=[{"a": 1}, {"a": "${found}"}])],
        [use("${item.x}", for_each="${found.notes.list}")],
        [wait(record(parcel=TEXT)), use(["${w.data.other}", "${w.by}"])],
        [{"id": "t", "task": {"steps": [FOUND]}}, use(["${t.results.found.output.email}", "${t.answer}"])],
        [{"id": "t", "task": "some words"}, use("${t.results.step1.output.price}")],
        [{"task": {"steps": [use(id="found"), use("${found.own}")]}}],
        [use(id="item"), use("${item.x}")],
    ],
)
def test_what_may_work_is_not_refused(steps):
    assert faults(*steps) == []


@pytest.mark.parametrize(
    "more",
    [
        {"additionalProperties": True},
        {"patternProperties": {"^x": {}}},
        {"required": ["x"]},
        {"allOf": [record(x=TEXT)]},
        {"oneOf": [record(x=TEXT), record(y=TEXT)]},
        {"if": {}, "then": record(x=TEXT)},
        {"$ref": "https://example.invalid/schema"},
    ],
)
def test_a_schema_that_allows_more_fields_raises_no_alarm(more):
    assert (
        faults(use(["${found.a}", "${found.x}"]), catalog=[manifest("find", record(a=TEXT) | more), CATALOG[2]]) == []
    )


def test_a_value_that_a_condition_keeps_from_its_tool_is_no_mistake():
    null = {"capability": "refund", "input": {"id": None}}
    by_param = null | {"id": "r", "if": "params.id != null && found.email != ''"}
    reader = {"capability": "refund", "input": {"id": "${r.receipt}", "amount": None}}
    by_output = null | {"if": "found.email != ''"}

    assert faults(by_param, reader, params={"id": None}) == []
    assert len(faults(by_param, reader, params={"id": "A"})) == 2
    assert (len(faults(by_output)), faults(by_output, is_subtask=True)) == (1, [])


@pytest.mark.parametrize("seed", range(20))
def test_every_path_of_a_value_passes_and_no_other(seed):
    random = Random(seed)

    def draw(depth):
        """A schema, and the paths that it has."""
        if depth == 0 or random.random() < 0.2:
            return TEXT, [""]
        if random.random() < 0.3:
            schema, paths = draw(depth - 1)
            return {"type": ["array", "null"], "items": schema}, ["", *(f"[0]{path}" for path in paths)]
        fields = {name: draw(depth - 1) for name in random.sample("abcd", 2)}
        paths = ["", *(f".{name}{path}" for name, (_, inner) in fields.items() for path in inner)]
        return record(**{name: schema for name, (schema, _) in fields.items()}), paths

    schema, paths = draw(4)
    for path in paths:
        for end, count in (("", 0), (".z", 2)):
            task = parse({"steps": [FOUND, use(f"${{found{path}{end}}}") | {"if": f"found{path}{end} != null"}]})

            assert len(list(mistakes_in(task, [manifest("find", schema)]))) == count
