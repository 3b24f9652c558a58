"""The routes of the console's Ask page: sending what was typed, listing threads, and suggesting tasks."""

import asyncio
import itertools
from typing import Annotated, Any

import msgspec
from fastapi import FastAPI, Query, Request, Response

from taskyard.client.admin import AdminClient
from taskyard.config.files import decode_text, unfenced
from taskyard.config.numerals import doubt, has_numerals, settled
from taskyard.config.task_text import body_of, has_id, task_in_text, with_fields
from taskyard.contract.manifest import Manifest
from taskyard.contract.parsing import parse_task
from taskyard.contract.result import TaskPage, TaskSummary
from taskyard.contract.task import Id
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.http.bodies import json_of, json_response
from taskyard_gateway.protocols.rest.starting import start

_RECENT_THREADS = 8
_RECENT_TURNS = 500
_SUGGESTIONS = 4
DEMO_SUGGESTIONS = {
    "finance-agent": {
        "price-history": "How has Microsoft stock performed over the past year?",
        "exchange-rate": "Convert 250 euros to dollars",
        "stock-quote": "Quotes for Apple and Microsoft",
    },
    "utility-agent": {"weather": "What is the weather in Tokyo?", "calculator": "Calculate (14 + 9) * 3.5"},
    "websearch-agent": {"wikipedia": "Look up Alan Turing on Wikipedia"},
}
"""In demo mode these agents know only a few companies, cities and articles, which their tools' examples do not name."""


class _Typed(msgspec.Struct):
    text: str
    task_id: Id
    """The id that the task gets unless it names its own. So it is with the thread."""
    thread_id: Id


async def install(app: FastAPI, gateway: Gateway) -> None:
    @app.post("/console-api/ask", include_in_schema=False)
    async def ask(request: Request) -> Response:
        """Read the text as `taskyard run -` reads its input, and store the task."""
        typed = await json_of(request, _Typed)
        text = unfenced(decode_text(typed.text.encode(), "The task"))
        task, doubts = await asyncio.to_thread(task_in_text, text, "The task"), list[str]()
        async with gateway.client(request.state.caller) as client:
            if has_numerals(task):
                task, doubts = settled(task, await _tools(client))
            thread_id = parse_task(body_of(task), gateway.settings).thread_id or typed.thread_id
            body = body_of(with_fields(task, {"thread_id": thread_id})).decode()
            if has_id(task):  # The id may be taken, which only a planner can tell.
                task_id = msgspec.json.decode((await start(gateway, request, body, 0, "")).body)["task_id"]
            else:
                task_id = await client.submit(body, task_id=typed.task_id, traceparent=request.state.traceparent)
        return json_response({"task_id": task_id, "thread_id": thread_id, "warning": doubt(doubts) if doubts else None})

    @app.get("/console-api/turns", include_in_schema=False)
    async def turns(request: Request, thread: str, limit: Annotated[int, Query(ge=1, le=500)]) -> Response:
        """The latest turns of one of the caller's threads, newest first."""
        async with gateway.client(request.state.caller) as client:
            return json_response(await client.connection.request_as(TaskPage, "list", thread=thread, limit=limit))

    @app.get("/console-api/threads", include_in_schema=False)
    async def threads(request: Request) -> Response:
        """The caller's latest threads, each by its last turn, and with the title of its first."""
        async with gateway.client(request.state.caller) as client:
            page = await client.connection.request_as(TaskPage, "list", threaded=True, limit=_RECENT_TURNS)
        found: dict[str | None, list[TaskSummary]] = {}
        for turn in page.tasks:
            found.setdefault(turn.thread_id, []).append(turn)
        latest = list(found.values())[:_RECENT_THREADS]
        return json_response([{"title": each[-1].title, "turns": len(each), "last": each[0]} for each in latest])

    @app.get("/console-api/suggestions", include_in_schema=False)
    async def suggestions(request: Request) -> Response:
        """Examples of harmless tools that this caller may run, from each agent in turn."""
        async with gateway.client(request.state.caller) as client:
            tools, mesh = await asyncio.gather(_tools(client), client.status())
            running = {service["name"] for service in mesh["services"] if service["replicas"]}
            found: list[dict[str, Any]] = []
            for tool, text in _examples([tool for tool in tools if tool.agent in running], demo=mesh["demo"]):
                verdicts = await client.explain(client.caller, tool.name, None)
                if any(each.agent == tool.agent and each.outcome == "runs" for each in verdicts):
                    found.append({"capability": tool.capabilities[0], "text": text})
                if len(found) == _SUGGESTIONS:
                    break
        return json_response(found)


async def _tools(client: AdminClient) -> list[Manifest]:
    return msgspec.convert(await client.tools(), list[Manifest])


def _examples(tools: list[Manifest], *, demo: bool) -> list[tuple[Manifest, str]]:
    """One for each capability. There are few enough to ask the policy about each."""
    by_agent: dict[str, list[tuple[Manifest, str]]] = {}
    harmless = (tool for tool in tools if tool.risk == "low" and tool.idempotent and tool.text == "match")
    for capability, tool in {tool.capabilities[0]: tool for tool in harmless}.items():
        sampled = DEMO_SUGGESTIONS.get(tool.agent) if demo else None
        if text := next(iter(tool.examples), None) if sampled is None else sampled.get(capability):
            by_agent.setdefault(tool.agent, []).append((tool, text))
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*by_agent.values()))
    return list(filter(None, in_turn))[: 5 * _SUGGESTIONS]
