"""Tools that a task's own caller runs, through the contract."""

import shlex

import pytest

from taskyard import TaskyardError
from tests.probing import all_events, codes, kinds, plan, step

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "The weather now.", "input_schema": SCHEMA}
PARIS = step("w", "get_weather", city="Paris")


def offering(*steps, tools=(WEATHER,), **options):
    return plan(*steps, tools=list(tools), **options)


def reply(client, task_id, name, data, **options):
    return client.signal(task_id, "tool-result", data, step=name, **options)


async def refusal(sending):
    with pytest.raises(TaskyardError) as raised:
        await sending
    return raised.value.code


async def until_called(client, task_id, name):
    async for event in client.events(task_id):
        if event["type"] == "taskyard.dispatch" and event["data"]["step"] == name:
            return event["data"]["input"]
    raise AssertionError(await client.get(task_id))


async def test_a_step_waits_parked_for_its_caller_s_result(client):
    city, after = step("c", "read", value="Paris"), step("after", "read", value="${w.sky}")

    asked = await client.ask(offering(city, step("w", "Get-Weather", city="${c.value}"), after))

    assert (asked.status, asked.waiting_for, asked.questions) == ("waiting", "signal:tool-result", [])
    assert [(each.step, each.tool, each.input) for each in asked.tool_calls] == [
        ("w", "get_weather", {"city": "Paris"})
    ]
    async for event in client.events(asked.task_id):
        if event["type"] == "taskyard.park":
            break
    await reply(client, asked.task_id, "w", {"output": {"sky": "clear"}}, signal_id="first")
    result = await client.wait(asked.task_id)
    assert (result.status, result.results["after"].output["value"], result.warnings) == ("completed", "clear", [])
    assert (result.tool_calls, result.spent.steps) == ([], 3)
    events = await all_events(client, asked.task_id)
    own = [event for event in events if event["data"].get("step") == "w"]
    assert (kinds(own), own[1]["data"]["scope"]) == (["route", "grant", "dispatch", "observe"], "caller:get_weather")
    assert [event["format"] for event in events if event["type"] == "taskyard.plan"] == [2]
    await reply(client, asked.task_id, "w", {"output": {"sky": "clear"}}, signal_id="first")
    assert await refusal(reply(client, asked.task_id, "w", {"output": "rain"})) == "conflict"
    assert await refusal(client.save_template("weather", asked.task_id)) == "conflict"


async def test_only_a_call_that_was_made_takes_a_result_and_only_from_its_caller_or_an_operator(client, alice, probe):
    task_id = (await client.ask(offering(PARIS, step("later", "get_weather", city="Rome")))).task_id

    for data in (None, "sunny", {}, {"sky": 1}, {"output": 1, "error": {"code": "no_data", "message": ""}}):
        assert await refusal(reply(client, task_id, "w", data)) == "invalid_input"
    assert await refusal(reply(client, task_id, "w", {"error": {"code": "oops", "message": ""}})) == "invalid_input"
    assert await refusal(reply(client, task_id, None, {"output": 1})) == "invalid_input"
    assert await refusal(reply(client, task_id, "later", {"output": 1})) == "not_found"
    assert await refusal(client.signal(task_id, "other", {"output": 1}, step="w")) == "not_found"
    assert await refusal(reply(alice, task_id, "w", {"output": 1}, owner=client.caller)) == "denied"
    async with probe.client("local") as operator:
        await reply(operator, task_id, "w", {"output": None}, owner=client.caller)
    await until_called(client, task_id, "later")
    await reply(client, task_id, "later", {"output": "Hot."})
    result = await client.wait(task_id)
    assert (result.status, [each.output for each in result.results.values()]) == ("completed", [None, "Hot."])


async def test_a_call_that_failed_or_timed_out_is_made_again_only_by_force(client):
    task_id = (await client.ask(offering(PARIS))).task_id
    await reply(client, task_id, "w", {"error": {"code": "unavailable", "message": "No network."}})
    failed = await client.wait(task_id)
    late = await client.wait(await client.submit(offering(PARIS, tools=[WEATHER | {"timeout": 0.05}])))
    hurried = await client.wait(await client.submit(offering(PARIS | {"budget": {"seconds": 0.05}})))

    assert (failed.status, failed.error.code, late.error.code) == ("failed", "unavailable", "timeout")
    assert hurried.error.code == "timeout"
    assert kinds(await all_events(client, task_id)).count("dispatch") == 1
    assert await refusal(reply(client, late.task_id, "w", {"output": 1})) == "conflict"
    for ended in (failed, late):
        assert (await client.ask({"retry_of": ended.task_id})).error.code == "outcome_unknown"
    again = await client.ask({"retry_of": task_id, "force": True})
    assert [call.input for call in again.tool_calls] == [{"city": "Paris"}]
    assert codes(await client.cancel(again.task_id)) == {"w": "outcome_unknown"}


async def test_a_loop_s_items_and_an_undo_may_be_the_caller_s(client):
    tools = [{"name": "book"}, {"name": "unbook"}]
    undo = {"capability": "unbook", "input": {"ticket": "${output.ticket}"}}
    loop = step("seats", "book", seat="${item}") | {"for_each": ["a", "b"], "undo": undo}

    asked = await client.ask(offering(loop, step("fails", "flaky", code="no_data"), tools=tools))
    for call in asked.tool_calls:
        await reply(client, asked.task_id, call.step, {"output": {"ticket": call.input["seat"].upper()}})
    for name, ticket in (("seats[1].undo", "B"), ("seats[0].undo", "A")):
        assert await until_called(client, asked.task_id, name) == {"ticket": ticket}
        await reply(client, asked.task_id, name, {"output": "Done."})

    result = await client.wait(asked.task_id)
    assert (result.status, result.warnings) == ("failed", [])
    assert {name: each.success for name, each in result.undone.items()} == {"seats[1]": True, "seats[0]": True}


async def test_the_caller_is_not_asked_past_a_scope_a_budget_a_schema_or_a_secret(client):
    fields = {"city": {"type": "string", "pattern": "(?!x)"}, "days": {"type": "integer", "maximum": 5}}
    looks_ahead = WEATHER | {"input_schema": SCHEMA | {"properties": fields}}
    login, number = step("a", "login", user="u", password="hunter2"), step("a", "read", value=7)
    refused = [
        (offering(PARIS, scopes=["probe:*"]), "denied"),
        (offering(PARIS, budget={"steps": 0}), "over_budget"),
        (offering(step("w", "get_weather", city="rm -rf /")), "blocked"),
        (offering(number, step("w", "get_weather", city="${a.value}")), "invalid_input"),
        (offering(number, step("w", "get_weather", city="", days="${a.value}"), tools=[looks_ahead]), "invalid_input"),
        (offering(login, step("w", "get_weather", city="${a.token}")), "denied"),
        (offering(step("a", "make-text", size=300_000), step("w", "get_weather", city="${a.text}")), "too_large"),
    ]

    assert "get_weather on the caller" in (await client.ask(offering(PARIS, dry_run=True))).answer
    for task, code in refused:
        assert codes(await client.ask(task))["w"] == code, task
    assert (await client.ask(offering(PARIS, tools=[looks_ahead], scopes=["caller:get_weather"]))).status == "waiting"


async def test_the_command_prints_how_to_send_a_result(probe):
    async with probe.client("local") as client:
        task_id = (await client.ask(offering(PARIS))).task_id
        shown = probe.command("status", task_id)
        line = (shown.stdout + shown.stderr).partition("Result:  taskyard")[2].splitlines()[0]
        sent = probe.command(*shlex.split(line.replace("JSON", "21")))

        assert ("waiting for its caller to run get_weather" in shown.stdout, sent.returncode) == (True, 0), sent.stderr
        assert (await client.wait(task_id)).results["w"].output == 21


async def test_a_tool_that_hides_one_of_the_catalog_says_so(client):
    asked = await client.ask(offering(step("a", "read"), tools=[{"name": "Read"}]))
    by_rules = await client.ask({"text": "What is 6 * 7?", "tools": [WEATHER]})

    assert [call.tool for call in asked.tool_calls] == ["Read"]
    assert asked.warnings == ["The caller's tool Read takes the place of the catalog's capability of that name."]
    assert (by_rules.status, "the caller's tools were not used" in by_rules.warnings[0]) == ("completed", True)


@pytest.mark.parametrize(
    ("task", "said"),
    [
        (offering(PARIS, tools=[WEATHER, {"name": "GetWeather"}]), "tools[1].name: 'GetWeather' repeats"),
        (offering(PARIS, tools=[{"name": "get weather"}]), "tools[0].name"),
        (offering(PARIS, tools=[WEATHER | {"scope": "calc:run"}]), "tools[0].scope: unknown field"),
        (offering(PARIS, tools=[{"name": f"t{number}"} for number in range(129)]), "<= 128"),
        (offering(PARIS, tools=[WEATHER | {"description": "x" * 270_000}]), "the limit is 262,144"),
        (offering({"task": plan(PARIS)}), "a sub-task cannot call 'get_weather'"),
        (plan({"task": offering(PARIS)}), "a sub-task takes no tools"),
        ({"retry_of": "old", "tools": [WEATHER]}, "a retry has the tools of the task that it retries"),
        (plan({"wait": "tool-result"}), "tool-result is kept"),
    ],
)
async def test_tools_that_cannot_work_are_rejected(client, task, said):
    result = await client.ask(task)

    assert (result.status, said in result.error.message) == ("rejected", True), result.error
