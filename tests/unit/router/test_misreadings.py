"""Texts that have all the words of a request, and mean something else."""

from datetime import date
from typing import Literal

import pytest

from taskyard import Agent
from tests.unit.router.conftest import manifests
from tests.unit.router.test_accounting import brief

agent = Agent("team")


def writes(*examples):
    return agent.tool(scope="team:write", examples=list(examples))


def is_called_harmless(*examples):
    return agent.tool(scope="team:write", risk="low", idempotent=True, examples=list(examples))


@writes("scale checkout to 3 replicas", "run 2 replicas of the billing service", "scale the gateway to 2")
def scale_service(service: str, replicas: int):
    """Set how many replicas a service has."""


@writes("assign OPS-12 to Dana", "take WEB-3 from the backlog and give it to Lee", "move DATA-7 from Sam to Priya")
def assign_ticket(ticket: str, assignee: str):
    """Assign a ticket to a person."""


@writes("request $5 from Dana", "collect 20 dollars from Lee", "ask Sam for $3")
def request_money(payer: str, amount: float):
    """Request money."""


@writes("Refund $20 on order A-17", "give back 15 dollars for order B-2", "issue a refund of $5 for order C-3")
def refund(order_id: str, amount: float):
    """Refund part of an order."""


@writes("deploy checkout 2.4.1 to staging", "roll out gateway 1.9.0 to production", "ship billing 3.0.2 to dev")
def deploy(service: str, version: str, environment: str):
    """Deploy a version of a service."""


@writes("turn on the kitchen lights", "switch the hall lights off", "turn off the lights in the living room")
def switch_lights(room: str, on: bool):
    """Turn a room's lights on or off."""


@writes("post a note: lunch is here", "post a note about the outage", "leave a note saying we are closed")
def post_note(text: str):
    """Post a note."""


@is_called_harmless("resolve incident INC-1", "close the incident INC-22", "mark INC-3 as resolved")
def resolve_incident(incident_id: str | None = None):
    """Resolve an incident."""


@is_called_harmless("list open incidents", "show the incidents", "any resolved incidents?")
def list_incidents(status: Literal["open", "resolved"] = "open"):
    """List incidents."""


@writes("I finished the chore dishes", "I completed the chore laundry", "tick off the chore bins")
def tick_chore(chore: str):
    """Tick a chore off."""


@is_called_harmless("format 2026-01-05 as DD/MM/YYYY", "show 3 March 2026 in the format MM-DD")
def format_date(date: date, format: str = "YYYY-MM-DD"):
    """Format a date."""


@pytest.fixture(scope="module")
def route(router):
    return router(agent)


@pytest.mark.parametrize(
    "text",
    [
        "scale the image to 3 replicas",
        "scale a container to 3 replicas",
        "scale our cluster to 6 replicas",
        "scale stuff to 3 replicas",
        "run 2 replicas of the application",
    ],
)
def test_a_common_noun_is_not_taken_for_a_name(route, text):
    assert "not sure of the service" in route(text).question


@pytest.mark.parametrize(
    "text",
    [
        "resolved the incident",
        "closed the incident",
        "I resolved the incident",
        "resolving incident INC-7",
        "incident INC-7 was closed",
        "scale checkout to 3 replicas is done",
        "done, refund of $20 on order A-17 issued",
    ],
)
def test_a_report_is_not_taken_for_an_order(route, text):
    assert "reports something" in route(text).question


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("take OPS-12 from Dana", "“from”"),
        ("move OPS-12 from Dana", "“from”"),
        ("take Dana's ticket OPS-12", "not sure of the assignee"),
        ("request $5 to Dana", "“to”"),
        ("roll checkout 2.4.1 out of staging", "“out”"),
    ],
)
def test_a_deed_in_the_other_direction_is_asked_about(route, text, said):
    assert said in route(text).question


def test_to_take_a_deed_back_is_not_to_do_it(router):
    route = router(tools=[tool for tool in manifests(agent) if tool.name == "refund"])
    assert "“take”" in route("take back the refund of $20 on order A-17").question


@pytest.mark.parametrize(
    "text", ["tell me about Rust and Python", "tell me about Django, Flask or Rails", "what is Pride and Prejudice"]
)
def test_several_topics_are_searched_for_together(route, text):
    reply = route(text)
    assert (brief(reply), reply.question) == (f"web-search {text}", None)


@pytest.mark.parametrize(
    ("request_", "tail", "steps"),
    [
        ("what is today's date", "in the format of YYYY", "time"),
        ("what's the date", "in DD/MM/YYYY", "time"),
        ("who was Ada Lovelace", "in the format of YYYY", "wikipedia Ada Lovelace"),
        ("tell me about Marrakesh", "in the form of a poem", "wikipedia Marrakesh"),
        ("github repos for chess engines", "in JSON format", "github-search chess engines"),
    ],
)
def test_a_format_is_no_part_of_another_input(by_meaning, request_, tail, steps):
    reply = by_meaning(f"{request_} {tail}")
    assert brief(reply) == steps
    assert f"could not use “{tail}”" in reply.question


def test_a_format_in_a_sentence_of_its_own_is_no_time_zone(by_meaning):
    reply = by_meaning("When did the Battle of Hastings take place? Put it in the format of YYYY.")
    assert reply.question
    assert "time" not in reply.routes


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("scale payments to 4 replicas", "scale-service payments 4"),
        ("scale the payments service to 4 replicas", "scale-service payments 4"),
        ("scale the gateway to 4 replicas", "scale-service gateway 4"),
        ("scale the auth-api to 4 replicas", "scale-service auth-api 4"),
        ("turn off the lights in the garage", "switch-lights garage False"),
        ("resolve the incident", "resolve-incident"),
        ("mark INC-9 as resolved", "resolve-incident INC-9"),
        ("post a note: the menu was posted", "post-note the menu was posted"),
        ("show resolved incidents", "list-incidents resolved"),
        ("I finished the chore ironing", "tick-chore ironing"),
        ("pricing for AAPL", "stock-quote AAPL"),
        ("assign OPS-4 to Kim", "assign-ticket OPS-4 Kim"),
        ("request $5 from Kim", "request-money Kim 5"),
        ("roll out payments 2.4.1 to staging", "deploy payments 2.4.1 staging"),
        ("tell me about Rust", "wikipedia Rust"),
        ("show 5 March 2026 in the format of YYYY", "format-date 2026-03-05 YYYY"),
        ("time in ISO format", "time iso"),
        ("post a note saying send it in PDF format", "post-note send it in PDF format"),
    ],
)
def test_the_plain_request_still_runs(route, text, steps):
    reply = route(text)
    assert (brief(reply), reply.question) == (steps, None)
