"""A reference in an expression is one number: in a step, in a sub-task and in a template."""

import pytest

from taskyard import TaskyardError
from tests.probing import codes, new_id, plan, step


def summing(value, expression, depth):
    """A task that echoes the value, and uses it in an expression that is `depth` sub-tasks down."""
    last = step("sum", "calculator", expression=expression)
    for _ in range(depth):
        last = {"id": "sum", "task": plan(last)}
    return plan(step("a", "echo", value=value), last)


@pytest.mark.parametrize("depth", [0, 1, 2])
async def test_a_negative_number_is_squared_whole(client, depth):
    result = await client.ask(summing(-3, "${a.value} ** 2", depth))

    output = result.results["sum"].output
    for _ in range(depth):
        output = output["results"]["sum"]["output"]
    assert output == {"expression": "(-3) ** 2", "result": 9}


@pytest.mark.parametrize("depth", [0, 1])
@pytest.mark.parametrize(("value", "expression"), [("1+1", "${a.value} * 2"), ("1,234", "max(${a.value}, 500)")])
async def test_a_value_that_is_no_number_is_refused(client, value, expression, depth):
    result = await client.ask(summing(value, expression, depth))

    assert codes(result) == {"a": "ok", "sum": "invalid_input"}
    assert "${a.value}" in result.error.message
    assert "no number" in result.error.message


async def test_a_templates_parameter_is_one_number(client):
    name = new_id()
    steps = [step("sum", "calculator", expression="${params.x} ** 2 * ${params.y}")]
    await client.register_template({"name": name, "parameters": {"x": "number", "y": "string"}, "steps": steps})

    result = await client.run_template(name, {"x": -3, "y": "2"})
    with pytest.raises(TaskyardError, match=r"\$\{params.y\}.*no number"):
        await client.run_template(name, {"x": -3, "y": "1+1"})
    await client.remove_template(name)

    assert result.results["sum"].output["result"] == 18


@pytest.mark.parametrize(("text", "answer"), [("what is ${a.value} ** 2", 9), ("what is 10 + ${a.value}^2", 19)])
async def test_a_negative_number_is_squared_whole_in_a_sub_tasks_words(client, text, answer):
    result = await client.ask(plan(step("a", "echo", value=-3), {"id": "sum", "task": text}))

    assert [done["output"]["result"] for done in result.results["sum"].output["results"].values()] == [answer]
