"""Words that order a text's requests give `needs`."""

from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taskyard import Agent
from taskyard.contract.messages.routing import PreviousTask
from taskyard_router.catalog.index import Index
from taskyard_router.planning import plan

agent = Agent("operations")


@agent.tool(scope="db:write", examples=["back up database db-1", "make a backup of database db-2"])
def back_up_database(database_id: str):
    """Back up a database."""


@agent.tool(scope="db:write", examples=["delete database db-1", "drop the database db-2"])
def delete_database(database_id: str):
    """Delete a database."""


@agent.tool(scope="db:write", examples=["stop server s-1", "shut down the server s-2"])
def stop_server(server_id: str):
    """Stop a server."""


@agent.tool(scope="notes:write", examples=["note that the milk is off", "note: call Ann"])
def note(text: str):
    """Note something."""


# Each action is on a thing of its own, so that only the words can order them.
WORDS = {
    "back": "back up database db-8",
    "backing": "backing up database db-8",
    "backed": "backed up database db-8",
    "delete": "delete database db-9",
    "deleting": "deleting database db-9",
    "stop": "stop server s-3",
    "stopping": "stopping server s-3",
}
BACK, DELETE, STOP = "back-up-database", "delete-database", "stop-server"


@pytest.fixture(scope="module")
def route(model, built_in):
    index = Index([*built_in, *(tool.manifest for tool in agent.tools.values())], model)
    return lambda text, earlier=None: plan(index, text.format(**WORDS), date(2026, 3, 11), earlier)


def needs(reply):
    return {step.id: step.needs for step in reply.steps}


@pytest.mark.parametrize(
    "text",
    [
        "{back} then {delete}",
        "{back}, and only then {delete}",
        "{back}. Afterwards, {delete}",
        "{back} and {delete} afterwards",
        "{back} and after that {delete}",
        "{back}, after which {delete}",
        "{back} followed by {delete}",
        "{back}. When that is done, {delete}",
        "{back} and once that's done {delete}",
        "{back} and {delete} once it has finished",
        "first {back}, {delete}",
        "{back} first and then {delete}",
        "{delete}, but first {back}",
        "{delete}, but {back} first",
        "{delete}, but before that, {back}",
        "{delete} after {back}",
        "{delete} after {backing}",
        "{delete}, but only after you have {backed}",
        "{delete} once you've {backed}",
        "{delete} as soon as you have {backed}",
        "After {backing}, {delete}",
        "once you have {backed}, then {delete}",
        "{back} before {deleting}",
        "{back} prior to {deleting}",
        "Before you {delete}, {back}",
    ],
)
def test_the_later_step_needs_the_earlier(route, text):
    reply = route(text)

    assert (needs(reply), reply.question) == ({BACK: [], DELETE: [BACK]}, None)
    assert [step.input for step in reply.steps] == [{"database_id": "db-8"}, {"database_id": "db-9"}]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("First, {back}. Next, {stop}. Finally, {delete}.", {BACK: [], STOP: [BACK], DELETE: [STOP]}),
        ("{stop} then {delete} after {backing}", {STOP: [], BACK: [STOP], DELETE: [BACK]}),
        ("{delete} after {backing} after {stopping}", {STOP: [], BACK: [STOP], DELETE: [BACK]}),
        ("before you {delete}, first {back} then {stop}", {BACK: [], STOP: [BACK], DELETE: [STOP]}),
        ("after {backing} and {stopping}, {delete}", {BACK: [], STOP: [], DELETE: [BACK, STOP]}),
        ("{stop} then {back} and {delete}", {STOP: [], BACK: [STOP], DELETE: [STOP]}),
        ("{stop} then {back} then {stop}", {STOP: [], BACK: [STOP], f"{STOP}-2": [BACK]}),
        ("{back} and {delete}", {BACK: [], DELETE: []}),
        ("{back} and delete database db-8", {BACK: [], DELETE: [BACK]}),
        ("weather in Paris then the AAPL price", {"weather": [], "stock-quote": ["weather"]}),
        ("note 'back it up then delete it'", {"note": []}),
        ("who was president before Lincoln", {"web-search": []}),
        ("get the AAPL price and after that multiply it by 10", {"stock-quote": [], "calculator": []}),
    ],
)
def test_several_requests_get_the_order_that_was_said_and_no_other(route, text, expected):
    reply = route(text)

    assert (needs(reply), reply.question) == (expected, None)


@pytest.mark.parametrize(
    "text",
    [
        "once database db-9 is backed up, {delete}",
        "{delete} after that backup of database db-9",
        "once the weather in Paris is sunny, {delete}",
        "{delete} once you check that it is sunny in Rome",
        "{delete} after you {back}, {stop}",
        "{stop}, after {backing}, {delete}",
        "{back}, {stop}, {delete} afterwards",
        "{back}, wait for it to finish, and {delete}",
        "note that I must ask before {deleting}",
    ],
)
def test_a_condition_or_an_uncertain_order_is_asked_about_and_a_yes_runs_one_step_at_a_time(route, text):
    reply = route(text)

    assert "Reply yes" in reply.question
    assert [step.needs for step in reply.steps[1:]] == [[step.id] for step in reply.steps[:-1]]


@pytest.mark.parametrize("text", ["what should I do before {deleting}?", "don't {delete} before {backing}"])
def test_talk_of_a_later_action_does_not_ask_for_it(route, text):
    assert DELETE not in route(text).routes


def test_the_order_outlasts_a_question(route):
    asked = route("{stop}, then {back}, then {stop}, then delete the database")

    reply = route("db-9", PreviousTask(steps=asked.steps, question=asked.question, pending=asked.pending))

    assert (needs(reply), reply.question) == (
        {STOP: [], BACK: [STOP], f"{STOP}-2": [BACK], DELETE: [f"{STOP}-2"]},
        None,
    )


LINKS = ["then", "and", ",", ".", "after", "before", "first", "once", "but", "afterwards", "when that is done", "you"]


@settings(max_examples=60)
@given(st.lists(st.sampled_from([*LINKS, *WORDS.values()]), min_size=1, max_size=9))
def test_any_mix_of_these_words_gives_steps_that_need_only_earlier_ones(route, words):
    steps = route(" ".join(words)).steps

    for position, step in enumerate(steps):
        assert set(step.needs) <= {earlier.id for earlier in steps[:position]}
