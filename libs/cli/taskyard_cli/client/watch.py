"""`status --watch`: each service's replicas, backlog, rate and errors, again and again."""

import asyncio
import sys
import time
from datetime import datetime

import msgspec

from taskyard import Client, TaskyardError
from taskyard_cli.client.mesh_status import MeshStatus, ServiceStatus, mesh_status
from taskyard_cli.display.output import print_json, print_table
from taskyard_cli.display.text import one_line

_SECONDS = 2.0
_CLEAR = "\x1b[H\x1b[2J"


class Row(msgspec.Struct):
    name: str
    replicas: int
    backlog: int | None
    rate: float | None
    """Messages handled a second since the last poll. The first poll has none."""
    errors: int
    """The errors of the replicas that are up, since each started."""


class Rates:
    def __init__(self) -> None:
        self._at: float | None = None
        self._totals: dict[tuple[str, str], tuple[int, float]] = {}

    def rows(self, mesh: MeshStatus, now: float) -> list[Row]:
        rows = [
            Row(
                each.name, len(each.replicas), each.backlog, self._rate(each, now), sum(r.errors for r in each.replicas)
            )
            for each in mesh.services
        ]
        self._at = now
        return rows

    def _rate(self, service: ServiceStatus, now: float) -> float | None:
        """Sum the rates replica by replica, so that one that stops, restarts or misses a roll call causes no jump."""
        rate = 0.0
        for replica in service.replicas:
            before, then = self._totals.get((service.name, replica.replica), (replica.handled, now))
            if now > then:
                rate += (replica.handled - before if replica.handled >= before else replica.handled) / (now - then)
            self._totals[service.name, replica.replica] = replica.handled, now
        return None if self._at is None else round(rate, 1)


async def watch(client: Client, *, as_json: bool) -> None:
    """Print the status until interrupted. It goes on while a planner or NATS is down, which is when people watch."""
    rates = Rates()
    while True:
        began = time.monotonic()
        try:
            _show(rates.rows(await mesh_status(client), time.monotonic()), as_json)
        except TaskyardError as error:
            if error.code != "unavailable":
                raise
            _show(error, as_json)
        await asyncio.sleep(began + _SECONDS - time.monotonic())


def _show(found: list[Row] | TaskyardError, as_json: bool) -> None:
    now = datetime.now().astimezone()
    if as_json:
        news = {"services": found} if isinstance(found, list) else {"error": found.error}
        print_json({"time": now.isoformat(timespec="seconds"), **news})
        return
    print(f"{_CLEAR if sys.stdout.isatty() else ''}{now:%Y-%m-%d %H:%M:%S}")
    if isinstance(found, list):
        cells = (["-" if cell is None else cell for cell in msgspec.structs.astuple(row)] for row in found)
        print_table(("SERVICE", "REPLICAS", "BACKLOG", "RATE/S", "ERRORS"), cells)
    else:
        print(one_line(found.message, 500))
    print(flush=True)
