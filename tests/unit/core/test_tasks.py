"""Reading a task from the wire."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskyard import TaskyardError
from taskyard.config.settings import Settings
from taskyard.contract.parsing import named_id, parse_task
from taskyard.contract.subjects import decode_id, encode_id
from tests.probing import plan, step

KEYS = st.sampled_from(["text", "steps", "id", "capability", "input", "needs", "task", "budget", "usd", "scopes"])
DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text("ab${}.[]0 ", max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
)


def parse(task, **limits):
    return parse_task(task if isinstance(task, bytes) else json.dumps(task).encode(), Settings(**limits))


def nested(depth):
    return plan(step("a", "echo")) if depth == 0 else plan({"id": "s", "task": nested(depth - 1)})


def test_plain_text_loses_its_byte_order_mark_and_outer_space():
    assert parse(b"\xef\xbb\xbf  what time is it\r\n").text == "what time is it"


def test_keys_and_values_are_read_as_people_type_them():
    typed = {"TaskId": 7, "Parallel": "Yes", "Scopes": "a:b", "STEPS": [{"Capability": " x "}, {"ID": 2, "task": "hi"}]}

    task = parse(typed | {"budget": {"USD": "1.5"}, "thread_id": None})

    assert (task.task_id, task.parallel, task.scopes, task.budget.usd) == ("7", True, ["a:b"], 1.5)
    assert [(step.id, step.capability) for step in task.steps] == [("step1", "x"), ("2", None)]
    assert task.steps[1].task.text == "hi"


@pytest.mark.parametrize(
    ("task", "says"),
    [
        ({}, "either text or steps, and has neither"),
        ({"text": "a", "steps": []}, "has text and steps"),
        ({"text": " \u200b\n"}, "empty text"),
        ({"text": "a", "Text": "b"}, "text is given twice"),
        ({"text": 5}, "text: Expected str"),
        ({"text": "a", "task_id": "x" * 129}, "task_id: Expected str of length <= 128"),
        ({"text": "a", "budget": {"second": 1}}, "budget.second: unknown field. Did you mean 'seconds'?"),
        ({"text": "a", "budget": {"usd": "nan"}}, "budget.usd"),
        ({"steps": []}, "steps is empty"),
        ({"steps": [7]}, "steps[0]: Expected object"),
        ({"steps": [{"capabilty": "x"}]}, "steps[0].capabilty: unknown field. Did you mean 'capability'?"),
        ({"steps": [{"id": "a"}]}, "steps[0] needs either a capability or a task"),
        (plan(step("a.b", "x")), "steps[0].id"),
        (plan(step("a", "x", ["a"])), "a -> a"),
        (plan(step("a", "x", ["b"]), step("b", "x")), "'a' needs 'b', which comes later"),
        (plan(step("first", "x"), step("b", "x", ["frist"])), "steps[1].needs: there is no step 'frist'"),
        (plan(step("a", "x", v=["${HOME}"])), "steps[0].input.v[0]: there is no step 'HOME' to refer to. Write $${"),
        (plan(step("a", "x", v="${a")), "is not of the form ${step.field}"),
        (plan({"id": "s", "task": plan(step("a", "x", v="${s.answer}"))}), "s -> s"),
        (plan({"id": "s", "task": {"text": "a", "task_id": "x"}}), "steps[0].task: a sub-task gets its id"),
        (b"{braces} are fun", "starts with '{', so it was read as JSON"),
        (b'{\n  "text": "a",\n}', "at line 3"),
    ],
)
def test_a_refusal_names_the_place_and_the_cause(task, says):
    with pytest.raises(TaskyardError) as raised:
        parse(task)

    assert raised.value.code == "invalid_task"
    assert says in raised.value.message


@pytest.mark.parametrize(
    ("make", "limit", "code", "setting"),
    [
        (lambda n: b'{"text": "a"}'.ljust(n), 512 * 1024, "too_large", "max_task_bytes"),
        (lambda n: {"text": "é" * n}, 16_000, "too_large", "max_text_chars"),
        (lambda n: plan(*(step(f"s{i}", "x") for i in range(n))), 1000, "too_large", "max_steps"),
        (
            lambda n: plan(step("a", "x", v=json.loads("[" * (n - 4) + "]" * (n - 4)))),
            64,
            "invalid_task",
            "max_json_depth",
        ),
        (nested, 8, "invalid_task", "max_subtask_depth"),
    ],
)
def test_each_limit_is_exact_named_and_settable(make, limit, code, setting):
    parse(make(limit))
    parse(make(limit + 1), **{setting: limit + 1})
    with pytest.raises(TaskyardError, match=f"TASKYARD_{setting.upper()}") as raised:
        parse(make(limit + 1))
    assert raised.value.code == code


def test_nesting_that_would_overflow_the_stack_is_refused():
    with pytest.raises(TaskyardError, match="nested more than 64 deep"):
        parse(b'{"text":' + b"[" * 200_000)


@given(st.binary(max_size=40) | st.dictionaries(KEYS, DOCUMENTS, max_size=3).map(lambda d: json.dumps(d).encode()))
def test_any_body_gives_a_task_or_a_refusal(body):
    named_id(body)
    try:
        task = parse(body)
    except TaskyardError as error:
        outcome = error.code
    else:
        outcome = "task" if (task.text is None) != (task.steps is None) else task
    assert outcome in ("task", "invalid_task")


@given(st.text(min_size=1, max_size=128))
def test_any_id_is_one_subject_token(task_id):
    token = encode_id(task_id)

    assert decode_id(token) == task_id
    assert token.replace("%", "").replace("_", "").replace("-", "0").zfill(1).isalnum()
    assert token.isascii()


def test_a_long_cycle_gets_a_short_message():
    steps = [{"id": f"s{n}", "capability": "echo", "needs": [f"s{(n + 1) % 1000}"]} for n in range(1000)]

    with pytest.raises(TaskyardError, match="is in a cycle") as refusal:
        parse({"steps": steps})

    assert len(refusal.value.message) < 300
