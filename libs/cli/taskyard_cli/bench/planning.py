"""How long the router takes to plan a sentence, and its memory, in a small catalog and a large one."""

import itertools
import statistics
import time

import msgspec

from taskyard import TaskyardError
from taskyard.bus import catalog
from taskyard.client.admin import AdminClient
from taskyard.contract import subjects
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages import encode
from taskyard.contract.messages.routing import RouteReply, RouteRequest
from taskyard_cli.bench.memory import service_megabytes
from taskyard_cli.bench.scenario import Bench, Figure
from taskyard_cli.display.output import say

_AGENT = "bench-catalog"
_TOOLS = 200
_SENTENCES = 500
_LEARNING_SECONDS = 120
_PATTERNS = (
    "How is {company} stock doing today?",
    "What will the weather be in {city} tomorrow?",
    "What is {n}% of 640?",
    "Convert {n} euros to yen",
    "price and latest news for {company} and AMD",
    "What are {n} shares of {company} worth in euros?",
    "Who built the oldest bridge in {city}?",
    "Find GitHub repositories with maps of {city}",
)
_COMPANIES = ("Apple", "Nvidia", "Disney", "Boeing", "Intel", "Nike", "Tesla", "Walmart", "Pfizer")
_CITIES = ("Oslo", "Lima", "Cairo", "Perth", "Porto", "Osaka", "Dublin")
_THINGS = "invoice parcel ticket contract shift lease badge recipe backup campaign locker voucher booking permit sensor"
_ASPECTS = "owner status deadline cost address priority notes category approver size origin label version attachments"


async def planning(bench: Bench) -> list[Figure]:
    built_in = len(await bench.client.tools())
    figures = await _measure(bench, built_in)
    added = list(itertools.starmap(_tool, itertools.product(_THINGS.split(), _ASPECTS.split())))[: _TOOLS - built_in]
    await catalog.register(bench.client.bus, _AGENT, added)
    try:
        # This also waits for the router to learn the new catalog, and shows that it has.
        give_up = time.monotonic() + _LEARNING_SECONDS
        while added and added[-1].name not in (await _plan(bench.client, added[-1].examples[0])).routes:
            if time.monotonic() > give_up:
                raise TaskyardError("timeout", "The router did not learn the large catalog, so nothing is reported.")
        return figures + await _measure(bench, built_in + len(added))
    finally:
        await catalog.register(bench.client.bus, _AGENT, [])


async def _measure(bench: Bench, tools: int) -> list[Figure]:
    for warning in (await _plan(bench.client, _sentence(0))).warnings:
        say(f"warning: {warning}")
    seconds = []
    for number in range(1, (bench.tasks or _SENTENCES) + 1):
        started = time.perf_counter()
        reply = await _plan(bench.client, _sentence(number))
        seconds.append(time.perf_counter() - started)
        if not reply.steps:
            raise TaskyardError("tool_failed", f"{_sentence(number)!r} got no plan, so nothing is reported.")
    return [
        Figure(f"median, {tools} tools", statistics.median(seconds) * 1000, "ms"),
        Figure(f"router, {tools} tools", await service_megabytes(bench.client, "router"), "MB"),
    ]


async def _plan(client: AdminClient, text: str) -> RouteReply:
    request = encode(RouteRequest(caller=client.caller, task_id="bench", text=text))
    reply = await client.bus.request(subjects.ROUTE, request, timeout=_LEARNING_SECONDS)
    return msgspec.json.decode(reply.data, type=RouteReply)


def _sentence(n: int) -> str:
    pattern = _PATTERNS[n % len(_PATTERNS)]
    return pattern.format(n=n + 2, company=_COMPANIES[n % len(_COMPANIES)], city=_CITIES[n % len(_CITIES)])


def _tool(thing: str, aspect: str) -> Manifest:
    name = f"{thing}-{aspect}"
    return Manifest(
        name=name,
        capabilities=[name],
        scope="bench:read",
        risk="low",
        idempotent=True,
        description=f"Look up the {aspect} of one {thing}.",
        examples=[f"Show the {aspect} of {thing} A-17", f"which {aspect} has {thing} 204", f"{thing} B9 {aspect}"],
        input_schema={"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]},
    )
