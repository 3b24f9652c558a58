"""Keeps what Foundry's request said of a response in its task's correlation id, so that any replica finds it."""

import contextlib
from typing import Any
from urllib.parse import parse_qsl, urlencode

from taskyard import TaskyardError
from taskyard.bus.connection import UnavailableError
from taskyard.client.admin import AdminClient
from taskyard_gateway.protocols.foundry.ids import ResponseId, is_own, read_id, task_named_after
from taskyard_gateway.protocols.hosting import start_data

_NOTE = "foundry1:"
_POINTER = {"steps": [{"id": "pointer", "sleep": 0}], "dry_run": True}
"""A task that runs nothing. A later response has no task of its own, so this one records its given id."""


async def submit(client: AdminClient, response_id: ResponseId, task: dict[str, Any], traceparent: str | None) -> None:
    """Start a response's task. With a given id, the same task again runs nothing, and another raises `conflict`."""
    note = _about_request(response_id)
    if response_id.given:
        calls = "" if not response_id.has_tools else "p" if response_id.has_parallel_calls else "s"
        note |= {"background": int(response_id.in_background), "calls": calls, "created": response_id.created_at}
    correlation = _NOTE + urlencode(note) if note else None
    await client.submit(task, task_id=response_id.task_id, correlation_id=correlation, traceparent=traceparent)
    if response_id.given:
        try:
            with contextlib.suppress(UnavailableError):  # The task is stored, and starts once there is a planner.
                await client.connection.request("get", task_id=response_id.task_id, sent=task)
        except TaskyardError as error:
            raise (_taken(response_id) if error.code == "conflict" else error) from None


async def point_to(client: AdminClient, response_id: ResponseId, traceparent: str | None) -> None:
    """Record which of its task's later responses a given id stands for."""
    task_id, note = task_named_after(response_id.given), {"to": response_id.own} | _about_request(response_id)
    await client.submit(_POINTER, task_id=task_id, correlation_id=_NOTE + urlencode(note), traceparent=traceparent)
    if _note_in(await start_data(client, task_id)).get("to") != response_id.own:
        raise _taken(response_id)


async def find(client: AdminClient, text: str) -> ResponseId:
    """The response with an id of ours, or one that Foundry chose."""
    given = "" if is_own(text) else text
    found = read_id(task_named_after(given) if given else text)
    try:
        note = _note_in(start := await _start(client, found))
        if "to" in note:
            start = await _start(client, found := read_id(note["to"]))
            note = _note_in(start) | note
    except TaskyardError as error:
        missing = TaskyardError("not_found", f"There is no response {text[:140]!r}.")
        raise (missing if error.code == "not_found" else error) from None
    if note.get("created", "").isdecimal():
        found = found._replace(
            in_background=found.in_background if found.round else note.get("background") == "1",
            has_tools="calls" in note,
            has_parallel_calls=note.get("calls") != "s",
            created_at=int(note["created"]),
        )
    agent = (note["agent"], note.get("version", "")) if "agent" in note else None
    thread_id = start.get("thread_id") or ""
    return found._replace(given=given, thread_id=thread_id, session=note.get("session", ""), agent=agent)


async def _start(client: AdminClient, response_id: ResponseId) -> dict[str, Any]:
    """The data of its task's `start`. It is empty if the task was rejected, or is queued and its id says enough."""
    history = await client.connection.request("get", task_id=response_id.task_id, events=True)
    if history["events"]:
        return dict(history["events"][0]["data"])
    if response_id.created_at or history["status"] == "rejected":
        return {}
    return await start_data(client, response_id.task_id)


def _about_request(response_id: ResponseId) -> dict[str, object]:
    agent, version = response_id.agent or ("", "")
    about = {"session": response_id.session, "agent": agent, "version": version}
    return {name: value for name, value in about.items() if value}


def _note_in(start: dict[str, Any]) -> dict[str, str]:
    correlation = str(start.get("correlation_id", ""))
    return dict(parse_qsl(correlation.removeprefix(_NOTE))) if correlation.startswith(_NOTE) else {}


def _taken(response_id: ResponseId) -> TaskyardError:
    return TaskyardError("conflict", f"The id {response_id.given} belongs to another response. Use a new id.")
