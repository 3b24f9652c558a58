"""Criteria, and revising a step that found nothing."""

from tests.probing import all_events, codes, kinds, ledger, plan, step


async def test_an_empty_step_is_amended_and_the_answer_says_so(client):
    result = await client.ask(plan(step("s", "search", query="$${odd} rare words", limit=2)))

    assert result.results["s"].output == {"items": ["${odd}"] * 2}
    assert result.plan[0].input["query"] == "$${odd} rare words"
    assert 'revised to use query "${odd} rare"' in result.warnings[0]
    assert result.answer.count("was revised") == 2
    events = await all_events(client, result.task_id)
    assert kinds(events)[3:] == ["grant", "dispatch", "observe", "revise"] * 2 + [
        *("grant", "dispatch", "observe", "review", "finish")
    ]


async def test_revision_is_bounded_and_the_answer_names_what_is_missing(client, probe):
    result = await client.ask(plan(step("s", "search", query="a b c d e"), step("e", "echo", value=1)))

    assert (result.status, codes(result)) == ("partial", {"s": "no_data", "e": "ok"})
    assert len(ledger(probe, result.task_id)) == 3
    assert "**s** failed: Nothing for a b c." in result.answer


async def test_a_step_has_its_tool_s_criteria_unless_it_gives_its_own(client):
    empty = step("own", "search", query="x", limit=0)
    result = await client.ask(
        plan(
            empty,
            empty | {"id": "none", "criteria": []},
            step("few", "search", query="x", limit=2) | {"criteria": [{"field": "items", "min": 3}]},
        )
    )

    assert codes(result) == {"own": "no_data", "none": "ok", "few": "no_data"}
    assert [[criterion.field for criterion in step.criteria] for step in result.plan] == [["items"], [], ["items"]]
    assert "items has a length below 3" in result.results["few"].error.message


async def test_an_output_that_misses_the_criteria_goes_to_the_next_tool(client):
    result = await client.ask(plan(step("a", "lookup") | {"criteria": {"field": "from", "one_of": ["second"]}}))

    assert result.results["a"].tool == "second-lookup"
    reviews = [e["data"] for e in await all_events(client, result.task_id) if e["type"] == "taskyard.review"]
    assert [review["accepted"] for review in reviews] == [False, True]


async def test_a_write_that_misses_its_criteria_is_not_repeated_unasked(client, probe):
    result = await client.ask(plan(step("w", "write") | {"criteria": "receipt"}))

    assert (await client.ask({"retry_of": result.task_id})).error.code == "outcome_unknown"
    assert len(ledger(probe, result.task_id, "began")) == 1
